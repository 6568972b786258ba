"""A search as people read it: what failed and how often, what was tried, and what that did."""

from dataclasses import dataclass

from evolution.core.review.titles import LONGEST_TITLE, PARTICULARS
from evolution.core.search.edits import Edit, edits_of
from evolution.core.search.state import DIAGNOSES, Move, Record, TriedEdit
from evolution.core.text import counted
from evolution.models import Run, Step
from evolution.queries.scenarios.lineage import steps_leading_to

LONGEST_NAME = LONGEST_TITLE // 2


@dataclass(frozen=True)
class FoundMode:
    name: str
    test: str
    component: str
    failures: list[int]
    """The problems that the parent failed in this way."""
    is_fixable: bool


@dataclass(frozen=True)
class Chapter:
    step: Step
    record: Record

    @property
    def heading(self) -> str:
        record = self.record
        if record.move not in DIAGNOSES:
            names = {each.failure_mode for each in record.edits} if record.mode is not None else set()
            return f"Tried only the edits for “{names.pop()}”" if names else f"Tried {record.option or 'a change'}"
        if record.move == Move.SHORTEN:
            return "Looked for what can be cut"
        if not record.surveyed:
            return "Looked for failures"
        failures, run = counted(len(record.failures), "failure"), self.step.run
        if run.fixes_id and self.step.parent_id == run.start_id:
            # These were logged, so a later round's replays are no comparison with them.
            return f"Began from {failures} in {counted(record.surveyed, 'logged session')}"
        if record.is_graded:
            return f"Found {len(record.failures):,} of {counted(record.surveyed, 'case')} short of full marks"
        return f"Found {failures} in {counted(record.surveyed, 'case')}"

    @property
    def modes(self) -> list[FoundMode]:
        if (diagnosis := self.record.diagnosis) is None:
            return []
        return [
            FoundMode(
                mode.name,
                mode.test,
                mode.component,
                [case for case in mode.cases if case in self.record.failures],
                diagnosis.tries_to_fix(mode),
            )
            for mode in diagnosis.failure_modes
        ]

    @property
    def edits(self) -> list[tuple[Edit, TriedEdit]]:
        """Lists the edits that the step tried."""
        step, tried = self.step, {each.key: each for each in self.record.edits}
        before = step.parent.components
        versions = [
            *([{step.component: step.new_text}] if step.new_text else []),
            step.child.components if step.child else {},
        ]
        kinds = step.run.settings.kinds_of(before)
        found = {edit.key: edit for after in versions for edit in edits_of(before, after, kinds)}
        return [(found[key], each) for key, each in tried.items() if key in found]


def chapter_of(step: Step) -> Chapter:
    return Chapter(step, Record(**step.state))


def title_of(run: Run) -> str:
    """Names the search's result for the largest failure mode that it mends. It is empty if none has a name."""
    names = {run.fixes.title: None} if run.fixes else {}
    for chapter in map(chapter_of, [] if run.fixes else steps_leading_to(run.best, since=run.start)):
        if chapter.record.move == Move.REFLECT:
            # A mode whose edits could not be made is not mended.
            made = [each.failure_mode for each in chapter.record.edits]
            modes = (mode for mode in chapter.modes if any(mode.name in each for each in made))
            names |= dict.fromkeys(mode.name for mode in modes if mode.failures)
        elif chapter.record.mode is not None:
            names |= dict.fromkeys(each.failure_mode for each in chapter.record.edits if each.problems)
    # A title is shown to everyone, so a name that may quote a customer is not used.
    if not (plain := [name for name in names if not PARTICULARS.search(name)]):
        return ""
    first, others = " ".join(plain[0].split()).rstrip(".")[:LONGEST_NAME], len(names) - 1
    return f"Fix “{first}”" + (f" and {counted(others, 'other failure mode')}" if others else "")
