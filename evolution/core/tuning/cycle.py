"""The steps of a cycle, and what it proposes."""

import math
from dataclasses import dataclass

from evolution.core.content import Content
from evolution.core.settings.parameters import Parameter
from evolution.core.settings.tuning import Tuning
from evolution.core.statistics import Z
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.candidates import make_candidates
from evolution.core.tuning.measurements import caveats
from evolution.core.tuning.moves import Space, change_in_words
from evolution.core.tuning.ranking import Evidence, Lead
from evolution.core.tuning.values import Basis, Cycle, KnownVariant, Point

POWER = 0.84  # The normal quantile for 80% power.

SOURCES = {
    Basis.PROVISIONAL: "a rule of thumb",
    Basis.ESTIMATED: "a fit to the measurements",
    Basis.OFFLINE: "an offline evaluation",
}


def plan_cycle(
    *, parameters: dict[str, Parameter], tuning: Tuning, live: str, variants: list[KnownVariant], taken: set[str]
) -> Cycle:
    """Plans one tuning cycle.

    `variants` holds every stored variant, so that one reached again keeps its id. `taken` holds other ids in use.
    """
    known = {variant.id: variant for variant in variants}
    evidence = Evidence(Space(parameters), tuning, known[live], variants)
    served = {each.id: _point(evidence, each, known) for each in variants if each.sessions or each.id == live}
    candidates = make_candidates(evidence, taken)
    points = list((served | {candidate.id: candidate for candidate in candidates}).values())
    front = evidence.ranking.front([point for point in points if not point.declined])
    return Cycle(
        live=live,
        points=points,
        candidates=[candidate.id for candidate in candidates],
        metrics=evidence.ranking.metrics,
        front=[point.id for point in front],
        best=evidence.best.id if evidence.best else None,
        warnings=caveats(variants, evidence.reference),
        **vars(_recommend(evidence, points, candidates)),
    )


def _point(evidence: Evidence, variant: KnownVariant, known: dict[str, KnownVariant]) -> Point:
    parent = known.get(variant.parent or "")
    return Point(
        id=variant.id,
        parent=variant.parent,
        parameters=variant.content.parameters,
        change=change_in_words(parent.content, variant.content) if parent else "",
        projection=evidence.measured[variant.id],
        sessions=variant.sessions,
        declined=variant.declined and variant is not evidence.live,
    )


@dataclass(frozen=True)
class Recommendation:
    reason: str
    proposal: str | None = None
    aim: Metric | None = None
    sessions_needed: int | None = None


def _recommend(evidence: Evidence, points: list[Point], candidates: list[Point]) -> Recommendation:
    if evidence.shortfall(evidence.live):
        return _wait(evidence)
    ranking, start = evidence.ranking, evidence.measured[evidence.parent.id]
    proven = {variant.id: variant for variant in evidence.proven}
    promising = [each for each in candidates if each.id not in proven and ranking.worth_trying(each.projection, start)]
    untried = [each for each in promising if not each.sessions]
    better = [each for each in points if each.id in proven and evidence.beats_live(proven[each.id])]
    # A few lucky sessions must not outrank the rest, so a barely tried candidate waits until nothing else is left.
    options = ranking.front([*untried, *better] or promising)
    choice = max(options, key=lambda point: ranking.key(point.projection), default=None)
    if choice is None:
        return _propose_nothing(evidence, candidates)
    return _promote(evidence, proven[choice.id]) if choice.id in proven else _experiment(evidence, choice)


def _wait(evidence: Evidence) -> Recommendation:
    live, needed, least = evidence.live, evidence.shortfall(evidence.live), evidence.tuning.min_sessions
    missing = [metric for metric in evidence.tuning.policy.needs if metric not in evidence.measured[live.id]]
    if live.sessions and missing:
        reason = f"The policy needs the {missing[0].label}, which no session of {live.id} has reported."
    else:
        reason = f"{live.id} has {counted(evidence.sessions(live), 'session')} to judge it by, and needs {least:,}."
    return Recommendation(f"{reason} Report about {needed:,} more.", sessions_needed=needed)


def _experiment(evidence: Evidence, point: Point) -> Recommendation:
    start = evidence.measured[evidence.parent.id]
    lead = evidence.ranking.lead(point.projection, start)
    figure = point.projection[lead.metric]
    if figure.basis == Basis.PROVISIONAL and not lead.gain:
        outlook = f"Nothing is known yet of its effect on the {lead.metric.label}."
    else:
        outlook = (
            f"Going by {SOURCES.get(figure.basis) or counted(figure.n, 'session')}, its {lead.metric.label} would be "
            f"{lead.metric.shown(figure.value)}, against {lead.metric.shown(start[lead.metric].value)} "
            f"for {evidence.parent.id}."
        )
    needed = max(evidence.tuning.min_sessions - (figure.n if figure.basis == Basis.MEASURED else 0), 1)
    # The point's own change is from its parent, which need not be the live variant that a reviewer would replace.
    change = change_in_words(evidence.live.content, Content(evidence.parent.content.components, point.parameters))
    reason = f"An experiment: {change}. {outlook} Judging it takes at least {counted(needed, 'more session')}."
    return Recommendation(reason, point.id, lead.metric, sessions_needed=needed)


def _promote(evidence: Evidence, variant: KnownVariant) -> Recommendation:
    lead = evidence.ranking.lead(evidence.measured[variant.id], evidence.measured[evidence.live.id])
    change = change_in_words(evidence.live.content, variant.content)
    reason = f"The change: {change}. {_comparison(evidence, variant, lead)}"
    if lead.gain > Z * lead.error:
        return Recommendation(reason, variant.id, lead.metric)
    needed = _sessions_to_confirm(evidence, variant, lead)
    reason += f" This could be chance: about {needed:,} more sessions would tell."
    return Recommendation(reason, variant.id, lead.metric, sessions_needed=needed)


def _propose_nothing(evidence: Evidence, candidates: list[Point]) -> Recommendation:
    best, live = evidence.best or evidence.live, evidence.live
    lead = evidence.ranking.lead(evidence.measured[best.id], evidence.measured[live.id])
    if lead.matters:
        needed = _sessions_to_confirm(evidence, best, lead)
        reason = f"That is too close to call: it would take about {needed:,} more sessions, shared between them."
        return Recommendation(f"{_comparison(evidence, best, lead)} {reason}", sessions_needed=needed)
    if candidates:
        return Recommendation(f"No variant or candidate promises to do better than {live.id}.")
    if any(each.step or each.scale or each.choices for each in evidence.space.parameters.values()):
        return Recommendation(f"Every move from {evidence.parent.id} is out of bounds or has been turned down.")
    return Recommendation("There is nothing to tune. Give a parameter a step, a scale or choices.")


def _comparison(evidence: Evidence, variant: KnownVariant, lead: Lead) -> str:
    mine, theirs = (evidence.measured[each.id][lead.metric] for each in (variant, evidence.live))
    return (
        f"The {lead.metric.label} of {variant.id} is {lead.metric.shown(mine.value)} over "
        f"{counted(mine.n, 'session')}, against {lead.metric.shown(theirs.value)} over {theirs.n:,} "
        "for the live variant."
    )


def _sessions_to_confirm(evidence: Evidence, variant: KnownVariant, lead: Lead) -> int:
    """Estimates the further sessions needed to confirm the observed lead: both variants together, to two figures."""
    figures = [evidence.measured[each.id][lead.metric] for each in (variant, evidence.live)]
    each = sum(figure.standard_error**2 * figure.n for figure in figures) * ((Z + POWER) / lead.gain) ** 2
    needed = max(math.ceil(sum(max(each - figure.n, 0) for figure in figures)), 10)
    return round(needed, 2 - len(str(needed)))
