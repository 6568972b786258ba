"""How far each of a scenario's scorers agrees with people, and the outputs on which it does not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from evolution.core.errors import Refusal
from evolution.core.inputs import fields_of
from evolution.core.ratings.agreement import Agreement, Compared, ScorerAgreement, among_people, with_people
from evolution.core.ratings.judges import (
    TRAFFIC_JUDGE,
    Judge,
    judge_named,
    pass_mark,
    scorer_standard,
    traffic_standard,
)
from evolution.core.scorers import Scoring
from evolution.models import Evaluation, Judgement, Problem, Proposal, Rating, Scenario, Setup, Trace
from evolution.models.ratings import Output
from evolution.queries.ratings.judges import outputs_fitted_to, problems_judging, scenario_of_judge, tested_verdicts
from evolution.queries.ratings.outputs import sealed_behind
from evolution.queries.ratings.settled import OutputId, RatedOutput, by_output, random_sample
from evolution.queries.ratings.verdicts import REPORTED
from evolution.queries.search.plans import current_setup


class Omission(StrEnum):
    """Why a randomly drawn output that a scorer has scored is left out of its figures."""

    TIED = "tied"
    OUTDATED = "outdated"
    FITTED = "fitted"


OMISSION_WORDS = {
    Omission.TIED: "on which the raters tied",
    Omission.OUTDATED: "scored only under an earlier rubric, model or version",
    Omission.FITTED: "whose input the rubric was evolved on",
}


class Given(NamedTuple):
    """A scorer's verdict, and the evaluation or judgement that holds its reason."""

    passed: bool
    score: float | None
    evaluation: int | None = None
    judgement: int | None = None


Verdicts = dict[OutputId, Given | None]
"""None stands for a verdict that is outdated."""


@dataclass(frozen=True)
class ScorerRow:
    name: str
    counts: str
    """Whose verdicts these are, in words."""
    figures: ScorerAgreement
    disagreements: dict[OutputId, Given]
    left_out: dict[Omission, int]
    is_simulated: bool
    judge: Judge | None
    own_scenario: Scenario | None

    @property
    def waiting(self) -> Proposal | None:
        """The latest open proposal of another rubric."""
        own = self.own_scenario
        return own.proposals.filter(status=Proposal.Status.OPEN).first() if own else None

    @property
    def source(self) -> str:
        """What to rate, to check it."""
        return "traffic" if self.name in (TRAFFIC_JUDGE, REPORTED) else "evaluations"

    @property
    def omissions(self) -> list[tuple[int, str]]:
        return [(number, OMISSION_WORDS[cause]) for cause, number in self.left_out.items()]


class Agreements:
    """A scenario's random ratings beside each scorer's verdicts. Each part is read once, when it is first needed."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.settings = scenario, scenario.settings

    @cached_property
    def sample(self) -> dict[OutputId, RatedOutput]:
        return random_sample(self.scenario)

    @cached_property
    def people(self) -> Agreement:
        return among_people((each.cluster, each.votes) for each in self.sample.values() if not each.is_simulated)

    @cached_property
    def scorers(self) -> list[ScorerRow]:
        """Lists every scorer, those with a figure first. Reported outcomes are listed once one has been rated."""
        rows = [self.of_scorer(each) for each in self.settings.evolution.evaluate.scorers]
        if judge := judge_named(self.settings, TRAFFIC_JUDGE):
            rows.append(self._row(judge.name, "The judge's verdicts on traces", self._on_traffic, judge))
        if self._reported:
            rows.append(self._row(REPORTED, "The outcomes that your agent or customers reported", self._reported))
        return sorted(rows, key=lambda row: not row.figures.n)

    @property
    def not_random(self) -> int:
        return self.scenario.ratings.filter(is_random=False).count()

    def of_scorer(self, scoring: Scoring) -> ScorerRow:
        judge = judge_named(self.settings, scoring.title)
        mark, verdicts = pass_mark(self.settings, scoring), self._on_evaluations(scoring)
        if judge and judge.is_on_traffic:
            counts = f"The judge's verdicts on evaluations, which pass at {mark:g}, and on traces"
            return self._row(scoring.title, counts, verdicts | self._on_traffic, judge)
        return self._row(scoring.title, f"Its verdicts on evaluations, which pass at {mark:g}", verdicts, judge)

    def is_current(self, scoring: Scoring, setup: Mapping[str, Any]) -> bool:
        """Says whether this scorer scored under that setup as it does today."""
        today = scorer_standard(self._setup, scoring.title)
        return today is not None and scorer_standard(setup, scoring.title) == today

    def current_setups(self) -> list[int]:
        """Lists the setups under which every scorer scored as it does today."""
        used = Setup.objects.filter(pk__in=self.scenario.runs.values("setup")).values_list("pk", "description")
        scorers = self.settings.evolution.evaluate.scorers
        return [pk for pk, setup in used if all(self.is_current(each, setup) for each in scorers)]

    def _row(self, name: str, counts: str, verdicts: Verdicts, judge: Judge | None = None) -> ScorerRow:
        own = scenario_of_judge(self.scenario, judge) if judge else None
        if judge and own and self.sample:
            tested = {
                key: Given(score >= judge.pass_at, score, pk) for key, (score, pk) in tested_verdicts(own).items()
            }
            verdicts = verdicts | {key: each for key, each in tested.items() if not verdicts.get(key)}
        fitted, left_out = outputs_fitted_to(own, self.sample), Counter[Omission]()
        counted: dict[OutputId, Given] = {}
        for key in filter(verdicts.__contains__, self.sample):
            if self.sample[key].passed is None:
                left_out[Omission.TIED] += 1
            elif key in fitted:
                left_out[Omission.FITTED] += 1
            elif given := verdicts[key]:
                counted[key] = given
            else:
                left_out[Omission.OUTDATED] += 1
        pairs = [(key, given, self.sample[key]) for key, given in counted.items()]
        return ScorerRow(
            name=name,
            counts=counts,
            figures=with_people([Compared(given.passed, bool(it.passed), it.cluster) for _, given, it in pairs]),
            disagreements={key: given for key, given, rated in reversed(pairs) if given.passed != rated.passed},
            left_out=dict(left_out),
            is_simulated=self.settings.is_simulated or any(rated.is_simulated for _, _, rated in pairs),
            judge=judge,
            own_scenario=own,
        )

    def _on_evaluations(self, scoring: Scoring) -> Verdicts:
        setups = {pk: each for pk, each in self._setups.items() if scorer_standard(each, scoring.title)}
        current = {pk for pk, description in setups.items() if self.is_current(scoring, description)}
        mark, verdicts = pass_mark(self.settings, scoring), Verdicts()
        for pk, setup, whole, named in self._evaluations:
            if setup in setups:
                # A lone scorer's score is the whole, and an imported file need not name it.
                score = named.get(scoring.title, whole)
                verdicts[OutputId(evaluation=pk)] = Given(score >= mark, score, pk) if setup in current else None
        return verdicts

    @cached_property
    def _on_traffic(self) -> Verdicts:
        current, verdicts = traffic_standard(self.settings), Verdicts()
        given = Judgement.objects.filter(trace__in=self._drawn("trace")).exclude(passed=None)
        for pk, trace, standard, passed, score in given.values_list("pk", "trace_id", "standard", "passed", "score"):
            if standard == current:
                verdicts[OutputId(trace)] = Given(bool(passed), score, judgement=pk)
            else:
                verdicts.setdefault(OutputId(trace), None)
        return verdicts

    @cached_property
    def _reported(self) -> Verdicts:
        traces = Trace.objects.filter(pk__in=self._drawn("trace")).exclude(passed=None).exclude(Trace.FAILED_BY_ERROR)
        rows = traces.exclude(judgements__is_its_outcome=True).values_list("pk", "passed", "score")
        return {OutputId(pk): Given(bool(passed), score) for pk, passed, score in rows}

    @cached_property
    def _evaluations(self) -> list[tuple[int, int, Any, dict[str, float]]]:
        scored = Evaluation.objects.filter(pk__in=self._drawn("evaluation"), error="")
        return list(scored.values_list("pk", "setup", "score", "scores"))

    @cached_property
    def _setups(self) -> dict[int, dict[str, Any]]:
        used = Setup.objects.filter(pk__in={setup for _, setup, _, _ in self._evaluations})
        return dict(used.values_list("pk", "description"))

    @cached_property
    def _setup(self) -> dict[str, Any]:
        try:
            return current_setup(self.scenario)
        except Refusal:
            return {}

    def _drawn(self, link: str) -> QuerySet[Any, Any]:
        ratings: QuerySet[Any] = self.scenario.ratings.filter(is_random=True)
        return ratings.values(link)


@dataclass(frozen=True)
class Disagreement:
    ratings: list[Rating]
    given: Given
    reason: str
    is_sealed: bool
    """It would give away a test problem, so a page shows its texts only to someone who opens it."""

    @property
    def output(self) -> Output:
        return self.ratings[0].output

    @property
    def input(self) -> str:
        return self.output.input if isinstance(self.output, Trace) else self.output.problem.input

    @property
    def link(self) -> str:
        return (self.output.session if isinstance(self.output, Trace) else self.output).get_absolute_url()


def with_texts(scenario: Scenario, found: Sequence[tuple[OutputId, Given]]) -> list[Disagreement]:
    ratings = by_output(scenario.ratings.filter(_of(found), is_random=True))
    sealed = sealed_behind(scenario, (first for first, *_ in ratings.values()))
    keys, sessions = ({*sealed.values_list(name, flat=True)} for name in ("input_key", "source__session"))
    judgements = Judgement.objects.in_bulk([given.judgement for _, given in found if given.judgement])
    evaluations = Evaluation.objects.defer("transcript").in_bulk([it.evaluation for _, it in found if it.evaluation])

    def reason(key: OutputId, given: Given) -> str:
        if given.judgement:
            return judgements[given.judgement].feedback
        # In the judge's own scenario, its verdict is the output.
        if given.evaluation and given.evaluation != key.evaluation:
            return str((fields_of(evaluations[given.evaluation].output) or {}).get("feedback", ""))
        return ratings[key][0].output.feedback

    def is_sealed(rating: Rating) -> bool:
        return rating.input_key in keys or (rating.trace is not None and rating.trace.session_id in sessions)

    return [
        Disagreement(ratings[key], given, reason(key, given), is_sealed(ratings[key][0]))
        for key, given in found
        if key in ratings
    ]


def judges_test_problems(found: Sequence[tuple[OutputId, Given]]) -> list[Problem]:
    """Lists the test problems of judges' scenarios that were made from these outputs."""
    return list(Problem.objects.filter(in_test=True, pk__in=problems_judging(_of(found))))


def _of(found: Sequence[tuple[OutputId, Given]]) -> Q:
    traces, evaluations = ([key[side] for key, _ in found if key[side]] for side in (0, 1))
    return Q(trace__in=traces) | Q(evaluation__in=evaluations)
