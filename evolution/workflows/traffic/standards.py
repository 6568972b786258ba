"""Keeps traces' judged outcomes to one standard, so that no figure mixes two rubrics.

When the rubric, model or pass mark changes, the earlier verdicts stop being outcomes. They stay stored, and are
outcomes again if that standard returns. Each function needs the scenario's lock.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.db.models import F, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from evolution.core.ratings.judges import traffic_standard
from evolution.core.traffic.standards import UNKNOWN, Period, Standards
from evolution.models import Judgement, Scenario, Trace
from evolution.models.bulk import update_rows
from evolution.workflows.rollouts.checkpoints import recount
from evolution.workflows.traffic.sessions import ITEMS_IN_A_TURN, SessionBatch


@contextmanager
def changing_settings(scenario: Scenario) -> Iterator[None]:
    """Surrounds a change of settings that may change the standard. A worker finishes what takes over one batch."""
    _begin_record(scenario)
    yield
    follow_standard(scenario)


def follow_standard(scenario: Scenario) -> bool:
    """Brings one batch of outcomes under today's standard. Returns whether they all are now."""
    _begin_record(scenario)
    standard = traffic_standard(scenario.settings)
    if standard in ("", scenario.standards.current):
        return True
    outdated = Q(is_its_outcome=True) & ~Q(standard=standard)
    returning = Q(standard=standard, is_sampled=True, passed__isnull=False, trace__passed=None)
    changes = scenario.judgements.filter(outdated | returning).order_by("-id")
    traces = list(changes.values_list("trace_id", flat=True)[:ITEMS_IN_A_TURN])
    use_verdicts(scenario, traces, standard=standard)
    is_done, periods = len(traces) < ITEMS_IN_A_TURN, scenario.standards.root
    has_changed = bool(traces) or (periods[-1].changed_outcomes and periods[-1].standard == UNKNOWN)
    if is_done or not (periods[-1].standard == UNKNOWN and periods[-1].changed_outcomes):
        _record(scenario, [*periods, Period(standard if is_done else UNKNOWN, timezone.now(), has_changed)])
    if has_changed:
        recount(scenario, since=None)
    return is_done


def use_verdicts(scenario: Scenario, traces: Collection[int], *, standard: str) -> None:
    """Makes each trace's outcome its verdict under this standard, or none. A reported outcome stays."""
    judgements = Judgement.objects.filter(trace__in=traces)
    judged = set(judgements.filter(is_its_outcome=True).values_list("trace_id", flat=True))
    given = judgements.filter(standard=standard, is_sampled=True).exclude(passed=None).defer("feedback")
    verdicts = {each.trace_id: each for each in given}
    places = list(Trace.objects.filter(pk__in=traces).values_list("session__key", "turn", "iteration"))
    batch, changed = SessionBatch(scenario, {key for key, _, _ in places}), []
    for key, turn, iteration in places:
        trace = batch.traces(key)[turn, iteration]
        if trace.passed is None or trace.pk in judged:
            verdict = verdicts.get(trace.pk)
            batch.touch(key, is_news=verdict is not None and trace.passed is None)
            trace.passed, trace.score = (verdict.passed, verdict.score) if verdict else (None, None)
            trace.scored_at = batch.now if verdict else None
            changed.append(trace)
    set_aside(judgements.filter(is_its_outcome=True))
    update_rows(changed, ["passed", "score", "scored_at"])
    outcomes = given.filter(trace__in=[each.pk for each in changed])
    outcomes.update(is_its_outcome=True)
    reason = Subquery(Judgement.objects.filter(trace=OuterRef("pk"), standard=standard).values("feedback")[:1])
    Trace.objects.filter(pk__in=outcomes.values("trace"), feedback="").update(feedback=reason)
    batch.save()


def set_aside(outcomes: QuerySet[Judgement]) -> None:
    """Notes that these verdicts are no longer their traces' outcomes, and takes their reasons off those traces."""
    Trace.objects.filter(pk__in=outcomes.filter(feedback=F("trace__feedback")).values("trace")).update(feedback="")
    outcomes.update(is_its_outcome=False)


def _begin_record(scenario: Scenario) -> None:
    if not scenario.traffic_standards:
        _record(scenario, [Period(traffic_standard(scenario.settings) or UNKNOWN)])


def _record(scenario: Scenario, periods: list[Period]) -> None:
    scenario.traffic_standards = Standards(periods).model_dump(mode="json")
    scenario.save(update_fields=["traffic_standards"])
