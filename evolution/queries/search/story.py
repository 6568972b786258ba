"""A search as people read it: what failed and how often, what was tried, and what that did."""

from dataclasses import dataclass

from evolution.core.content import Content
from evolution.core.review.titles import LONGEST_TITLE, PARTICULARS, default_title
from evolution.core.search.edits import Edit, edits_of
from evolution.core.search.state import DIAGNOSES, Move, Record, TriedEdit
from evolution.core.settings.parameters import MODEL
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
        cases, model = counted(record.surveyed, "case"), self.step.parent.parameters.get(MODEL)
        found = (
            f"{len(record.failures):,} of {cases} short of full marks" if record.is_graded else f"{failures} in {cases}"
        )
        where = f" on {model}" if model and model != run.start.parameters.get(MODEL) else ""
        return f"Found {found}{where}{self._undiagnosed}"

    @property
    def _undiagnosed(self) -> str:
        """Says why the failure modes may not add up to the failures."""
        if (diagnosis := self.record.diagnosis) is None:
            return ""
        failed = self.record.failures.keys()
        read, doubted = failed & self.step.minibatch, failed & {each.case for each in diagnosis.doubts}
        remarks = [f"had room to read {len(read):,} of them"] if read != failed else []
        remarks += [f"doubted the expected answer of {len(doubted):,}"] if doubted else []
        return "".join(f", and {each}" for each in remarks)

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
    """Names the search's result for any model or parameter that it sets, and for the failure modes that it mends."""
    before, after, mended = run.start, run.best, _mended_by(run)
    if before.parameters == after.parameters:
        return mended and f"Fix {mended}"
    if not mended:
        return default_title(before.content, after.content)[:LONGEST_TITLE]
    sets = default_title(Content(parameters=before.parameters), Content(parameters=after.parameters))
    return f"{sets}, and fix {mended}"[:LONGEST_TITLE]


def _mended_by(run: Run) -> str:
    """Names the largest failure mode that the result mends, and counts the others. It is empty if none has a name."""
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
    return f"“{first}”" + (f" and {counted(others, 'other failure mode')}" if others else "")
