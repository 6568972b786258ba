"""Whether the live variant is shown to be no worse than a margin, which lets a staged rollout widen."""

import math

from evolution.core.guard.samples import ENOUGH, MEASURED, Sample, bad_session, direction
from evolution.core.metrics import Metric

# The confidence sequence is narrowest at about ten times this many sessions.
TUNING = 40
# A fraction of next to no issues or retries could never be shown, so their margin is a fraction of at least this.
LEAST_BASE = 0.5


def is_within_margin(metric: Metric, *, live: Sample, control: Sample, margin: float, level: float) -> bool:
    """By a one-sided asymptotic confidence sequence for the difference, so it may be asked after every session."""
    ours, theirs = live.moments, control.moments
    sessions = min(ours.sessions, theirs.sessions)
    if sessions < ENOUGH:
        return False
    # A sample that missed its tail looks both good and steady, so the live side is charged one more bad session.
    charge = float(bad_session(metric, theirs.mean, max(live.worst, control.worst))) / ours.count
    control_error = theirs.standard_error * (1 if metric.higher_is_better else 1 + margin)
    error = math.hypot(ours.standard_error, control_error, charge)
    harm = direction(metric) * (ours.mean - theirs.mean) + charge
    return harm + _width(sessions, level) * error <= _allowance(metric, margin, theirs.mean)


def _allowance(metric: Metric, margin: float, control_mean: float) -> float:
    if metric.higher_is_better:
        return margin
    return margin * (control_mean if metric in MEASURED else max(control_mean, LEAST_BASE))


def _width(sessions: int, level: float) -> float:
    """The boundary of a half-normal mixture of likelihood ratios, in standard errors."""
    information = sessions / TUNING
    return math.sqrt(2 * (1 + 1 / information) * math.log(1 + math.sqrt(1 + information) / (2 * level)))
