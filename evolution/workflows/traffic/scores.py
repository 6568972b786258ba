"""Adds outcomes to traces that were stored without one, and changes those of a conversation's turns."""

from collections.abc import Sequence

from evolution.core.errors import Invalid
from evolution.core.roles import Permission
from evolution.core.settings.scenario import Settings
from evolution.core.traffic.traces import ScoreReport, outcome
from evolution.models import Actor, Scenario, Trace
from evolution.models.bulk import update_rows
from evolution.models.traces import Place
from evolution.queries.people.access import require
from evolution.workflows.traffic.sessions import SessionBatch, transaction_chunks
from evolution.workflows.traffic.standards import set_aside
from evolution.workflows.traffic.traces import Receipt, read_reports, traces_with_ids
from evolution.workflows.transactions import locked


def record_scores(*, actor: Actor, scenario: Scenario, reports: Sequence[object]) -> Receipt:
    require(actor, Permission.REPORT, scenario)
    receipt = Receipt()
    scores = read_scores(scenario, reports, receipt)
    for part in transaction_chunks(list(scores.items()), key=lambda each: each[1].session or each[1].trace_id or ""):
        with locked(scenario):
            store_scores(scenario, dict(part), receipt)
    receipt.rejected.sort(key=lambda rejection: rejection.index)
    return receipt


def read_scores(scenario: Scenario, reports: Sequence[object], receipt: Receipt) -> dict[int, ScoreReport]:
    """Returns the valid scores by index, redacted. Call it before taking the lock, since a hook may be slow."""
    return {index: redacted for index, _, redacted in read_reports(ScoreReport, reports, scenario.settings, receipt)}


def redacted_texts(settings: Settings, texts: Sequence[str]) -> list[str]:
    """Redacts what a model wrote about traffic. A text that cannot be redacted comes back empty."""
    reports = [{"session": "read", "passed": False, "feedback": text} for text in texts]
    kept = {index: each.feedback for index, _, each in read_reports(ScoreReport, reports, settings, Receipt())}
    return [kept.get(index, "") for index in range(len(texts))]


def store_scores(scenario: Scenario, scores: dict[int, ScoreReport], receipt: Receipt) -> None:
    """Gives each score to its trace. A judge's verdict stays stored beside it. Needs the scenario's lock."""
    named = _traces_by_id(scenario, {score.trace_id for score in scores.values() if score.trace_id})
    keys = {key for places in named.values() for key, _ in places}
    batch = SessionBatch(scenario, keys | {score.session for score in scores.values() if score.session})
    judged, scored, commented = set(batch.judged), [], []
    for index, score in scores.items():
        try:
            key, trace = _trace_meant(batch, score, named)
            is_new = _give_outcome(batch, score, key, trace, was_judged=trace.pk in judged)
        except Invalid as refusal:
            receipt.reject(index, str(refusal))
            continue
        receipt.accepted += is_new
        receipt.duplicates += not is_new
        if is_new:
            scored.append(trace)
            judged.discard(trace.pk)
            if score.feedback and not batch.touch(key, is_news=False).erased_at:
                trace.feedback = score.feedback
                commented.append(trace)
    set_aside([each.pk for each in scored if each.pk in batch.judged])
    update_rows(scored, ["passed", "score", "scored_at"])
    update_rows(commented, ["feedback"])
    batch.save()


def _traces_by_id(scenario: Scenario, ids: set[str]) -> dict[str, list[tuple[str, Place]]]:
    found: dict[str, list[tuple[str, Place]]] = {}
    for trace in traces_with_ids(scenario, ids):
        found.setdefault(trace.trace_id, []).append((trace.session.key, trace.place))
    return found


def _trace_meant(
    batch: SessionBatch, score: ScoreReport, named: dict[str, list[tuple[str, Place]]]
) -> tuple[str, Trace]:
    key = score.session or ""
    has_turns = batch.counting.has_turns or any(turn != 1 for turn, _ in batch.traces(key))
    known = named.get(score.trace_id, []) if score.trace_id else [(key, place) for place in batch.traces(key)]
    places = [
        (key, (turn, iteration))
        for key, (turn, iteration) in known
        if score.session in (None, key) and score.turn in (None, turn) and score.iteration in (None, iteration)
    ]
    if len(places) > 1 and score.trace_id:
        numbers = "turn" if has_turns else "iteration"
        raise Invalid(f"Several traces have this trace_id. Name the session and the {numbers}.")
    if len(places) > 1:
        # A thumb is for the latest reply. Among attempts, a score with no number is for the first.
        first = (1, 1 if score.iteration is None else score.iteration)
        places = [max(places)] if has_turns else [each for each in places if each[1] == first]
    if not places:
        raise Invalid("There is no such trace. Send its score once the trace has been accepted.")
    key, place = places[0]
    return key, batch.traces(key)[place]


def _give_outcome(batch: SessionBatch, score: ScoreReport, key: str, trace: Trace, *, was_judged: bool) -> bool:
    """Sets a trace's outcome. Returns False if this one was reported already. Only a conversation's may change."""
    passed = outcome(passed=score.passed, score=score.score, threshold=batch.scenario.settings.pass_threshold)
    may_change = batch.counting.has_turns
    if trace.passed is not None and not was_judged and not trace.has_failed_by_error:
        if trace.passed == passed and score.score in (None, trace.score):
            return False
        if not may_change:
            raise Invalid("This trace already has a different outcome.")
    # A change does not unsettle its session, or changing a thumb again and again would hide it from the guard.
    batch.touch(key, is_news=trace.passed is None or not may_change)
    trace.passed, trace.score, trace.scored_at = passed, score.score, batch.now
    return True
