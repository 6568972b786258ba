"""The registry of built-in scorers. Settings, forms and the search all take their choices from it."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, RootModel, model_validator

from evolution.core.errors import suggestion
from evolution.core.patterns import why_invalid
from evolution.core.problems import Example
from evolution.core.scorers import labels, matching, numbers, rubrics, structures, tool_calls
from evolution.core.scorers.base import Scorer, ScorerOptions
from evolution.core.scorers.scales import Scale, scale_of
from evolution.core.settings.base import check_hook_name

REMOTE = "remote"
"""Names the scoring function of a remote runner's process. Like a hook, it may give any number."""

# A form lists them in this order, and offers the first by default.
SCORERS = {
    "label": Scorer(
        "Label: the label that the reply gives is the expected one",
        labels.label,
        options=("labels",),
        check_expected=labels.check_label,
        version=2,
    ),
    "exact": Scorer("Exact: the reply is the expected answer", matching.exact, version=2),
    "contains": Scorer(
        "Contains: the reply holds the expected answer", matching.contains, options=("whole_words",), version=2
    ),
    "number": Scorer(
        "Number: the number that the reply gives is the expected one",
        numbers.number,
        options=("tolerance",),
        check_expected=numbers.check_number,
        expects_numbers=True,
        version=3,
    ),
    "regex": Scorer(
        "Regex: the reply matches the expected pattern",
        matching.regex,
        options=("pattern", "whole_words", "last"),
        check_expected=matching.check_regex,
        is_offered_on_pages=False,
    ),
    "json": Scorer(
        "JSON: the reply's fields are the expected ones",
        structures.json_fields,
        check_expected=structures.check_json,
        version=2,
    ),
    "set": Scorer(
        "Set: the reply lists the expected items, in any order",
        structures.same_set,
        check_expected=structures.check_set,
        allows_blank=True,
    ),
    "tool_call": Scorer(
        "Tool call: the calls have the expected names and arguments",
        tool_calls.tool_call,
        check_expected=tool_calls.check_tool_call,
        allows_blank=True,
        version=2,
    ),
    "judge": Scorer(
        "Judge: the reflection model grades the reply by a rubric", None, options=("rubric", "sees"), version=2
    ),
    "agreement": Scorer(
        "Agreement: a judge passes or fails the reply as people did",
        rubrics.agreement,
        options=("pass_at",),
        check_expected=rubrics.check_verdict,
        is_offered_on_pages=False,
    ),
}


class Scoring(ScorerOptions):
    """One scorer of a scenario's `evolution.evaluate`: a built-in one or a hook, with its options."""

    model_config = ConfigDict(serialize_by_alias=True)

    name: str = "exact"
    """A built-in scorer, `remote`, or your own `module:function`."""
    alias: Annotated[str, Field(alias="as", max_length=100)] = ""
    """The name of its score. By default the scorer's name."""
    weight: Annotated[float, Field(ge=0, le=10**6)] = 1
    """Its weight in the mean score. With 0, it is only reported."""
    min: float | None = None
    """A proposal whose mean is under this has a blocker."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _known_scorer_with_its_own_options(self) -> Self:
        if ":" in self.name:
            check_hook_name(self.name)
        elif self.name not in (*SCORERS, REMOTE):
            raise ValueError(f"There is no scorer {self.name!r}. {suggestion(self.name, SCORERS)}")
        for option in ScorerOptions.model_fields:
            if getattr(self, option) and not self.takes(option):
                owners = " or ".join(name for name, scorer in SCORERS.items() if option in scorer.options)
                raise ValueError(f"{option} belongs to the {owners} scorer, not to {self.name}.")
        if error := why_invalid(self.pattern):
            raise ValueError(f"The pattern is not a regular expression: {error}.")
        if self.min is not None and not self.is_hook and not 0 <= self.min <= 1:
            raise ValueError(f"The {self.name} scorer gives 0 to 1, so its min must be in that range.")
        return self

    @property
    def scorers(self) -> list["Scoring"]:
        return [self]

    @property
    def title(self) -> str:
        """The name under which its score is kept."""
        return self.alias or self.name

    @property
    def identity(self) -> dict[str, Any]:
        """What determines its scores. A `min` only judges them."""
        version = {"version": self.scorer.version} if self.scorer and self.scorer.version > 1 else {}
        scale = {"scale": list(own)} if (own := scale_of(self.rubric)) != Scale() else {}
        return {"name": self.name, **self.model_dump(exclude_defaults=True, exclude={"min"}), **version, **scale}

    @property
    def scorer(self) -> Scorer | None:
        """None for a hook."""
        return SCORERS.get(self.name)

    @property
    def is_hook(self) -> bool:
        return self.scorer is None

    @property
    def uses_judge(self) -> bool:
        return self.scorer is not None and self.scorer.grade is None

    @property
    def expects_numbers(self) -> bool:
        return self.scorer is not None and self.scorer.expects_numbers

    @property
    def needs_no_answer(self) -> bool:
        return self.is_hook or self.uses_judge or bool(self.pattern)

    @property
    def lacks_labels(self) -> bool:
        return self.takes("labels") and not self.labels

    def with_labels(self, answers: Iterable[str]) -> Self:
        """Takes its labels from these expected answers, if it needs labels and names none."""
        if not self.lacks_labels:
            return self
        found = {each for answer in answers for each in labels.labels_in(answer)}
        return self.model_copy(update={"labels": sorted(found)})

    def takes(self, option: str) -> bool:
        return self.scorer is not None and option in self.scorer.options

    def why_unscorable(self, example: Example) -> str | None:
        """Says why this scorer could never score the problem, if it could not."""
        if self.scorer is None or self.needs_no_answer:
            return None
        if not (example.expected.strip() or self.scorer.allows_blank):
            return f"It has no expected answer, which the {self.name} scorer needs."
        return self.scorer.check_expected(example.expected, self) if self.scorer.check_expected else None


class Scorings(RootModel[list[Scoring]], frozen=True):
    """Several scorers, whose weighted mean is the score. It answers the same questions as one `Scoring`."""

    @model_validator(mode="after")
    def _distinct_and_weighted(self) -> Self:
        if not any(each.weight for each in self.scorers):
            raise ValueError("List at least one scorer with a weight above 0.")
        title, count = Counter(each.title for each in self.scorers).most_common(1)[0]
        if count > 1:
            raise ValueError(f"Two scorers are called {title}. Give one another name with `as`.")
        return self

    @property
    def scorers(self) -> list[Scoring]:
        return self.root

    @property
    def name(self) -> str:
        return " + ".join(each.title for each in self.scorers)

    @property
    def identity(self) -> dict[str, Any]:
        if len(self.scorers) == 1:
            return self.scorers[0].identity
        return {"name": self.name, "scorers": [each.identity for each in self.scorers]}

    @property
    def uses_judge(self) -> bool:
        return any(each.uses_judge for each in self.scorers)

    @property
    def expects_numbers(self) -> bool:
        return any(each.expects_numbers for each in self.scorers)

    @property
    def needs_no_answer(self) -> bool:
        return all(each.needs_no_answer for each in self.scorers)

    @property
    def lacks_labels(self) -> bool:
        return any(each.lacks_labels for each in self.scorers)

    def with_labels(self, answers: Iterable[str]) -> Self:
        known = list(answers)
        return type(self)([each.with_labels(known) for each in self.scorers])

    def why_unscorable(self, example: Example) -> str | None:
        return next(filter(None, (each.why_unscorable(example) for each in self.scorers)), None)
