"""Builds the prompts for the reflection model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evolution.agents.chat import Message
from evolution.core.components import DESCRIBED, STRUCTURED, ComponentKind, split_front_matter
from evolution.core.content import LONGEST_COMPONENT
from evolution.core.errors import Invalid
from evolution.core.inputs import readable
from evolution.core.replies import fenced, final_json
from evolution.core.structured import descriptions_in, parsed, why_malformed, with_descriptions
from evolution.core.templates import identifiers_in, listed, placeholders_in, variables_in
from evolution.core.text import as_text, shorten

PROMPT = """\
You are improving the instructions that an assistant works from. This part of them is called "{component}":

{text}

The assistant was just tried on these cases:

{examples}

Work out what the instructions fail to tell it, then write a better version.
- State general rules that will hold for cases you have not seen. Do not copy these cases or their answers.
- Say what form an answer must take, and which answers are allowed, where the feedback shows it.
- Keep whatever already works, and keep any placeholders as they are.
{limit}
Reply with the complete new instructions in one fenced block, and put nothing else in that block."""
REVISION_PROMPT = """\
You are revising the instructions that an assistant works from. This part of them is called "{component}":

{text}

A reviewer asks for these changes:

{examples}

Make those changes and no others.
- Keep any placeholders as they are.
{limit}
Reply with the complete new instructions in one fenced block, and put nothing else in that block."""
ONLY_DESCRIPTIONS = 'Give the whole JSON back, and change only its "description" strings. Any other change is ignored.'
FORMS = {
    ComponentKind.TOOLS: f"- This part lists the assistant's tools. {ONLY_DESCRIPTIONS}\n",
    ComponentKind.RESPONSE_SCHEMA: f"- This part is the schema of the assistant's reply. {ONLY_DESCRIPTIONS}\n",
    ComponentKind.EXAMPLES: '- This part holds worked examples, each one line of {"input": ..., "output": ...}.\n',
}
EDITS_TO_DESCRIPTIONS = (
    '- This part is JSON. Only its "description" strings can change, so quote one, and replace it. If another has the '
    "same words, give the whole JSON under `rewrites` instead.\n"
)
PLACEHOLDER = re.compile(r"\{(component|text|examples|limit)\}")
LONGEST_QUOTE = 6000
LONGEST_CHANGE = 1000
SHORTEST_QUOTE, BESIDE_A_SUMMARY = 200, 1000
# In characters. A model with a smaller context refuses the request, and is then sent one of half the size.
LARGEST_REQUEST = 200_000


@dataclass(frozen=True)
class Case:
    input: str
    output: str
    score: float | None
    """None for a problem that was never run."""
    feedback: str
    transcript: Sequence[Message] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    expected: str = ""
    summary: str = ""
    """Stands in for a long transcript."""
    trace: int | None = None
    """The id of the trace that it shows. A step that quotes it must record that in `Step.sources`."""


@dataclass(frozen=True)
class RejectedChange:
    """An earlier change that was rejected."""

    fate: str
    reason: str
    change: str
    failures: list[Case]


@dataclass(frozen=True)
class RewriteTarget:
    """A component's text, and what any new version of it must respect."""

    component: str
    text: str
    max_chars: int | None = None
    locked: Sequence[str] = ()
    front_matter: str = ""
    """Precedes `text`, and is never rewritten."""
    kind: ComponentKind = ComponentKind.RULES
    variables: frozenset[str] = frozenset()
    """Names that problems have values for. They count as variables whatever they look like."""

    def limits(self, *, for_edits: bool) -> str:
        form = EDITS_TO_DESCRIPTIONS if for_edits and self.kind in DESCRIBED else FORMS.get(self.kind, "")
        length = [f"- Use at most {self.max_chars} characters.\n"] if self.max_chars else []
        locks = [f"- Keep this passage word for word:\n{fenced(each)}\n" for each in self.locked]
        return "".join([form, *length, *locks])

    def accepted(self, offered: str) -> str:
        """Returns the text that a model's whole new version amounts to. Raises Invalid, with the cause."""
        text = split_front_matter(offered)[1] if self.front_matter else offered
        if not text:
            raise Invalid("The reply held no new text.")
        text = self._with_descriptions_of(text) if self.kind in DESCRIBED else text
        if defect := self.defect_in(text):
            raise Invalid(defect)
        return text

    def _with_descriptions_of(self, new: str) -> str:
        try:
            offered = descriptions_in(final_json(new, kind=list if self.kind == ComponentKind.TOOLS else dict))
        except ValueError:
            raise Invalid("The reply held no valid JSON.") from None
        if why_malformed(self.text, self.kind) or not offered.keys() & descriptions_in(parsed(self.text)).keys():
            raise Invalid("The reply held none of the component's descriptions in their places.")
        return with_descriptions(self.text, offered)

    def defect_in(self, new: str) -> str:
        if len(self.front_matter) + len(new) > LONGEST_COMPONENT:
            return f"The new text is longer than a component may be, {LONGEST_COMPONENT:,} characters."
        if self.max_chars and len(new) > self.max_chars:
            return f"The new text has {len(new):,} characters, and max_chars allows {self.max_chars:,}."
        if altered := [passage for passage in self.locked if passage not in new]:
            return f"The new text alters a locked passage: “{shorten(altered[0], 200)}”"
        if self.kind in STRUCTURED:
            return f"The new text is not valid. {cause}" if (cause := why_malformed(new, self.kind)) else ""
        before = variables_in(self.text, known=self.variables)
        if lost := before - variables_in(new, known=self.variables):
            return f"The new text loses the template variable {listed(lost)}."
        if invented := (identifiers_in(new) | (placeholders_in(new) & self.variables)) - before:
            return f"The new text invents the template variable {listed(invented)}."
        return ""


def write_request(
    target: RewriteTarget,
    *,
    cases: Sequence[Case],
    rated: Sequence[Case] = (),
    rejected: Sequence[RejectedChange] = (),
    prompt: str | None = None,
    room: int = LARGEST_REQUEST,
) -> str:
    """Builds a request for a whole new text. To fit `room`, it shortens quotations, and then drops cases."""
    limit, prompt = longest_quote(room), prompt or PROMPT
    examples = [describe_case(f"## Case {number}", case, limit=limit) for number, case in enumerate(cases, 1)]
    examples += [describe_case("## A reply that a person rated", case, limit=limit) for case in rated]
    examples += [describe_rejection(change, limit=limit) for change in rejected]
    while len(request := _filled(prompt, target, "\n\n".join(examples))) > room and len(examples) > 1:
        examples.pop()
    return request


def write_revision_request(target: RewriteTarget, *, wishes: str, remarks: Sequence[tuple[str, str]]) -> str:
    """Builds the prompt for a reviewer's requested changes. `remarks` are open comments, as (quoted passage, text)."""
    comments = [f"On the passage “{passage}”: {words}" if passage else words for passage, words in remarks]
    context = ["Comments that are still open:", *comments] if comments else []
    return _filled(REVISION_PROMPT, target, "\n\n".join([wishes, *context]))


def longest_quote(room: int) -> int:
    return max(min(room // 16, LONGEST_QUOTE), SHORTEST_QUOTE)


def _filled(prompt: str, target: RewriteTarget, examples: str) -> str:
    limits = target.limits(for_edits=False)
    values = {"component": target.component, "text": fenced(target.text), "examples": examples, "limit": limits}
    # One pass, so that braces in a prompt or a case are never taken for placeholders.
    return PLACEHOLDER.sub(lambda match: values[match[1]], prompt)


def describe_rejection(change: RejectedChange, *, limit: int) -> str:
    opening = (
        f"## An earlier change, not to be repeated\n{shorten(change.change, LONGEST_CHANGE)}\n"
        f"{change.fate}: {shorten(change.reason, LONGEST_CHANGE)}"
    )
    failures = (describe_case("### A failure with that change", case, limit=limit) for case in change.failures)
    return "\n\n".join([opening, *failures])


def describe_case(heading: str, case: Case, *, limit: int = LONGEST_QUOTE) -> str:
    """Lays a case out, with no quotation longer than `limit`."""
    share = max(2 * limit // max(len(case.variables), 2), SHORTEST_QUOTE)
    lines = [heading, *(f"Variable {name}: {shorten(as_text(value), share)}" for name, value in case.variables.items())]
    limit = min(limit, BESIDE_A_SUMMARY) if case.summary else limit
    lines.append(f"Input: {shorten(readable(case.input), limit)}")
    if case.score is not None:
        work = shorten(case.summary, LONGEST_QUOTE) or shorten(_work_shown(case, limit // 3), 2 * limit)
        lines += [f"What it did:\n{work}"] if work else []
        lines.append(f"Reply: {shorten(case.output, limit) or '(empty)'}")
        lines.append(f"Feedback (score {case.score:g}): {shorten(case.feedback, limit)}")
    return "\n".join([*lines, *([f"Expected: {shorten(case.expected, limit)}"] if case.expected else [])])


def _work_shown(case: Case, limit: int) -> str:
    """Formats the transcript between the input and the reply. A turn that repeats either of them stays."""
    turns = [each for each in case.transcript if each["role"] not in ("system", "developer")]
    turns = turns[1:] if turns and turns[0]["content"] == case.input else turns
    turns = turns[:-1] if turns and turns[-1]["content"] == case.output else turns
    return "\n".join(f"[{each['role']}] {shorten(each['content'], limit)}" for each in turns)
