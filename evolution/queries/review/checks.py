"""What a check found."""

from functools import cached_property
from operator import attrgetter

from evolution.core.problems import Split
from evolution.core.review.checks import CheckOutcome, Ruling, Scores, rule_on
from evolution.core.text import counted
from evolution.models import Check, Run
from evolution.queries.review.cautions import MustPass
from evolution.queries.review.evidence import Comparison, Pair, ShownPair, pairs_of, with_texts
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.remote import process_owners

MOST_SHOWN = 5


class CheckResult:
    """A check's figures and verdict. Once its run has ended they never change."""

    def __init__(self, check: Check) -> None:
        self.check, self.run = check, check.run
        self.status = self.run.status if self.run else Run.Status.SUCCEEDED

    @cached_property
    def comparison(self) -> Comparison | None:
        if self.run is None or self.status != Run.Status.SUCCEEDED:
            return None
        split = Split(self.check.split)
        return Comparison(split, self._pairs(self.check.compared), sample_of=self.run.sample_of(split))

    @cached_property
    def must_pass(self) -> MustPass:
        pairs = (pair for pair in self._must_pass_pairs if not pair.after.has_own_error)
        scores = {pair.problem: pair.after.score for pair in pairs if pair.after.score is not None}
        return MustPass.of(self.check.must_pass, scores, (self.run or self.check.scenario).settings.pass_threshold)

    @cached_property
    def ruling(self) -> Ruling:
        if self.run is None:
            return Ruling(
                CheckOutcome.PASS, "This is the same as the live variant, so nothing was scored.", is_sure=True
            )
        if (comparison := self.comparison) is None:
            stopped = f"It was not scored: {self.run} is {self.status}."
            return Ruling(None, "It is still being scored." if self.run.is_active else stopped)
        scores = Scores(
            comparison.result.change if comparison.result else None,
            own_errors=comparison.failures,
            left_out=comparison.errors + comparison.pending,
            must_pass_failed=len(self.must_pass.failed),
            must_pass_unscored=len(self.must_pass.unscored),
        )
        return rule_on(scores, max_drop=self.check.max_drop, strict=self.check.strict)

    @cached_property
    def is_outdated(self) -> bool:
        return live_variant(self.check.scenario) != self.check.live

    @property
    def notes(self) -> list[str]:
        """Says what qualifies the verdict."""
        notes = [f"{self.check.live}, which it is compared with, is no longer live."] if self.is_outdated else []
        if self.run is None or (comparison := self.comparison) is None:
            return notes
        threshold, failed = self.run.settings.pass_threshold, self.must_pass.failed
        live_scores = [pair.before.score for pair in self._must_pass_pairs if pair.problem in failed]
        if shared := sum(score is not None and score < threshold for score in live_scores):
            notes.append(f"The live variant also fails {shared:,} of those must-pass problems.")
        if comparison.failures:
            notes.append(f"An error counts as the lowest score on {counted(comparison.failures, 'problem')}.")
        if comparison.errors:
            notes.append(f"Left out: {counted(comparison.errors, 'problem')} on which the live variant had an error.")
        if self.run.settings.is_simulated:
            notes.append("The model is simulated.")
        if owners := process_owners(self.run, self.check.live, self.check.variant):
            notes.append(f"The agent ran in a remote process of {' and '.join(owners)}.")
        return [*notes, *self.run.warnings]

    @property
    def worst(self) -> list[ShownPair]:
        """Lists the problems to look at first: must-pass ones, then errors, then the largest drops."""
        if self.comparison is None:
            return []
        unmet = {*self.must_pass.failed, *self.must_pass.unscored}
        pairs = [pair for pair in self._must_pass_pairs if pair.problem in unmet]
        pairs += [pair for pair in self.comparison.pairs if pair.after.has_own_error]
        pairs += sorted(self.comparison.going("worse"), key=attrgetter("change")) + self.comparison.going("error")
        first = list({pair.problem: pair for pair in pairs}.values())[:MOST_SHOWN]
        # One may have been moved to the test split since.
        return [each for each in with_texts(first) if not each.problem.in_test]

    @cached_property
    def _must_pass_pairs(self) -> list[Pair]:
        return self._pairs(self.check.must_pass)

    def _pairs(self, problems: list[int]) -> list[Pair]:
        return pairs_of(self.run, self.check.live, self.check.variant, problems) if self.run and problems else []
