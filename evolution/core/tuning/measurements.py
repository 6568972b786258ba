"""Measures each variant's traffic on one mix of segments, and warns where two still cannot be compared."""

import math
from collections.abc import Iterable

from evolution.core.statistics import Z
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric, Moments, estimate
from evolution.core.tuning.values import Basis, KnownVariant, Projection, Projections

Segments = dict[str, Moments]
NOTABLE_SHIFT = 0.1  # In a segment's share of the sessions.
MOST_NAMED = 3


def measure(variant: KnownVariant, reference: KnownVariant) -> Projections:
    """Estimates the variant's metrics on the reference's mix of segments."""
    return {
        metric: _standardised(metric, own, by_segment(reference, metric), reference.id)
        for metric in Metric
        if (own := by_segment(variant, metric))
    }


def by_segment(variant: KnownVariant, metric: Metric) -> Segments:
    return {name: each[metric] for name, each in variant.traffic.items() if metric in each and each[metric].sessions}


def comparable_sessions(variant: KnownVariant, reference: KnownVariant, metric: Metric) -> int:
    own, standard = by_segment(variant, metric), by_segment(reference, metric)
    shared = own.keys() & standard if _both_segmented(own, standard) else own
    return sum(own[name].sessions for name in shared)


def bounded(metric: Metric, value: float, margins: Iterable[float], *, n: int, basis: Basis, why: str) -> Projection:
    """A projection that stays within what the metric can be. An infinite margin leaves it with no interval."""
    (floor, ceiling), (below, above) = metric.bounds, margins
    value = min(max(value, floor), ceiling)
    low, high = (max(value - below, floor), min(value + above, ceiling)) if below + above < math.inf else (None, None)
    return Projection(value=round(value, 12), low=_rounded(low), high=_rounded(high), n=n, basis=basis, why=why)


def _rounded(bound: float | None) -> float | None:
    """Rounds a bound, so that floating-point error neither breaks a tie nor puts a value outside its interval."""
    return None if bound is None else round(bound, 12)


def _both_segmented(one: Segments, other: Segments) -> bool:
    """Whether both sides name segments. Traffic that names none is comparable with any."""
    return any(one) and any(other)


def _standardised(metric: Metric, own: Segments, standard: Segments, reference: str) -> Projection:
    shared = sorted(own.keys() & standard) if _both_segmented(own, standard) else []
    pooled = sum((own[name] for name in shared or own), Moments())
    plain = estimate(metric, pooled)
    assert plain is not None
    value, widening = plain.value, 1.0
    why = f"Measured on {counted(plain.n, 'session')}."
    if shared and own != standard:
        total = sum(standard[name].count for name in shared)
        weights = {name: standard[name].count / total for name in shared}
        difference = sum(weights[name] * (own[name].mean - standard[name].mean) for name in shared)
        value = sum(standard.values(), Moments()).mean + difference
        # Kish's design effect: giving weight to a small segment costs precision.
        widening = math.sqrt(sum(weights[name] ** 2 * pooled.count / own[name].count for name in shared))
        why = f"Measured on {counted(plain.n, 'session')}, weighted to the segments that {reference} saw."
    margins = (each * widening for each in plain.margins)
    return bounded(metric, value, margins, n=plain.n, basis=Basis.MEASURED, why=why)


def caveats(variants: list[KnownVariant], reference: KnownVariant) -> list[str]:
    others = [variant for variant in variants if variant.sessions and variant is not reference]
    warnings = [warning for variant in others if (warning := _different_mix(variant, reference))]
    if apart := [variant.id for variant in others if _different_period(variant, reference)]:
        named = ", ".join(apart[:MOST_NAMED]) + (f" and {len(apart) - MOST_NAMED} more" if apart[MOST_NAMED:] else "")
        warnings.append(
            f"{reference.id} served in a different period from {named}. Whatever else changed in between is part "
            "of the difference; a canary compares two variants at the same time."
        )
    return warnings


def _different_mix(variant: KnownVariant, reference: KnownVariant) -> str | None:
    mine, theirs = _mix(variant), _mix(reference)
    pair = f"{variant.id} and {reference.id}"
    if not (mine and theirs):
        return None
    if any(mine) != any(theirs):
        return f"Only one of {pair} names its segments, so they are compared as if they saw the same mix."
    if not mine.keys() & theirs:
        return f"{pair} saw different segments, with none in common, so they cannot be compared."
    shifts = {name: abs(mine.get(name, 0) - theirs.get(name, 0)) for name in mine | theirs}
    name = max(shifts, key=shifts.__getitem__)
    share, standard = mine.get(name, 0), theirs.get(name, 0)
    pooled = (share * variant.sessions + standard * reference.sessions) / (variant.sessions + reference.sessions)
    chance = Z * math.sqrt(max(pooled * (1 - pooled), 0) * (1 / variant.sessions + 1 / reference.sessions))
    if shifts[name] <= max(NOTABLE_SHIFT, chance):
        return None
    return (
        f"{pair} saw different mixes of segments: {f'“{name}”' if name else 'no segment'} was {share:.0%} and "
        f"{standard:.0%} of their sessions. They are compared within segments."
    )


def _mix(variant: KnownVariant) -> dict[str, float]:
    sizes = {name: max((each.sessions for each in sums.values()), default=0) for name, sums in variant.traffic.items()}
    total = sum(sizes.values())
    return {name: size / total for name, size in sizes.items() if size}


def _different_period(one: KnownVariant, other: KnownVariant) -> bool:
    """Whether their serving periods overlap for less than half of the longer one."""
    if not (one.first_at and one.last_at and other.first_at and other.last_at):
        return False
    overlap = min(one.last_at, other.last_at) - max(one.first_at, other.first_at)
    return overlap < max(one.last_at - one.first_at, other.last_at - other.first_at) / 2
