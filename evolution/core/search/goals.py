"""What an auto search seeks. A goal says what to try next, whom a candidate must match, and what may be proposed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from evolution.core.content import Content
from evolution.core.review.trades import Saving
from evolution.core.search.race import AHEAD, CLEAR, LIKELY, Tally
from evolution.core.search.state import Candidate, Move, SearchState
from evolution.core.settings.parameters import MODEL

# As shares of the scores' range: the loss that is harm, and the gain that pays for a request of twice the length.
HARM, PRICE_OF_DOUBLING = 0.02, 0.01
MOST_DIAGNOSES_IN_VAIN = 3


@dataclass(frozen=True)
class BetterScore:
    """Improves one variant, the incumbent. A candidate that beats it takes its place."""

    state: SearchState

    def candidates(self) -> Iterator[Candidate]:
        """Lists what to try, the most promising first. Reflection's edits take turns with the other candidates."""
        state = self.state
        if state.attempts and state.attempts[-1].outcome == "perfect":
            return
        others = [*state.with_examples(state.incumbent), *self._settings_to_try()]
        if state.attempts and state.attempts[-1] in state.of(Move.REFLECT, Move.FIX):
            yield from others
        yield from state.fixes
        if self._has_hope(Move.REFLECT):
            yield Candidate(Move.REFLECT, state.incumbent, state.incumbent)
        yield from others

    @property
    def result(self) -> Content:
        return self.state.incumbent

    def rival(self, parent: Content) -> Content:
        return parent

    def bar(self, parent: Content, child: Content, *, scale: float) -> float:
        """Returns the mean gain that a candidate needs. One that makes every request longer must earn its tokens."""
        return PRICE_OF_DOUBLING * scale * max(math.log2(self.state.tokens_of(child) / self.state.tokens_of(parent)), 0)

    def admits(self, child: Content) -> bool:
        return True

    def keeps(self, tally: Tally, bar: float, *, mends_its_cases: bool) -> bool:
        """A fix for a rare failure may meet no case of it in a race, so it need only break nothing, or be ahead."""
        is_harmless = not tally.worse or tally.lead > 0
        return (tally.z() >= AHEAD and tally.gain >= bar) or (mends_its_cases and is_harmless)

    def objection(self, overall: Tally, holdout: Tally, saving: Saving | None, *, scale: float) -> str:
        """Says why the result is not to be proposed, by its comparison with the live variant."""
        if holdout.z() <= -CLEAR:
            return f"did worse than the live variant on problems that had not chosen it: {holdout}"
        return "" if overall.clears(-HARM * scale, LIKELY) else f"could not be shown to do no harm: {overall}"

    def _settings_to_try(self) -> Iterator[Candidate]:
        yield from self.state.on_other_models(self.state.incumbent)
        yield from self.state.with_other_parameters(self.state.incumbent)

    def _has_hope(self, move: Move) -> bool:
        """Whether another diagnosis is worth asking for: the last had something new, and a recent one paid off."""
        diagnoses, attempts = self.state.of(move), self.state.of(move, Move.FIX)
        last_kept = max((place for place, attempt in enumerate(attempts, 1) if attempt.is_kept), default=0)
        in_vain = sum(attempt.candidate.move == move for attempt in attempts[last_kept:])
        return in_vain < MOST_DIAGNOSES_IN_VAIN and not (diagnoses and diagnoses[-1].outcome == "unchanged")


class OtherModel(BetterScore):
    """Gets the most out of a model that the agent must move to. The result is proposed even if it loses score."""

    def objection(self, overall: Tally, holdout: Tally, saving: Saving | None, *, scale: float) -> str:
        return ""

    def _settings_to_try(self) -> Iterator[Candidate]:
        others = self.state.with_other_parameters(self.state.incumbent)
        return (each for each in others if _model(each.content) == _model(each.parent))


@dataclass(frozen=True)
class LowerCost(BetterScore):
    """Keeps each candidate that is cheaper than the last, and within a margin of the live variant's score."""

    allowed_score_loss: float

    def candidates(self) -> Iterator[Candidate]:
        """Tries the cheaper models as they are, then helps those that fell short, and then shortens the request."""
        state, base = self.state, self._base
        yield Candidate(Move.PARAMETER, state.live, state.first, "the variant that it began at")
        yield from sorted(state.on_other_models(base), key=lambda each: state.cost_of(each.content))
        for miss in self._nearest_misses():
            if not any(_model(each.candidate.parent) == _model(miss) for each in state.of(Move.REFLECT)):
                yield Candidate(Move.REFLECT, miss, miss)
            yield from state.with_examples(miss)
        yield from state.with_fewer_examples(base)
        yield from (each for each in state.fixes if each.parent == base)
        if self._has_hope(Move.SHORTEN):
            yield Candidate(Move.SHORTEN, base, base)

    @property
    def result(self) -> Content:
        return [self.state.live, *self.state.kept][-1]

    def rival(self, parent: Content) -> Content:
        return self.state.live

    def bar(self, parent: Content, child: Content, *, scale: float) -> float:
        return -self.allowed_score_loss

    def admits(self, child: Content) -> bool:
        return self.state.cost_of(child) < self.state.cost_of(self.result)

    def keeps(self, tally: Tally, bar: float, *, mends_its_cases: bool) -> bool:
        return tally.clears(bar, AHEAD)

    def objection(self, overall: Tally, holdout: Tally, saving: Saving | None, *, scale: float) -> str:
        bar = -self.allowed_score_loss
        if saving and saving.after >= saving.before:
            return "cost no less than the live variant"
        is_within = holdout.z(bar) > -CLEAR and overall.clears(bar, LIKELY)
        return "" if is_within else f"could not be shown to keep within the margin: {overall}"

    @property
    def _base(self) -> Content:
        """The variant to make cheaper. A model that the search was told to begin on has first to be kept."""
        state = self.state
        return state.incumbent if state.kept or _model(state.first) == _model(state.live) else state.live

    def _nearest_misses(self) -> list[Content]:
        """Lists the best variant so far on each model that would still save money, the nearest to the margin first."""
        raced = [(each.tally.gain, each.candidate.content) for each in self.state.attempts if each.tally]
        best: dict[object, Content] = {}
        for _, content in sorted(raced, key=lambda pair: -pair[0]):
            if _model(content) != _model(self._base) and self.admits(content):
                best.setdefault(_model(content), content)
        return list(best.values())


def goal_of(state: SearchState, allowed_score_loss: float | None) -> BetterScore:
    if allowed_score_loss is not None:
        return LowerCost(state, allowed_score_loss)
    return BetterScore(state) if _model(state.first) == _model(state.live) else OtherModel(state)


def _model(content: Content) -> object:
    return content.parameters.get(MODEL)
