"""What blind ratings of pairs say about a change. A difference is the proposed side's score less the live side's."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from evolution.core.ratings.inference import DIFFERENCES, Values, correct
from evolution.core.statistics import Estimate

Column = NDArray[np.float64]

# The fraction of wealth that each bettor stakes on a pair. Large ones find a rout, and small ones a narrow win.
BET_FRACTIONS = np.arange(1, 10) / 10
# If people prefer neither side, the chance that the evidence ever reaches this is at most 1 in 20 (Ville's inequality).
ENOUGH_EVIDENCE = 20
FURTHEST_FORECAST = 1000


class Preference(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNSETTLED = "unsettled"


@dataclass(frozen=True)
class PeoplesChange:
    change: Estimate
    """On the problems that were scored. It is exact once every differing pair is rated."""
    on_new_problems: Estimate
    verdict: Preference
    """About new problems. It may be read after every pair."""
    pairs_to_settle: int | None
    """About how many more would give a verdict, if they go like those so far. None if it has one, or none is near."""


def peoples_change(*, problems: int, scorer: Values, people: Values) -> PeoplesChange:
    """Estimates the mean change on `problems` problems as people would score it.

    `scorer` has the scorer's difference on each pair whose outputs differ, in the random order that they are drawn in.
    On the other problems people's difference is zero. `people` has theirs on the first pairs, at least one of them,
    and NaN for a skipped pair. The intervals and the verdict hold whatever the skipped pairs would have been given.
    """
    scores, given = np.asarray(scorer, float), np.asarray(people, float)
    # A hook may score on any scale.
    scores = scores / max(1, np.abs(scores).max())
    drawn, is_rated = scores[: len(given)], ~np.isnan(given)
    here, new = _estimates(problems, scores, drawn[is_rated], given[is_rated])
    if not is_rated.all():
        worst, best = (_estimates(problems, scores, drawn, np.where(is_rated, given, end)) for end in (-1, 1))
        here, new = (_spanning(*each) for each in zip((here, new), worst, best, strict=True))
    lead = int(np.sign(round(here.value, 12)))
    # A skip can delay a verdict, but only contrary ratings can take one back.
    if lead and lead in leads_after_each(given) and leads_after_each(given[is_rated])[-1] == lead:
        return PeoplesChange(here, new, Preference.BETTER if lead > 0 else Preference.WORSE, None)
    return PeoplesChange(here, new, Preference.UNSETTLED, _pairs_to_settle(given, lead))


def leads_after_each(people: Column) -> NDArray[np.int64]:
    """Tests by betting whether people prefer a side. Gives 1, -1 or 0 (unsettled) after each pair of the last axis.

    It reads people's differences alone, so that no scorer can sway it. A skipped pair is a loss for every bettor.
    """
    for_it, against = (_wealth(np.cumsum(_log_gains(side * people), axis=-2)) for side in (1, -1))
    return np.where((for_it + against) / 2 >= ENOUGH_EVIDENCE, np.where(for_it > against, 1, -1), 0)


def _log_gains(wins: Column) -> Column:
    return np.log1p(np.nan_to_num(wins, nan=-1)[..., None] * BET_FRACTIONS)


def _wealth(log_gains: Column) -> Column:
    # Only the threshold matters, and the cap keeps a long run of wins from overflowing.
    return np.asarray(np.exp(np.minimum(log_gains, 500)).mean(axis=-1))


def _pairs_to_settle(people: Column, lead: int) -> int | None:
    wins = lead * people
    rated = wins[~np.isnan(wins)]
    if rated.sum() <= 0:
        return None
    # One pseudo-pair each way keeps a short run of wins from promising too much.
    size = np.abs(rated).max()
    growth = _log_gains(np.append(rated, (size, -size))).mean(axis=0)
    more = np.arange(1, FURTHEST_FORECAST + 1)
    enough = more[_wealth(_log_gains(wins).sum(axis=0) + more[:, None] * growth) / 2 >= ENOUGH_EVIDENCE]
    return int(enough[0]) if len(enough) else None


def _estimates(problems: int, every_score: Column, scores: Column, people: Column) -> tuple[Estimate, Estimate]:
    """Gives the change on these problems, and on new ones."""
    differing, rated = len(every_score), len(people)
    fit = correct(
        scorer_mean=float(every_score.mean()), total=differing, scores=scores, ratings=people, scale=DIFFERENCES
    )
    share = differing / problems
    # No rating of the rest could take the change outside these.
    least, most = ((math.fsum(people) + side * (differing - rated)) / problems for side in (-1, 1))
    value, centre = min(max(share * fit.value, least), most), share * fit.centre
    variance = share**2 * fit.sampling_variance
    margin = fit.margin(variance)
    here = Estimate(value, min(max(centre - margin, least), value), max(min(centre + margin, most), value), rated)

    # Among all the problems, with one pseudo-pair each way as in the scorer's own interval.
    mean_square = (differing * (fit.variance + fit.centre**2) + 2) / (problems + 2)
    centre *= problems / (problems + 2)
    margin = fit.margin(variance + max(mean_square - centre**2, 0) / (problems + 2))
    return here, Estimate(value, min(max(centre - margin, -1), value), max(min(centre + margin, 1), value), rated)


def _spanning(estimate: Estimate, *others: Estimate) -> Estimate:
    ends = [end for each in (estimate, *others) for end in each.ends]
    return Estimate(estimate.value, min(ends), max(ends), estimate.n)
