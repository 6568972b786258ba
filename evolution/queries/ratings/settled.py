"""Each rated output, with its raters' verdicts settled into one."""

from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import QuerySet
from django.db.models.functions import Coalesce

from evolution.core.problems import Example, input_key
from evolution.core.ratings.agreement import settled
from evolution.models import Rating, Scenario
from evolution.queries.ratings.outputs import WITH_OUTPUT


class OutputId(NamedTuple):
    """The id of a trace or of an evaluation. The other is None."""

    trace: int | None = None
    evaluation: int | None = None


@dataclass
class RatedOutput:
    input_key: int | None
    cluster: OutputId
    """Its session or its problem, in place of its own id."""
    votes: list[bool] = field(default_factory=list)
    is_simulated: bool = False
    """No person has rated it. Once one has, simulated votes no longer count."""

    @property
    def passed(self) -> bool | None:
        return settled(self.votes)


@dataclass(frozen=True)
class RatedAnswers:
    """What raters have said of the answers that a problem could be given."""

    corrections: dict[int, str]
    """The latest corrected answer to each trace."""
    failed: set[tuple[int | None, int]]
    """The keys of an input and of an output that someone failed, in any trace or evaluation."""

    @classmethod
    def of(cls, scenario: Scenario) -> "RatedAnswers":
        corrected = scenario.ratings.filter(trace__isnull=False).exclude(expected="").order_by("rated_at")
        output = Coalesce("trace__output", "evaluation__output")
        failed = scenario.ratings.filter(passed=False).values_list("input_key", output).iterator()
        return cls(
            dict(corrected.values_list("trace__pk", "expected")), {(key, input_key(text)) for key, text in failed}
        )

    def is_failed(self, example: Example, answer: str) -> bool:
        return (example.key, input_key(answer)) in self.failed


def rated_outputs(scenario: Scenario) -> dict[OutputId, RatedOutput]:
    """Settles every rating, as it stands now."""
    return _grouped(scenario, is_sample=False)


def random_sample(scenario: Scenario) -> dict[OutputId, RatedOutput]:
    """Settles the ratings of outputs that were drawn at random, as each was before its rater saw the scorer's."""
    return _grouped(scenario, is_sample=True)


def by_output(ratings: QuerySet[Rating]) -> dict[OutputId, list[Rating]]:
    """Groups ratings, and loads their outputs."""
    grouped: dict[OutputId, list[Rating]] = {}
    for rating in ratings.select_related(*WITH_OUTPUT):
        grouped.setdefault(OutputId(rating.trace_id, rating.evaluation_id), []).append(rating)
    return grouped


def _grouped(scenario: Scenario, *, is_sample: bool) -> dict[OutputId, RatedOutput]:
    ratings = scenario.ratings.filter(is_random=True) if is_sample else scenario.ratings.all()
    links = ("trace", "evaluation", "trace__session", "evaluation__problem")
    outputs: dict[OutputId, RatedOutput] = {}
    for row in ratings.values_list(*links, "input_key", "passed", "blind_passed", "is_simulated", named=True):
        output = outputs.setdefault(OutputId(*row[:2]), RatedOutput(row.input_key, OutputId(*row[2:4])))
        if output.is_simulated and not row.is_simulated:
            output.votes.clear()
        if output.is_simulated or not (output.votes and row.is_simulated):
            output.votes.append(row.blind_passed if is_sample and row.blind_passed is not None else row.passed)
            output.is_simulated = row.is_simulated
    return outputs
