"""What a model finds in a session, and how findings are grouped into failure modes.

The classes are also the schemas of the model's replies, so the fields' descriptions are read by a model.
"""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator
from rapidfuzz import fuzz

from evolution.core.search.diagnosis import Number, StrictSchema

SHORTEST_LOOSE_QUOTE, LEAST_LIKENESS, LONGEST_QUOTE = 20, 90, 600
ELLIPSIS = re.compile(r"\[?(?:\.{3}|…)\]?")
ALIKE = str.maketrans("“”‘’'–—", '"""""--')
# What a model adds or drops when it copies: spacing, emphasis, and the escapes of JSON.
SIGNIFICANT = re.compile(r"\\[nt]|([^\s*`\\])")
SYNONYMS = {
    "assistant": "agent",
    "user": "customer",
    "tool": "system",
    "major": "material",
    "minor": "small",
    "breach": "small",
}


def _word(given: Any) -> Any:
    """Reads one of a few words, however it is dressed: "Material mistake" is `material`."""
    words = re.findall("[a-z]+", given.lower().removeprefix("the ")) if isinstance(given, str) else []
    return SYNONYMS.get(words[0], words[0]) if words else given


class _Lenient(StrictSchema):
    @model_validator(mode="before")
    @classmethod
    def _empty_is_left_out(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, "")}


class Finding(_Lenient):
    what: str = Field(description="What went wrong and what should have happened, in a sentence or two.")
    message: Number = Field(0, description="The number of the message in which it first went wrong.")
    quote: str = Field("", description="A few words copied exactly from that message.")
    fault: Annotated[Literal["agent", "customer", "system"], BeforeValidator(_word)]
    severity: Annotated[Literal["material", "small"], BeforeValidator(_word)]

    @property
    def is_a_failure(self) -> bool:
        """Whether it counts towards a failure mode. Nothing that a team can change mends a customer's own mistake."""
        return self.severity == "material" and self.fault != "customer"


class Findings(_Lenient):
    analysis: str = ""
    findings: list[Finding]

    @property
    def worst_first(self) -> list[Finding]:
        return sorted(
            self.findings, key=lambda each: (not each.is_a_failure, each.severity != "material", each.fault != "agent")
        )


class Group(_Lenient):
    existing: Number = Field(0, description="The number of the known mode that this is, or 0 for a new one.")
    name: str = Field("", description="The mistake, in under ten plain words.")
    test: str = Field("", description="One sentence by which to tell whether a session has this mistake.")
    fixable: Annotated[Literal["prompt", "code"], BeforeValidator(_word)] = "prompt"
    component: str = Field("", description="The part to change, if a prompt can fix it.")
    findings: list[Number]


class Grouping(_Lenient):
    analysis: str = ""
    failure_modes: list[Group]


class Said(NamedTuple):
    """One message of a session, and where it is stored."""

    role: str
    words: str
    trace: int
    place: int


def located(finding: Finding, messages: Sequence[Said]) -> Finding | None:
    """Returns the finding with the session's own words and their message's number, or None if they are not there.

    A fix cuts the session before that message, so it is always one of the agent's if the agent is at fault.
    """
    numbers = sorted(range(1, len(messages) + 1), key=lambda number: abs(number - finding.message))
    found = (
        (number, quote)
        for exactly in (True, False)
        for number in numbers
        if (quote := quoted_from(messages[number - 1].words, finding.quote, exactly=exactly))
    )
    number, quote = next(found, (0, ""))
    if not quote:
        return None
    own = [number for number, said in enumerate(messages, 1) if said.role == "assistant"]
    if finding.fault == "agent" and own and number not in own:
        # It quoted the evidence, such as a tool's result, and not the mistake.
        number = finding.message if finding.message in own else next((n for n in own if n > number), own[-1])
    return finding.model_copy(update={"message": number, "quote": quote[:LONGEST_QUOTE]})


def quoted_from(text: str, quote: str, *, exactly: bool) -> str:
    """Returns the stretch of the text that a quotation stands for. It is empty if there is none."""
    letters, places = _letters(text)
    parts = [_letters(part)[0].strip('"') for part in ELLIPSIS.split(quote)]
    wanted = max(parts, key=len)
    if not wanted:
        return ""
    if all(part in letters for part in parts):
        start = letters.index(wanted)
        return text[places[start] : places[start + len(wanted) - 1] + 1]
    if exactly or not SHORTEST_LOOSE_QUOTE <= len(wanted) <= len(letters):
        return ""
    match = fuzz.partial_ratio_alignment(wanted, letters, score_cutoff=LEAST_LIKENESS)
    return text[places[match.dest_start] : places[match.dest_end - 1] + 1] if match else ""


def _letters(text: str) -> tuple[str, list[int]]:
    """Returns the characters that matter in a quotation, and the place of each."""
    places = [match.start() for match in SIGNIFICANT.finditer(text) if match[1]]
    return "".join(text[place].lower()[0] for place in places).translate(ALIKE), places
