"""Stores ratings that come in a batch: from the API, from files or in an archive."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from django.db import transaction
from pydantic import ValidationError

from evolution.agents.hooks import load_redactor
from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, TooLarge
from evolution.core.ratings.reports import ArchivedRating, FiledRating, RatingReport
from evolution.core.roles import Permission
from evolution.core.text import counted, shorten, storable
from evolution.core.traffic.traces import first_error
from evolution.formats.ratings import ReadRating, read_ratings
from evolution.formats.tabular.rows import BadRow
from evolution.models import Actor, Evaluation, Scenario, System, Trace
from evolution.models.ratings import Output
from evolution.queries.people.access import permissions_of
from evolution.queries.ratings.outputs import has_lost_texts
from evolution.workflows.audit import record_event
from evolution.workflows.ratings.ratings import redacted, require_rater, store_rating
from evolution.workflows.traffic.imports import MOST_LISTED, Imported
from evolution.workflows.traffic.sessions import transaction_chunks
from evolution.workflows.traffic.traces import MOST_FIELDS_NAMED, Receipt, traces_with_ids
from evolution.workflows.transactions import locked

MOST_ROWS = 100_000
LAST_TRACE = "Where a session has several traces, its last was rated. Give `turn` or `iteration` to rate another."
TEXTS_DROPPED = "Where an output's texts have been removed, the verdict was kept without its comment or answer."


class ImportedRatings(Imported):
    def __str__(self) -> str:
        return (
            f"Stored {counted(self.accepted, 'new or changed rating')}. {self.duplicates:,} had been stored before, "
            f"and {counted(self.rejected, 'row')} could not be used."
        )


def record_ratings(*, actor: Actor, scenario: Scenario, reports: Sequence[object]) -> Receipt:
    """Stores the actor's own ratings, and rejects each bad one alone."""
    require_rater(actor, scenario)
    batch, valid = _Batch(scenario, rater=actor.username), {}
    for index, given in enumerate(reports):
        try:
            valid[index] = RatingReport.model_validate(given)
        except ValidationError as error:
            batch.receipt.reject(index, first_error(error))
        except RecursionError:
            batch.receipt.reject(index, "It is nested too deeply.")
    return batch.store(valid)


def import_ratings(
    *, actor: Actor, scenario: Scenario, sources: Iterable[Path | IO[bytes]], rater: str = "", is_random: bool = False
) -> ImportedRatings:
    """Imports ratings from files. `rater` and `is_random` stand for rows that do not say.

    Only an admin may import ratings in other people's names. If a file cannot be read, nothing is stored.
    """
    require_rater(actor, scenario)
    sources, rater = list(sources), rater or ("" if isinstance(actor, System) else actor.username)
    rows, unusable = _read(sources)
    may_name_others = Permission.MANAGE in permissions_of(actor, scenario)
    batch, reports = _Batch(scenario, rater=rater), {}
    for index, row in enumerate(rows):
        if not (named := row.report.rater or rater):
            batch.receipt.reject(index, "It names no rater. Add a `rater` column, or give --rater.")
        elif named != actor.username and not may_name_others:
            batch.receipt.reject(index, "It is another person's rating, which only an admin may import.")
        else:
            says = {"random": True} if is_random and row.report.random is None else {}
            reports[index] = row.report.model_copy(update=says)
    receipt = batch.store(reports)
    if unread := sorted({name for row in rows for name in row.unread})[:MOST_FIELDS_NAMED]:
        receipt.warn(f"These columns were not read: {', '.join(shorten(storable(name), 60) for name in unread)}.")
    unusable += [BadRow(rows[each.index].place, each.reason) for each in receipt.rejected]
    counts = {"accepted": receipt.accepted, "duplicates": receipt.duplicates, "rejected": len(unusable)}
    if receipt.accepted:
        after = {"files": [storable(each.name) for each in sources[:MOST_LISTED]], "random": is_random, **counts}
        with transaction.atomic():
            record_event(actor, AuditAction.RATINGS_IMPORTED, scenario, after=after)
    return ImportedRatings(
        receipt.accepted, receipt.duplicates, len(unusable), unusable[:MOST_LISTED], warnings=receipt.warnings
    )


def restore_ratings(scenario: Scenario, archived: Iterable[tuple[Evaluation, list[ArchivedRating]]]) -> None:
    """Stores an archive's ratings, given copies of their evaluations. It skips those that the scenario has."""
    reports = []
    for copy, ratings in archived:
        if not ratings:
            continue
        alike = Evaluation.objects.filter(variant=copy.variant_id, problem=copy.problem_id, sample=copy.sample)
        known = scenario.ratings.filter(evaluation__in=alike.filter(output=copy.output))
        raters, pk = set(known.values_list("rater", flat=True)), alike.get(setup=copy.setup_id).pk
        reports += [FiledRating(evaluation=pk, **dict(each)) for each in ratings if each.rater not in raters]
    if reports and (rejected := _Batch(scenario, rater="").store(dict(enumerate(reports))).rejected):
        raise Invalid(f"One of its ratings cannot be stored. {rejected[0].reason}")


def _read(sources: Iterable[Path | IO[bytes]]) -> tuple[list[ReadRating], list[BadRow]]:
    rows, unusable = [], []
    for number, row in enumerate(row for source in sources for row in read_ratings(source)):
        if number == MOST_ROWS:
            raise TooLarge(f"An import may hold {MOST_ROWS:,} ratings. Import them in parts.")
        if isinstance(row, BadRow):
            unusable.append(row)
        else:
            rows.append(row)
    return rows, unusable


class _Batch:
    def __init__(self, scenario: Scenario, *, rater: str) -> None:
        self.scenario, self.rater, self.receipt = scenario, rater, Receipt()
        self.filed: dict[tuple[str, str, int], tuple[object, ...]] = {}

    def store(self, reports: Mapping[int, RatingReport]) -> Receipt:
        ready = self._redacted(reports)
        for part in transaction_chunks(ready):
            with locked(self.scenario):
                outputs = _Outputs(self.scenario, [report for _, report in part], self.receipt)
                for index, report in part:
                    try:
                        self._store(report, outputs.meant_by(report))
                    except Invalid as refusal:
                        self.receipt.reject(index, str(refusal))
        self.receipt.rejected.sort(key=lambda rejection: rejection.index)
        return self.receipt

    def _redacted(self, reports: Mapping[int, RatingReport]) -> list[tuple[int, RatingReport]]:
        redactor, ready = load_redactor(self.scenario.settings), []
        for index, report in reports.items():
            try:
                ready.append((index, redacted(report, redactor)))
            except Invalid as refusal:
                self.receipt.reject(index, str(refusal))
        if redactor.warning:
            self.receipt.warn(redactor.warning)
        return ready

    def _store(self, report: RatingReport, output: Output) -> None:
        rater, is_revealed = self.rater, False
        if isinstance(report, FiledRating):
            rater, said = report.rater or rater, (report.passed, report.score, report.comment, report.expected)
            if self.filed.setdefault((rater, type(output).__name__, output.pk), said) != said:
                raise Invalid(
                    "An earlier row rates this output otherwise. If two people rated it, add a `rater` column."
                )
            if (blind := report.blind) and not output.ratings.filter(rater=rater).exists():
                store_rating(self.scenario, output, blind, rater=rater)
                is_revealed = True
        _, is_changed = store_rating(self.scenario, output, report, rater=rater, is_revealed=is_revealed)
        self.receipt.accepted += is_changed
        self.receipt.duplicates += not is_changed
        if (report.comment or report.expected) and has_lost_texts(output):
            self.receipt.warn(TEXTS_DROPPED)


class _Outputs:
    """The outputs that some reports may name, read together."""

    def __init__(self, scenario: Scenario, reports: Sequence[RatingReport], receipt: Receipt) -> None:
        self.receipt = receipt
        evaluations = Evaluation.objects.filter(problem__scenario=scenario).select_related("problem")
        self.evaluations = evaluations.in_bulk({each.evaluation for each in reports if each.evaluation})
        sessions = scenario.sessions.filter(key__in={each.session for each in reports if each.session})
        self.by_session: defaultdict[str | None, list[Trace]] = defaultdict(list)
        self.by_id: defaultdict[str, list[Trace]] = defaultdict(list)
        for trace in Trace.objects.filter(session__in=sessions).select_related("session"):
            self.by_session[trace.session.key].append(trace)
        for trace in traces_with_ids(scenario, {each.trace_id for each in reports if each.trace_id}):
            self.by_id[trace.trace_id].append(trace)

    def meant_by(self, report: RatingReport) -> Output:
        if report.evaluation:
            if (evaluation := self.evaluations.get(report.evaluation)) is None:
                raise Invalid("This scenario has no such evaluation.")
            return evaluation
        traces = [
            trace
            for trace in (self.by_id[report.trace_id] if report.trace_id else self.by_session[report.session])
            if report.session in (None, trace.session.key)
            if report.turn in (None, trace.turn) and report.iteration in (None, trace.iteration)
        ]
        if not traces:
            raise Invalid("There is no such trace. Send its rating once the trace has been accepted.")
        if len(traces) > 1 and report.trace_id:
            raise Invalid("Several traces have this trace_id. Name the session, and the turn or the iteration.")
        if len(traces) > 1:
            self.receipt.warn(LAST_TRACE)
        return max(traces, key=lambda trace: trace.place)
