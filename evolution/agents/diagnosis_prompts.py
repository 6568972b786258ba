"""Builds the request for a diagnosis: every component, as many cases as fit, and what has been tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from evolution.agents.reflection_prompts import (
    LONGEST_CHANGE,
    Case,
    RejectedChange,
    RewriteTarget,
    describe_case,
    describe_rejection,
    longest_quote,
)
from evolution.core.components import PROSE
from evolution.core.replies import fenced
from evolution.core.text import shorten

LONGEST_REWRITTEN = 2_000
LONGEST_UNSUMMARISED = 8_000

PROMPT = """\
You are improving an AI assistant. {assistant}These are its parts:

{components}

Below are cases from its training set. It has been run on some of them. The others show only what is expected.

{cases}
{history}
{task}

Reply with one JSON object and nothing else, in this form:
{{"analysis": "your reasoning, in brief",
 "doubts": [{{"case": 7, "answer": "what the expected answer should be", "reason": "why, in a sentence"}}],
 "failure_modes": [{{"name": "...", "test": "...", "cases": [1, 4], "component": "the name of a part",
   "edits": [{{"action": "add, replace or remove", "quote": "words copied from the part", "text": "the new words"}}]}}],
 "rewrites": [{{"component": "the name of a short part", "text": "its complete new text"}}]}}
To add at the end of a part, leave `quote` empty. Any list may be empty."""
FIX = """\
Work out what the assistant gets wrong and why, and fix it.
1. Read the expected answers as a whole, since they show what is really wanted. A few may be wrong. List under \
`doubts` each one that clearly contradicts the others of its kind, and learn nothing from it. An answer that is only \
surprising, or one of several fair ones, is no doubt. A person reads your reason, and sees no case numbers.
2. Group the failures by their cause into a few failure modes, the largest first. Give each a name that says the \
mistake in under ten plain words and quotes no case, a one-sentence test for it, its cases, and the part at fault. \
If no edit will help, leave its `component` and `edits` empty.
3. Mend the part at fault, and leave the others alone. Give each mode its own edits, complete in themselves. A part \
that is marked short may instead be written anew under `rewrites`.
- Your changes are tested on other cases than these, so state general rules, and cover all that the expected answers \
teach, not only the cases that failed. Copy no case, and no name or number from one.
- Write for the assistant that gave these replies, which may be far less able than you. Use plain, whole sentences, \
name the words and cues that tell similar cases apart, and correct any leaning that its replies show.
- A weak assistant skims definitions, and goes by names and examples. If this one does, then show it each distinction \
that it could miss: give several short inputs of your own making, in the users' style, each followed by its answer.
- Every request pays for every word, so give it what it needs to get these answers right, and nothing else.
- Keep every placeholder and every existing instruction, also those that no case tests. Change or remove an \
instruction only if it causes a failure."""
ONE_MODE = """\
Each case is a real conversation, cut just before the assistant's next turn. There are no expected answers. Your one \
job is to stop this mistake, which was found in production, without making the assistant worse or slower to act \
where it does not arise. Leave other faults alone. If its instructions already forbid the mistake, they were not \
enough: say what to check, and at which step.
{mistake}

"""
SHORTEN = """\
Make the assistant cheaper to run without making it worse. Find what lengthens its requests or its replies for \
nothing: what is said twice or at needless length, what it would do anyway, and working that it need not show.
- Give each kind of waste as one of the `failure_modes`, the largest first, with a name of under ten plain words, its \
part and the edits that cut it. It needs no cases.
- Keep every placeholder, and every rule of safety, privacy, policy or tone, also those that no case tests."""
SUMMARY = """\
An AI assistant works from these instructions:

{components}

It failed this case:

{case}

In at most 150 words, say what it did, where it first went wrong and why. Quote the words or the tool call that show \
the mistake, and name the instruction at fault, if there is one. Reply with that summary alone."""


@dataclass(frozen=True)
class EarlierAttempt:
    change: str
    result: str


@dataclass(frozen=True)
class Brief:
    """All that a diagnosis could be shown. Cases are keyed by their problems' ids."""

    targets: Sequence[RewriteTarget]
    cases: Mapping[int, Case]
    perfect_score: float
    fixed: Sequence[tuple[str, str]] = ()
    """The name and text of each component that may not change."""
    assistant: str = ""
    rubrics: Sequence[str] = ()
    """What judges grade by. Free text has no expected answer to say what is wanted."""
    rated: Sequence[Case] = ()
    attempts: Sequence[EarlierAttempt] = ()
    rejected: Sequence[RejectedChange] = ()
    task: str = FIX

    @property
    def failures(self) -> list[int]:
        """Lists the cases that fell short, the worst first."""
        scores = {pk: case.score for pk, case in self.cases.items() if case.score is not None}
        return sorted((pk for pk, score in scores.items() if score < self.perfect_score), key=scores.__getitem__)

    def fitted(self, room: int) -> "Brief":
        """Keeps the cases that fit a request of this many characters, in the order that they are to be numbered.

        Two failures are taken for each pass and each case that was never run. One case always stays.
        """
        failures = self.failures
        unrun = [pk for pk, case in self.cases.items() if case.score is None]
        passes = [pk for pk, case in self.cases.items() if case.score is not None and case.score >= self.perfect_score]
        wanted = chain.from_iterable(zip_longest(failures[::2], failures[1::2], unrun, passes))
        left, kept = room - len(replace(self, cases={}).request(room)), set[int]()
        for pk in (pk for pk in wanted if pk is not None):
            size = len(describe_case("## Case 100", self.cases[pk], limit=longest_quote(room))) + 2
            if size <= left or not kept:
                left -= size
                kept.add(pk)
        # Side by side with the others of its answer, a wrong one stands out.
        others = sorted([*passes, *unrun], key=lambda pk: self.cases[pk].expected)
        return replace(self, cases={pk: self.cases[pk] for pk in [*failures, *others] if pk in kept})

    def request(self, room: int) -> str:
        limit = longest_quote(room)
        cases = [describe_case(f"## Case {n}", case, limit=limit) for n, case in enumerate(self.cases.values(), 1)]
        cases += [describe_case("## A reply that a person rated", case, limit=limit) for case in self.rated]
        history = [
            f"## An earlier attempt\n{shorten(each.change, max(limit, LONGEST_CHANGE))}\n{each.result}"
            for each in self.attempts
        ]
        history += (describe_rejection(change, limit=limit) for change in self.rejected)
        return PROMPT.format(
            assistant=self.assistant and f"{self.assistant} ",
            components=self._components(limit),
            cases="\n\n".join(cases),
            history="".join(f"\n{each}\n" for each in history),
            task=self.task,
        )

    def summary_request(self, problem: int, room: int) -> str | None:
        """Asks for a summary of a case, if it is too long to be read beside the others."""
        case = describe_case("## The case", self.cases[problem], limit=room // 2)
        if len(case) <= LONGEST_UNSUMMARISED:
            return None
        return SUMMARY.format(components=self._components(longest_quote(room)), case=shorten(case, room // 2))

    def _components(self, limit: int) -> str:
        parts = [
            f'## The part "{each.component}"{", which is short" if may_be_rewritten(each) else ""}\n'
            f"{fenced(each.text)}\n{each.limits(for_edits=True)}".rstrip()
            for each in self.targets
        ]
        parts += [
            f'## The part "{name}", which cannot change\n{fenced(shorten(text, limit))}' for name, text in self.fixed
        ]
        parts += [f"## The rubric that a judge grades it by\n{fenced(shorten(each, limit))}" for each in self.rubrics]
        return "\n\n".join(parts)


def may_be_rewritten(target: RewriteTarget) -> bool:
    """A long text gets edits, so that its diff can be reviewed."""
    return target.kind in PROSE and len(target.text) <= LONGEST_REWRITTEN
