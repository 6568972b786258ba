"""One iteration of real traffic, as an agent reports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from evolution.core.errors import Invalid
from evolution.core.text import as_text, digest, storable_json
from evolution.core.traffic.context import CONTEXT_FIELDS, Error, Tags, Transcript, Variables

PRODUCTION = "production"
BASELINE = "baseline"
# No variant's id holds a bracket.
UNTAGGED = "(untagged)"
MIXED = "(mixed)"
TEXT_FIELDS = ("input", "output", "expected", "feedback")
ENDED_IN_ERROR = "It ended in an error."
NOT_IN_DIGEST = {"turn", "iteration", "error", *CONTEXT_FIELDS}

Key = Annotated[str, Field(min_length=1, max_length=200)]
Label = Annotated[str, Field(max_length=200)]
Text = Annotated[str, BeforeValidator(as_text)]
Whole = Annotated[int, Field(ge=0, lt=2**31)]
TurnNumber = Annotated[int, Field(ge=0, le=10**9)]
Amount = Annotated[float, Field(ge=0, le=1e15)]
Score = Annotated[float, Field(ge=-1e15, le=1e15)]

# Dates outside these years are placeholders, and near the calendar's ends they overflow.
YEARS = range(1900, 3000)
# Clocks differ by a little. A trace that is dated further ahead takes the time at which it arrived.
CLOCK_SKEW = timedelta(minutes=5)


def _checked_moment(at: datetime) -> datetime:
    if at.year not in YEARS:
        raise ValueError(f"The year {at.year} cannot be right. Leave the time out if it is not known.")
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def _known(given: Any) -> Any:
    return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


Moment = Annotated[datetime, AfterValidator(_checked_moment)]


class Reported(BaseModel):
    """A null is a value that was not reported. Other fields are ignored, since logs hold much else."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {
                name: value if name in CONTEXT_FIELDS else storable_json(value)
                for name, value in given.items()
                if value is not None
            }
        return given


class TraceReport(Reported):
    session: Key
    turn: TurnNumber | None = None
    iteration: Whole | None = None
    final: bool = False
    trace_id: Label = ""
    variant: Label = ""
    deployment: Whole | None = None
    environment: Key = PRODUCTION
    segment: Label = ""
    model: Label = ""
    at: Moment | None = None
    passed: bool | None = None
    score: Score | None = None
    latency_ms: Amount | None = None
    phases: Annotated[dict[str, Amount], BeforeValidator(_known)] = {}
    tokens: Whole | None = None
    cost: Amount | None = None
    issues: Whole | list[Text] | dict[str, list[Text]] | None = None
    """A count, a list of texts, or such a list for each kind of issue."""
    input: Text = ""
    output: Text = ""
    expected: Text = ""
    feedback: Text = ""
    variables: Variables | None = None
    transcript: Transcript | None = None
    user: Text | None = None
    tags: Tags | None = None
    error: Error | None = None
    """True, or a message, if it ended in an error."""

    @cached_property
    def digest(self) -> str:
        at = self.at.timestamp() if self.at else None
        # The transcript stands for a text that is left out.
        ignored = NOT_IN_DIGEST if self.input and self.output else NOT_IN_DIGEST - {"transcript"}
        return digest(self.model_dump(exclude_defaults=True, exclude=ignored) | {"at": at})

    @property
    def is_numbered(self) -> bool:
        return self.turn is not None or self.iteration is not None

    @property
    def feedback_with_error(self) -> str:
        """Its feedback, after its error's message. With neither, it still says that there was an error."""
        if isinstance(self.error, str):
            return f"{ENDED_IN_ERROR} {self.error}\n{self.feedback}".strip()
        return self.feedback or (ENDED_IN_ERROR if self.error else "")

    @property
    def issues_by_kind(self) -> dict[str, list[str]]:
        if isinstance(self.issues, list):
            return {"": self.issues}
        return self.issues if isinstance(self.issues, dict) else {}

    @property
    def issue_count(self) -> int | None:
        if self.issues is None or isinstance(self.issues, int):
            return self.issues
        return sum(map(len, self.issues_by_kind.values()))

    @property
    def latency(self) -> float | None:
        return sum(self.phases.values()) if self.latency_ms is None and self.phases else self.latency_ms


class ScoreReport(Reported):
    """An outcome that became known after its trace was stored."""

    session: Key | None = None
    turn: TurnNumber | None = None
    iteration: Whole | None = None
    trace_id: Key | None = None
    passed: bool | None = None
    score: Score | None = None
    feedback: Text = ""

    @model_validator(mode="after")
    def _names_a_trace_and_an_outcome(self) -> Self:
        if self.session is None and self.trace_id is None:
            raise ValueError("Give a session or a trace_id.")
        if self.passed is None and self.score is None:
            raise ValueError("Give passed or score.")
        return self


def outcome(*, passed: bool | None, score: float | None, threshold: float, has_error: bool = False) -> bool | None:
    """None for an unscored trace. An error is a failure where no outcome was reported."""
    if passed is not None:
        return passed
    if score is not None:
        return score >= threshold
    return False if has_error else None


@contextmanager
def refusing_bad_reports() -> Iterator[None]:
    """Raises Invalid for a report that cannot be read, in words that quote none of it."""
    try:
        yield
    except ValidationError as error:
        raise Invalid(first_error(error)) from None
    except RecursionError:
        raise Invalid("It is nested too deeply.") from None


def first_error(error: ValidationError) -> str:
    """Names the field and the cause, and never quotes the value, which may hold a customer's words."""
    fault = error.errors()[0]
    match fault["type"], fault["loc"]:
        case "model_type", _:
            return "It should be an object with named fields."
        case "missing", (field, *_):
            return f"It has no {field}."
        case _, ("issues", *_):
            return "issues: It should be a list of texts, or a count."
        case _, (field, *_):
            return f"{field}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."
    return fault["msg"].removeprefix("Value error, ")
