"""Settles several people's ratings into one verdict, and measures agreement with people and among them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from evolution.core.review.concerns import Concern, warning
from evolution.core.statistics import Estimate
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric, Moments, estimate


class Compared(NamedTuple):
    """A scorer's verdict on one output, beside people's. Those of one `cluster` are not independent."""

    scorer: bool
    people: bool
    cluster: Hashable


@dataclass(frozen=True)
class Agreement:
    """How often two verdicts on an output are the same, with a 95% interval. `n` counts the outputs."""

    n: int = 0
    agreement: float | None = None
    low: float | None = None
    high: float | None = None
    kappa: float | None = None
    """Agreement beyond chance. It is None where every verdict is the same, since chance then explains it all."""

    @property
    def rate(self) -> Estimate | None:
        return None if self.agreement is None else Estimate(self.agreement, self.low, self.high, self.n)

    @property
    def against_guessing(self) -> str:
        """Puts kappa into words, by Landis and Koch's bands."""
        if self.kappa is None:
            return "unknown, since every verdict is the same"
        bands = {"far better": 0.6, "better": 0.4, "a little better": 0.2, "hardly better": 0}
        return next((words for words, least in bands.items() if self.kappa > least), "no better")


@dataclass(frozen=True)
class ScorerAgreement(Agreement):
    false_passes: int = 0
    """The outputs that the scorer passed and people failed."""
    false_failures: int = 0
    passed_by_people: int = 0

    @property
    def failed_by_people(self) -> int:
        return self.n - self.passed_by_people


def settled(votes: Sequence[bool]) -> bool | None:
    """Returns the majority's verdict. None for a tie."""
    return None if 2 * sum(votes) == len(votes) else 2 * sum(votes) > len(votes)


def with_people(outputs: Sequence[Compared]) -> ScorerAgreement:
    """Measures a scorer against people's settled verdicts, with Cohen's kappa."""
    if not outputs:
        return ScorerAgreement()
    scorer, people = fmean(each.scorer for each in outputs), fmean(each.people for each in outputs)
    matches = [(each.cluster, float(each.scorer == each.people)) for each in outputs]
    return ScorerAgreement(
        **vars(_agreement(matches, chance=scorer * people + (1 - scorer) * (1 - people))),
        false_passes=sum(each.scorer > each.people for each in outputs),
        false_failures=sum(each.scorer < each.people for each in outputs),
        passed_by_people=sum(each.people for each in outputs),
    )


def among_people(outputs: Iterable[tuple[Hashable, Sequence[bool]]]) -> Agreement:
    """Measures how often two raters of one output agree, with Fleiss's kappa. Each output is a cluster and votes."""
    shared = [(cluster, votes) for cluster, votes in outputs if len(votes) > 1]
    if not shared:
        return Agreement()
    passing = fmean(fmean(votes) for _, votes in shared)
    matches = [(cluster, _share_of_pairs_agreeing(votes)) for cluster, votes in shared]
    return _agreement(matches, chance=passing**2 + (1 - passing) ** 2)


def agreement_caution(judge: str, figures: ScorerAgreement, *, is_simulated: bool) -> Concern:
    """Tells a reviewer how far to trust the scores that a judge gave."""
    if not figures.n:
        text = f"{judge} gave these scores, and nobody has checked how well it agrees with people."
        return warning("judge_unchecked", text)
    text = (
        f"{judge} gave these scores. It agrees with people on {figures.agreement:.0%} of "
        f"{counted(figures.n, 'randomly drawn output')} (95% interval {figures.low:.0%} to {figures.high:.0%}"
        f"{'; simulated' if is_simulated else ''}). It passed {figures.false_passes:,} of the "
        f"{figures.failed_by_people:,} that they failed, and failed {figures.false_failures:,} of the "
        f"{figures.passed_by_people:,} that they passed."
    )
    return warning("judge_agreement", text)


def _share_of_pairs_agreeing(votes: Sequence[bool]) -> float:
    raters, passes = len(votes), sum(votes)
    return 1 - 2 * passes * (raters - passes) / (raters * (raters - 1))


def _agreement(matches: Sequence[tuple[Hashable, float]], *, chance: float) -> Agreement:
    clusters = defaultdict(list)
    for cluster, match in matches:
        clusters[cluster].append(match)
    rate = estimate(Metric.PASS_RATE, Moments.of((sum(each), len(each)) for each in clusters.values()))
    assert rate is not None
    kappa = (rate.value - chance) / (1 - chance) if chance < 1 else None
    return Agreement(len(matches), rate.value, rate.low, rate.high, kappa)
