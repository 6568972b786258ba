"""Prediction-powered inference: a scorer's mean over every output, corrected by people's ratings of a random sample.

The scorer is trusted only as far as it predicts the ratings, so a useless one leaves the ratings' own mean.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evolution.core.statistics import Estimate, t_quantile

Values = Sequence[float] | NDArray[np.float64]


@dataclass(frozen=True)
class Scale:
    """The range of people's values, and two pseudo-ratings that stand for mistakes which a small sample has missed."""

    least: float
    most: float
    pseudo_scores: tuple[float, float]
    """What the scorer said of the pseudo-ratings, which are `least` and `most`."""
    pseudo_weight: float


SCORES = Scale(0, 1, pseudo_scores=(1, 0), pseudo_weight=1.5)
DIFFERENCES = Scale(-1, 1, pseudo_scores=(0, 0), pseudo_weight=1)


@dataclass(frozen=True)
class Correction:
    """A corrected mean, with what an interval for it needs."""

    value: float
    centre: float
    """The value with the pseudo-ratings counted."""
    residual_variance: float
    """Of what the scorer does not predict."""
    variance: float
    """Of people's values."""
    rated: int
    total: int

    @property
    def sampling_variance(self) -> float:
        """The variance that comes of having rated only some. It is zero once all are rated."""
        return self.residual_variance * (1 / self.rated - 1 / self.total)

    def margin(self, variance: float) -> float:
        return t_quantile(self.rated + 1) * math.sqrt(variance)


def corrected_mean(*, scorer_mean: float, total: int, scores: Values, ratings: Values) -> Estimate:
    """Estimates the mean that people would give to new outputs like these, from 0 to 1. Its `n` counts the ratings.

    `scorer_mean` is over all `total` outputs, rated or not. `scores` and `ratings` are the scorer's and people's
    values for the same random sample of them, which may not be empty.
    """
    fit = correct(scorer_mean=scorer_mean, total=total, scores=scores, ratings=ratings, scale=SCORES)
    margin, value = fit.margin(fit.sampling_variance + fit.variance / fit.total), min(max(fit.value, 0), 1)
    low, high = max(fit.centre - margin, 0), min(fit.centre + margin, 1)
    return Estimate(value, min(low, value), max(high, value), fit.rated)


def allowing_for(mean: Estimate, *, skipped: int) -> Estimate:
    """Widens a corrected mean's interval, so that it holds whatever the skipped outputs would have been given."""
    (low, high), share = mean.ends, skipped / (skipped + mean.n)
    return Estimate(mean.value, low * (1 - share), high + (1 - high) * share, mean.n)


def correct(*, scorer_mean: float, total: int, scores: Values, ratings: Values, scale: Scale) -> Correction:
    """Fits the regression estimator, with a slope from 0 to 1 (as in PPI++)."""
    rated, total = len(ratings), max(total, len(ratings))
    x, y = np.append(scores, scale.pseudo_scores), np.append(ratings, (scale.least, scale.most))
    weights = np.append(np.ones(rated), (scale.pseudo_weight,) * 2)
    size = float(weights.sum())
    x_mean, y_mean = float(weights @ x) / size, float(weights @ y) / size
    spread, joint = float(weights @ (x - x_mean) ** 2), float(weights @ ((x - x_mean) * (y - y_mean)))
    slope = min(max(joint / spread, 0), 1) if spread else 0
    value = (math.fsum(ratings) - slope * math.fsum(scores)) / rated + slope * scorer_mean
    padded = y_mean + slope * (scorer_mean - x_mean)
    residuals = y - y_mean - slope * (x - x_mean)
    return Correction(
        value=value,
        # The pseudo-ratings stand for outputs that are not rated, so their pull ends when none is left.
        centre=value + (padded - value) * (1 - rated / total),
        residual_variance=float(weights @ residuals**2) / size,
        variance=float(weights @ (y - y_mean) ** 2) / size,
        rated=rated,
        total=total,
    )
