"""What a diagnosis finds: failure modes with their edits, and doubts about expected answers.

The classes are also the schema of the model's reply, so the fields' descriptions are read by a model.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from evolution.core.search.edits import Edit
from evolution.core.text import as_text

CITED_CASES = re.compile(r"\bcases? #?\d{1,4}(?:(?:, |,? and |,? or )#?\d{1,4})*\b", re.IGNORECASE)


def _number(given: Any) -> Any:
    """Reads a number from a label such as "Case 7". Nothing, or a text with no number, is 0."""
    if isinstance(given, str):
        return int(found[0]) if (found := re.search(r"\d{1,9}", given)) else 0
    return given or 0


# A model that is not held to the schema writes an answer that is a number or an object as it is.
Text = Annotated[str, BeforeValidator(as_text)]
Number = Annotated[int, BeforeValidator(_number)]


class StrictSchema(BaseModel):
    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        """Makes the schema strict, as providers demand. A reply that leaves a field out is still read."""
        schema = handler.resolve_ref_schema(handler(core_schema))
        for field in schema["properties"].values():
            field.pop("default", None), field.pop("title", None)
        schema.pop("title", None)
        return schema | {"required": list(schema["properties"]), "additionalProperties": False}

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: each for name, each in given.items() if each is not None} if isinstance(given, dict) else given


class AskedEdit(StrictSchema):
    action: Annotated[Literal["add", "replace", "remove"], BeforeValidator(lambda word: str(word).lower())]
    quote: str = Field("", description="The words to replace, remove or add after. Empty adds at the end.")
    text: str = Field("", description="The new words.")

    def covers(self, edit: Edit) -> bool:
        """Whether a sentence that was changed is this edit's doing."""
        pairs = ((edit.new, self.text), (edit.old, self.quote))
        words = [(" ".join(made.split()), " ".join(asked.split())) for made, asked in pairs]
        return any(made and asked and (made in asked or asked in made) for made, asked in words)


class FailureMode(StrictSchema):
    name: str = Field(description="The mistake, in under ten plain words.")
    test: str = Field("", description="One sentence by which to tell whether a reply has this mistake.")
    cases: list[Number] = []
    component: str = Field("", description="The part at fault. Empty if no edit will help.")
    edits: list[AskedEdit] = []


class NewText(StrictSchema):
    component: str
    text: Text


class DoubtedAnswer(StrictSchema):
    case: Number
    answer: Text = Field("", description="What the expected answer should be.")
    reason: str = ""


class Diagnosis(StrictSchema):
    analysis: Text = ""
    doubts: list[DoubtedAnswer] = []
    failure_modes: list[FailureMode] = []
    rewrites: list[NewText] = []

    def about(self, problems: list[int]) -> "Diagnosis":
        """Puts problems' ids in place of the numbers of the cases, and drops any number that was not a case."""
        ids = dict(enumerate(problems, 1))
        modes = [
            mode.model_copy(update={"cases": [ids[case] for case in dict.fromkeys(mode.cases) if case in ids]})
            for mode in self.failure_modes
        ]
        doubts = [
            each.model_copy(update={"case": ids[each.case], "reason": _citing_problems(each.reason, ids)})
            for each in self.doubts
            if each.case in ids
        ]
        modes.sort(key=lambda mode: -len(mode.cases))
        return self.model_copy(update={"failure_modes": modes, "doubts": doubts})

    def tries_to_fix(self, mode: FailureMode) -> bool:
        return bool(mode.edits) or any(each.component == mode.component for each in self.rewrites)


def _citing_problems(reason: str, ids: dict[int, int]) -> str:
    """Renumbers the cases that a reason cites, since a reader would take "case 7" for problem 7."""

    def renumbered(cited: re.Match[str]) -> str:
        if not all(int(number) in ids for number in re.findall(r"\d+", cited[0])):
            return cited[0]
        return re.sub(r"#?(\d+)", lambda number: f"#{ids[int(number[1])]}", cited[0])

    return CITED_CASES.sub(renumbered, reason)
