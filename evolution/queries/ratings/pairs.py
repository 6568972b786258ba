"""A proposal's blind review: the pairs that can be drawn, those that count, and what they say."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile
from statistics import fmean
from typing import Any

from django.db.models import prefetch_related_objects

from evolution.core.ratings.pairs import PeoplesChange, Preference, peoples_change
from evolution.core.text import digest
from evolution.models import BlindPair, Evaluation, PairRating, Problem, Proposal
from evolution.queries.review.evidence import Comparison, evidence_for

# For this long, a pair that one person has been shown is kept from others.
HOLD = timedelta(minutes=15)


@dataclass(frozen=True)
class Candidate:
    """A problem on which the two variants' outputs differ, with the ids of their evaluations."""

    problem: int
    before: int
    after: int
    scorer: float
    """The scorer's difference."""
    pair: BlindPair | None
    """Set once it is drawn."""
    ratings: list[PairRating]


@dataclass(frozen=True)
class Sample:
    """The pairs that count, by problem. One that was skipped has no ratings."""

    ratings: dict[int, list[PairRating]]
    result: PeoplesChange | None

    @cached_property
    def differences(self) -> list[float]:
        return [_difference(ratings) for ratings in self.ratings.values() if ratings]

    @property
    def pairs(self) -> int:
        return len(self.differences)

    @property
    def skipped(self) -> int:
        return len(self.ratings) - self.pairs

    @property
    def better(self) -> int:
        return sum(each > 0 for each in self.differences)

    @property
    def worse(self) -> int:
        return sum(each < 0 for each in self.differences)

    @property
    def raters(self) -> dict[str, int]:
        return dict(sorted(Counter(rating.rater for rating in self._given()).items()))

    @property
    def changed(self) -> int:
        return sum(rating.is_changed for rating in self._given())

    @property
    def simulated(self) -> int:
        return sum(rating.is_simulated for rating in self._given())

    @property
    def is_loss(self) -> bool:
        return self.result is not None and self.result.verdict == Preference.WORSE

    def _given(self) -> Iterator[PairRating]:
        return (rating for ratings in self.ratings.values() for rating in ratings)


class BlindReview:
    """Reads a proposal's blind review. Outputs are read only once a pair is drawn or asked for."""

    def __init__(self, proposal: Proposal, evidence: list[Comparison] | None = None) -> None:
        self.proposal = proposal
        # Only the most trustworthy split: people cannot correct for a search having seen the problems.
        self.comparison = next(iter(evidence_for(proposal) if evidence is None else evidence), None)

    @property
    def obstacle(self) -> str:
        """Says why there are no outputs to rate, if there are none."""
        run = self.proposal.evidence_run
        if run and not run.is_finished:
            return "Its pairs can be rated once its scoring has ended."
        if self.proposal.is_imported:
            return "Its scores are imported. Score it here, to have outputs to rate."
        if self.comparison is None or self.comparison.result is None:
            return "It has not been scored on any problem, so there are no outputs to rate."
        return ""

    @cached_property
    def drawn(self) -> list[BlindPair]:
        # Unlike prefetch_related, this keeps what the inbox has fetched for all its rows.
        prefetch_related_objects(pairs := list(self.proposal.pairs.all()), "ratings")
        return pairs

    @cached_property
    def ratings(self) -> list[PairRating]:
        """Lists every showing of a pair, answered or not, oldest first."""
        return sorted((rating for pair in self.drawn for rating in pair.ratings.all()), key=lambda each: each.pk)

    @property
    def problems(self) -> int:
        """Counts the problems that the change is a mean over."""
        return self._population[0]

    @property
    def candidates(self) -> list[Candidate]:
        """Lists the differing pairs, in the random order that they are drawn in."""
        return self._population[1]

    @cached_property
    def sample(self) -> Sample:
        """The pairs behind the figures: those before the first that was never drawn.

        Scoring again can add problems, and until those have had their chance the later pairs are no fair sample.
        """
        drawn = takewhile(lambda each: each.pair, self.candidates) if self.drawn else ()
        return self._sample(list(drawn), lambda rating: True)

    @cached_property
    def independent(self) -> Sample:
        """Every current pair as rated by people who did not write the change. Blockers read it."""
        barred = [] if self.proposal.scenario.settings.review.self_approval else self.proposal.authors
        drawn = self.candidates if self.drawn else []
        return self._sample(drawn, lambda rating: rating.rater not in barred and not rating.is_simulated)

    @property
    def not_counted(self) -> int:
        """Counts the rated pairs that scoring again, or an erasure, has put out of the sample."""
        return len({rating.pair_id for rating in self.ratings if rating.is_rated}) - self.sample.pairs

    @property
    def left(self) -> int:
        return len(self.candidates) - self.sample.pairs

    @property
    def required(self) -> int:
        """Counts the rated pairs that the policy asks for. It cannot ask for more than differ."""
        asked = self.proposal.scenario.settings.review.rated_pairs
        return min(asked, len(self.candidates)) if asked and not self.obstacle else asked

    @property
    def opposes_scorer(self) -> bool:
        """Says whether people's change and the scorer's have opposite signs, however unsure either is."""
        people, scorer = self.sample.result, self.comparison and self.comparison.result
        return bool(people and scorer and round(people.change.value * scorer.change.value, 15) < 0)

    @property
    def disagrees(self) -> bool:
        """Says whether people have settled on the side that the scorer puts behind."""
        return (
            self.opposes_scorer
            and self.sample.result is not None
            and self.sample.result.verdict != Preference.UNSETTLED
        )

    @property
    def audited(self) -> dict[str, Any]:
        """What an approval's audit event keeps of the ratings. It is empty if there are none."""
        sample = self.sample
        counts = {"pairs": sample.pairs, "skipped": sample.skipped, "simulated": sample.simulated}
        return {"rated": asdict(sample.result) | counts | {"raters": sample.raters}} if sample.result else {}

    def next_for(self, rater: str, *, now: datetime) -> list[Candidate]:
        """Lists the pairs that a person has yet to answer, in the order to show them."""

        def turn(candidate: Candidate) -> tuple[int, int]:
            if own := next((each for each in candidate.ratings if each.rater == rater), None):
                return 0, own.pk
            # A second opinion adds less than a new pair, so those come last.
            if any(each.is_rated for each in candidate.ratings):
                return 3, 0
            return 2 if any(not each.answered_at and now - each.shown_at < HOLD for each in candidate.ratings) else 1, 0

        answered = {each.pair.problem_id for each in self.answers_of(rater)}
        return sorted((each for each in self.candidates if each.problem not in answered), key=turn)

    def answers_of(self, rater: str) -> list[PairRating]:
        """Lists a person's ratings and skips of the current pairs, in the order that they were shown."""
        own = (each for candidate in self.candidates for each in candidate.ratings if each.rater == rater)
        return sorted((each for each in own if each.answered_at), key=lambda each: each.pk)

    def skipped_by(self, rater: str) -> list[BlindPair]:
        """Lists the pairs that a person skipped, and that nobody has rated since."""
        unrated = (each for each in self.candidates if not any(rating.is_rated for rating in each.ratings))
        return [each.pair for pair in unrated for each in pair.ratings if each.rater == rater and each.is_skipped]

    def _sample(self, drawn: list[Candidate], counts: Callable[[PairRating], bool]) -> Sample:
        """Leaves out a pair that only waits for its rater, and keeps as skipped one that they went past."""
        furthest = {rating.rater: rating.pk for rating in self.ratings if rating.answered_at}
        ratings = {}
        for candidate in drawn:
            if reached := [
                each for each in candidate.ratings if counts(each) and each.pk <= furthest.get(each.rater, 0)
            ]:
                ratings[candidate.problem] = [each for each in reached if each.is_rated]
        if not any(ratings.values()):
            return Sample(ratings, None)
        scorer = [each.scorer for each in sorted(self.candidates, key=lambda each: each.problem not in ratings)]
        people = [_difference(given) if given else math.nan for given in ratings.values()]
        return Sample(ratings, peoples_change(problems=self.problems, scorer=scorer, people=people))

    @cached_property
    def _population(self) -> tuple[int, list[Candidate]]:
        if self.obstacle or self.comparison is None:
            return 0, []
        erased = set(Problem.objects.filter(scenario=self.proposal.scenario_id).erased().values_list("pk", flat=True))
        scored = [(each, each.scores) for each in self.comparison.pairs if each.scores and each.problem not in erased]
        ids = [pk for each, _ in scored for pk in (*each.before.ids, *each.after.ids)]
        ids += [pk for pair in self.drawn for pk in (pair.before_id, pair.after_id)]
        rows = Evaluation.objects.filter(pk__in=ids).values_list("pk", "sample", "output")
        found = {pk: (sample, hash(output.strip())) for pk, sample, output in rows.iterator()}
        # A rating is of two texts, so it holds when scoring again gives the same ones.
        drawn = {(pair.problem_id, found[pair.before_id][1], found[pair.after_id][1]): pair for pair in self.drawn}
        candidates = []
        for each, (old, new) in scored:
            before, after = (min(side.ids, key=found.__getitem__) for side in (each.before, each.after))
            if found[before][1] != found[after][1]:
                pair = drawn.get((each.problem, found[before][1], found[after][1]))
                ratings = list(pair.ratings.all()) if pair else []
                candidates.append(Candidate(each.problem, before, after, new - old, pair, ratings))
        # A hash keeps each problem's place when others are added or retired.
        return len(scored), sorted(candidates, key=lambda each: digest([self.proposal.pk, each.problem]))


def _difference(ratings: list[PairRating]) -> float:
    return fmean(rating.difference for rating in ratings)
