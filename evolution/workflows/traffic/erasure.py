"""Removes a session's words and all derived from them, on request or with age. Metrics and the audit log stay."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from django.db import connection
from django.db.models import F, QuerySet
from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid
from evolution.core.quotations import Quotations
from evolution.core.roles import Permission
from evolution.core.seen import Seen, require_unchanged
from evolution.formats.scenarios.archives import keep_copy
from evolution.models import (
    SYSTEM,
    Actor,
    AuditEvent,
    Comment,
    Problem,
    Purpose,
    Run,
    Scenario,
    Session,
    Step,
    Trace,
    Variant,
)
from evolution.models.history import ERASED
from evolution.models.problems import SPLIT_FIELDS
from evolution.queries.people.access import require
from evolution.queries.ratings.judges import with_judges
from evolution.queries.scenarios.exports import archive_copy_path, archive_of
from evolution.queries.traffic.copies import quotations_of, sharing_an_input, variants_quoting
from evolution.queries.traffic.derived import DERIVED, Derived, problems_from, proposals_named_by, runs_from, steps_from
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.search.runs import end_run, queue_evaluation
from evolution.workflows.traffic.sessions import drop_unused_passages
from evolution.workflows.transactions import locked

SESSIONS_AT_ONCE = 2000


@dataclass(frozen=True)
class Erasure:
    """What erasing a session would remove."""

    session: Session
    problems: list[int]
    steps: list[int]
    proposals: list[int]
    runs: list[Run]

    @classmethod
    def of(cls, session: Session) -> "Erasure":
        made = problems_from(session)
        steps = Step.objects.filter(pk__in=steps_from(session, made)).exclude(request=ERASED)
        problems = Problem.objects.filter(pk__in=made, erasure=None)
        ids = [list(rows.values_list("pk", flat=True)) for rows in (problems, steps)]
        return cls(session, ids[0], ids[1], proposals_named_by(session, ids[1]), list(runs_from(session, made, ids[1])))

    @property
    def is_empty(self) -> bool:
        return bool(self.session.erased_at) and not (self.problems or self.steps)

    def rows(self, derived: Derived) -> QuerySet[Any]:
        traces, sessions = self.session.traces.all(), [self.session.pk]
        return derived.rows(
            traces=traces, problems=self.problems, steps=self.steps, proposals=self.proposals, sessions=sessions
        )

    def report(self) -> dict[str, Any]:
        """Counts what goes, for the page that asks first and for the audit log."""
        counts = {derived.name: self.rows(derived).count() for derived in DERIVED}
        cancelled = [run.pk for run in self.runs if not run.is_finished]
        return counts | {"problems": self.problems, "runs_cancelled": cancelled}


@dataclass(frozen=True)
class Remains:
    """What would still hold a session's words, because no link leads to it or it cannot be changed."""

    scenario: Scenario
    quotations: Quotations
    variants: dict[tuple[str, str], set[str]]
    last_variant: int
    problems: list[int]
    unlinked: int
    """The problems from traffic with no known source, if the session has lost the texts to compare them with."""

    @classmethod
    def after(cls, erasure: Erasure) -> "Remains":
        session, scenario = erasure.session, erasure.session.scenario
        alike = sharing_an_input(session, scenario.problems.filter(erasure=None).exclude(pk__in=erasure.problems))
        unlinked = scenario.problems.filter(origin=Problem.Origin.TRAFFIC, source=None, erasure=None)
        count = unlinked.count() if session.is_trimmed or session.erased_at else 0
        quotations = quotations_of(session, erasure.problems)
        return cls(scenario, quotations, {}, 0, sorted(alike), count).with_new_variants()

    def with_new_variants(self) -> "Remains":
        variants = Variant.objects.filter(scenario__in=with_judges(self.scenario))
        last = variants.latest("pk").pk
        found = variants_quoting(self.quotations, variants.filter(pk__gt=self.last_variant, pk__lte=last))
        return replace(self, variants=self.variants | found, last_variant=last)

    def report(self) -> dict[str, Any]:
        comments = Comment.objects.filter(proposal__scenario=self.scenario).values_list("proposal", "pk", "text")
        return {
            "variants_quoting": [name for scenario, name in self.variants if scenario == self.scenario.name],
            "rubrics_quoting": [list(names) for names in self.variants if names[0] != self.scenario.name],
            "quoted": sorted(set().union(*self.variants.values())),
            "comments_quoting": [[proposal, pk] for proposal, pk, text in comments if self.quotations.found_in(text)],
            "problems_alike": self.problems,
            "problems_unlinked": self.unlinked,
        }


def erase_session(*, actor: Actor, session: Session, reason: str, seen: Seen | None = None) -> AuditEvent:
    """Erases a session's texts, now and in any later trace, with all that was derived from them.

    Returns the audit event, which lists what was erased and what still holds the words. `seen` has the problems that
    the actor was told would go.
    """
    scenario = session.scenario
    require(actor, Permission.MANAGE, scenario)
    reason = require_reason(reason)
    # Reading every text is slow, so only the variants that were made meanwhile are read under the lock.
    remains = Remains.after(Erasure.of(session))
    with locked(scenario, session):
        erasure = Erasure.of(session)
        if not (erasure.is_empty and (event := last_erasure(session))):
            require_unchanged(seen, {"problems": erasure.problems})
            after = erasure.report() | remains.with_new_variants().report()
            # The event comes first, since the triggers let an evaluation be blanked only for a problem that it lists.
            event = record_event(actor, AuditAction.SESSION_ERASED, session, reason=reason, after=after)
            _erase(actor, erasure, event)
    _empty_the_log()
    _renew_archive_copies(scenario)
    return event


def drop_old_texts(scenario: Scenario) -> int:
    """Removes the texts of old traces, and of what was written about them. The links to their problems stay.

    Keeps those that a decision rested on: the traces that a search reflected on, and a rolled-back variant's failures.
    """
    if (days := scenario.settings.traces.keep_days) is None:
        return 0
    cutoff, dropped = timezone.now() - timedelta(days=days), 0
    rolled_back = scenario.rollouts.exclude(rolled_back_by=None)
    old = scenario.sessions.filter(is_trimmed=False, started_at__lt=cutoff).order_by("started_at")
    while batch := list(old.values_list("pk", "started_at")[:SESSIONS_AT_ONCE]):
        ids, old = [pk for pk, _ in batch], old.filter(started_at__gte=batch[-1][1])
        with locked(scenario):
            traces = Trace.objects.filter(session__in=ids, steps=None)
            traces = traces.exclude(passed=False, session__rollout__in=rolled_back)
            counts = {each.name: each.remove_from(each.rows(traces=traces)) for each in DERIVED if each.trace}
            dropped += counts["traces"]
            drop_unused_passages(ids)
            Session.objects.filter(pk__in=ids).update(is_trimmed=True)
    if dropped:
        with locked(scenario):
            after = {"traces": dropped, "older_than": cutoff.isoformat()}
            record_event(SYSTEM, AuditAction.TRACES_TRIMMED, scenario, after=after)
    return dropped


def last_erasure(session: Session) -> AuditEvent | None:
    events = session.scenario.events.filter(action=AuditAction.SESSION_ERASED, subject=str(session))
    return events.first() if session.erased_at else None


def _erase(actor: Actor, erasure: Erasure, event: AuditEvent) -> None:
    session, retired = erasure.session, dict.fromkeys([*SPLIT_FIELDS.values(), "must_pass"], False)
    # A problem's key stays, so that its input is never taken in again.
    Problem.objects.filter(pk__in=erasure.problems).update(erasure=event, is_curated=True, **retired)
    for derived in DERIVED:
        derived.remove_from(erasure.rows(derived))
    drop_unused_passages([session.pk])
    # An apply that is under way planned on these problems as they were.
    Scenario.objects.filter(pk=session.scenario_id).update(data_revision=F("data_revision") + 1)
    session.erased_at = session.erased_at or timezone.now()
    session.save(update_fields=["erased_at"])
    for run in erasure.runs:
        if run.is_finished:
            Run.objects.filter(pk=run.pk).update(cause=ERASED)
            continue
        end_run(actor, run, Run.Status.CANCELLED, cause="It was using the words of a session that has been erased.")
        if run.purpose == Purpose.EVIDENCE and run.proposal and run.proposal.is_open:
            queue_evaluation(actor, run.proposal)


def _empty_the_log() -> None:
    """Empties SQLite's write-ahead log, which holds the pages as they were before the erasure."""
    if connection.vendor == "sqlite" and not connection.in_atomic_block:
        with connection.cursor() as cursor:
            # It keeps writers waiting while it waits for readers, so it must give up soon.
            patience = cursor.execute("PRAGMA busy_timeout").fetchone()[0]
            for pragma in ("busy_timeout=1000", "wal_checkpoint(TRUNCATE)", f"busy_timeout={patience}"):
                cursor.execute(f"PRAGMA {pragma}")


def _renew_archive_copies(scenario: Scenario) -> None:
    """Writes the copies that searches keep on disk again. Raises Invalid if one cannot be written."""
    searches = scenario.runs.filter(kind=Run.Kind.REFLECT).defer("splits", "holdout")
    for path in {archive_copy_path(scenario, each.settings) for each in (scenario, *searches)}:
        if path and path.exists():
            try:
                keep_copy(path, archive_of(scenario, transcripts=False))
            except Invalid as refusal:
                raise Invalid(f"The session is erased, but a file still holds its words. {refusal}") from None
