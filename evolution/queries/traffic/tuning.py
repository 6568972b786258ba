"""Plans a tuning cycle from stored traffic and scores."""

from typing import Any

from evolution.core.problems import Split
from evolution.core.statistics import Estimate
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric
from evolution.core.traffic.traces import PRODUCTION, UNTAGGED
from evolution.core.tuning.cycle import plan_cycle
from evolution.core.tuning.values import Cycle, KnownVariant
from evolution.models import Lineage, Run, Scenario, Variant
from evolution.queries.review.evidence import pairs_of
from evolution.queries.review.projections import cost_changes, offline_changes
from evolution.queries.rollouts.deployments import declined_ids, live_variant
from evolution.queries.rollouts.mutes import muted_sessions
from evolution.queries.search.costs import saving_between
from evolution.queries.search.tradeoffs import Tradeoff, tradeoffs
from evolution.queries.traffic.metrics import (
    Traffic,
    VariantMetrics,
    comparable_model,
    model_periods,
    production_sessions,
    traffic_of,
    variant_metrics,
)


class CycleRecord(Cycle, frozen=True):
    """A cycle and the traffic that it was based on, as stored with its run."""

    model: str | None
    variants: list[VariantMetrics]
    sessions: int
    offline: list[Tradeoff] = []
    """What was measured on problems, which needs no traffic. The live variant is first."""


def plan_tuning(scenario: Scenario, *, offline: Run | None = None) -> CycleRecord:
    """Plans a tuning cycle. `offline` is a run whose setup and problems have scored some of the candidates."""
    settings, live, model = scenario.settings, live_variant(scenario), comparable_model(scenario)
    traffic, declined = traffic_of(scenario, model=model, with_muted=False, with_crashes=True), declined_ids(scenario)
    links = (
        Lineage.objects.filter(child__scenario=scenario).exclude(child__origin=Variant.Origin.BASELINE).order_by("-id")
    )
    first_parents = dict(links.values_list("child", "parent__name"))
    known = []
    for variant in scenario.variants.all():
        facts: dict[str, Any] = {}
        if served := traffic.get(variant.name):
            facts = {"traffic": served.by_segment, "sessions": served.sessions}
            facts |= {"first_at": served.first_at, "last_at": served.last_at}
        elif offline and variant.origin == Variant.Origin.TUNING:
            facts = {"offline": _offline(offline, live, variant, traffic.get(live.name))}
        parent = first_parents.get(variant.pk)
        content = settings.with_explicit_model(variant.content)
        known.append(KnownVariant(variant.name, content, parent, declined=variant.pk in declined, **facts))
    taken = set(scenario.totals.values_list("variant", flat=True))
    cycle = plan_cycle(
        parameters=settings.all_parameters, tuning=settings.tuning, live=live.name, variants=known, taken=taken
    )
    warnings = _model_warnings(scenario, model) + cycle.warnings
    if untagged := traffic.get(UNTAGGED):
        warnings.append(f"{untagged.sessions:,} sessions since the first promotion name no variant, and are left out.")
    if muted := scenario.sessions.filter(muted_sessions(scenario), environment=PRODUCTION).count():
        warnings.append(f"Left out: {counted(muted, 'session')} that began while the guard was muted.")
    return CycleRecord(
        **dict(cycle) | {"warnings": warnings},
        model=model,
        variants=[variant_metrics(each) for each in traffic.values()],
        sessions=production_sessions(scenario),
        offline=_measured_offline(offline, live) if offline else [],
    )


def cycle_of(run: Run) -> CycleRecord:
    return CycleRecord.model_validate(run.cycle)


def _measured_offline(run: Run, live: Variant) -> list[Tradeoff]:
    candidates = run.scenario.variants.filter(name__in=cycle_of(run).candidates).exclude(pk=live.pk)
    return tradeoffs(run, [live, *candidates], run.problems(Split.VALIDATION)).points


def _offline(run: Run, live: Variant, variant: Variant, traffic: Traffic | None) -> dict[Metric, Estimate]:
    if not variant.evaluations.filter(setup=run.setup_id).exists():
        return {}
    pairs = pairs_of(run, live, variant, run.problems(Split.VALIDATION))
    if any(pair.direction == "pending" for pair in pairs):
        return {}
    saving = saving_between(run, live, variant, run.problems(Split.VALIDATION))
    return offline_changes(pairs, run.settings, traffic) | cost_changes(saving)


def _model_warnings(scenario: Scenario, model: str | None) -> list[str]:
    if model is None:
        return []
    periods, warnings = model_periods(scenario), []
    if model and any(not each.model for each in periods):
        warnings.append(f"Sessions that name no model are left out, since they may not have been on {model}.")
    if not (others := [each for each in periods if each.model not in (model, "")]):
        return warnings
    since = min((each.first_at for each in periods if each.model == model), default=periods[-1].first_at)
    if not model:
        opening = "Most recent sessions name no model."
    elif all(each.last_at <= since for each in others):
        opening = f"The model changed to {model} on {since:%Y-%m-%d}."
    else:
        opening = f"Most recent sessions are on {model}."
    sessions, names = counted(sum(each.sessions for each in others), "session"), (each.model for each in others[-3:])
    return [f"{opening} Left out: {sessions} on {', '.join(names)}.", *warnings]
