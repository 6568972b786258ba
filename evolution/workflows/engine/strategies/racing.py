"""The second half of an auto search's round: a candidate must mend some of its own cases, and then win a race."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, zip_longest

from evolution.core.content import Content
from evolution.core.problems import input_key
from evolution.core.search.diagnosis import FailureMode
from evolution.core.search.edits import Edit, edits_of
from evolution.core.search.race import CLEAR, FEWEST_RACED, Tally, next_batch
from evolution.core.search.state import BETWEEN_MODES, Move, Record, TriedEdit
from evolution.core.structured import worked_examples
from evolution.core.text import as_text, counted
from evolution.models import Run, Step, Variant
from evolution.queries.scenarios.problems import open_doubts
from evolution.queries.search.archive import ErrorRule, counted_scores, not_yet_evaluated, scores_of
from evolution.queries.search.progress import goal_for, lineup_for
from evolution.workflows.engine.passes import require_pass
from evolution.workflows.scenarios.variants import store_variant

MOST_OWN_CASES = 6
# A race may use this many problems, or one for every `CALLS_FOR_A_PROBLEM` of the budget if that is more.
LONGEST_RACE, CALLS_FOR_A_PROBLEM = 40, 6


def enter(
    run: Run,
    step: Step,
    record: Record,
    content: Content,
    *,
    modes: Sequence[FailureMode] = (),
    failures: Mapping[int, float] | None = None,
) -> None:
    """Makes a candidate the step's child, and notes which failures each of its edits was written for."""
    known = run.scenario.variants.in_lineage().filter(digest=content.digest).first()
    step.child = known or store_variant(run.scenario, content, origin=Variant.Origin.REFLECTION, parent=step.parent)
    doubted = set(open_doubts(run.scenario).values_list("problem", flat=True))
    failed = {problem: score for problem, score in (failures or {}).items() if problem not in doubted}
    modes = [mode.model_copy(update={"cases": [each for each in mode.cases if each in failed]}) for mode in modes]
    edits = edits_of(step.parent.components, content.components, run.settings.kinds_of(content.components))
    record.edits = [_tried(run, record, edit, modes) for edit in edits if edit.changes_words]
    own = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*(mode.cases for mode in modes)))))
    record.own_cases = {problem: failed[problem] for problem in list(own)[:MOST_OWN_CASES]}
    step.minibatch, step.stage = step.minibatch or list(own), Step.Stage.CHILD


def _tried(run: Run, record: Record, edit: Edit, modes: Sequence[FailureMode]) -> TriedEdit:
    if record.move == Move.EXAMPLES:
        keys = [input_key(as_text(example["input"])) for example in worked_examples(edit.new)]
        made_from = run.scenario.problems.filter(in_train=True, input_key__in=keys)
        return TriedEdit(key=edit.key, problems=list(made_from.values_list("pk", flat=True)))
    # An edit of a whole new text is for every mode of its component.
    alike = [mode for mode in modes if mode.component == edit.component]
    own = [mode for mode in alike if any(each.covers(edit) for each in mode.edits)] or alike
    names = BETWEEN_MODES.join(mode.name for mode in own)
    return TriedEdit(key=edit.key, problems=[case for mode in own for case in mode.cases], failure_mode=names)


def try_own_cases(run: Run, step: Step, record: Record, *, calls: int) -> None:
    """Runs the child on a few failures that it was written for. One that mends none of them is not worth a race."""
    assert step.child is not None
    if record.own_cases and len(not_yet_evaluated(run, step.child, list(record.own_cases))) <= calls:
        require_pass(run, [step.child], list(record.own_cases))
        scores = counted_scores(run, step.child, list(record.own_cases), rival=record.own_cases)
        record.mended = Tally.of(record.own_cases, scores).better
    if record.mended == 0:
        _close(step, record, is_kept=False)
    else:
        step.stage = Step.Stage.RACE


def race(run: Run, step: Step, record: Record, *, calls: int) -> None:
    """Adds a batch of problems to the race, or ends it if the result is clear or `calls` can pay for no more."""
    assert step.child is not None
    goal, scale = goal_for(run), scale_of(run)
    rival = run.scenario.variants.get(digest=goal.rival(step.parent.content).digest)
    bar = goal.bar(step.parent.content, step.child.content, scale=scale)
    record.lineup = record.lineup or lineup_for(run, rival, step.child, most=longest_race(run))
    # A new text that drops instructions is kept only if that surely helps.
    must_be_clear = record.move == Move.FIX and record.mode is None
    while True:
        require_pass(run, [rival, step.child], record.lineup[: record.raced])
        tally = record.tally = tally_of(run, rival, step.child, record.lineup[: record.raced])
        batch = [] if tally.is_decided(bar, must_be_clear=must_be_clear) else record.lineup[record.raced :]
        if not (batch := affordable(run, [rival, step.child], batch[: next_batch(record.raced)], calls=calls)):
            break
        record.raced += len(batch)
    must_be_clear |= tally.n < min(FEWEST_RACED, len(record.lineup)) // 2
    mends = 2 * _mended(run, step.child, record) > len(record.own_cases)
    is_kept = tally.z(bar) >= CLEAR if must_be_clear else goal.keeps(tally, bar, mends_its_cases=mends)
    _close(step, record, is_kept=bool(tally.n) and is_kept)


def _mended(run: Run, child: Variant, record: Record) -> int:
    """Counts the own cases that now pass. A graded one was picked for its low score, so it would rise by luck alone."""
    if not (record.mended and record.is_graded):
        return record.mended or 0
    return sum(score >= run.search.perfect_score for score in scores_of(run, child, list(record.own_cases)).values())


def _close(step: Step, record: Record, *, is_kept: bool) -> None:
    step.outcome, record.lineup = Step.Outcome.KEPT if is_kept else Step.Outcome.LOST, []
    results = []
    if record.mended is not None:
        # A fix's cases failed in a log, and the parent might pass them in a replay too.
        verb = "did well on" if step.run.fixes_id else "did better on" if record.is_graded else "mended"
        cases = counted(len(record.own_cases), "case")
        results.append(f"It {verb} {record.mended} of {cases} that it was written for.")
    if record.tally and record.tally.n:
        step.lead = 100 * record.tally.gain
        results.append(f"It was {record.tally} problems that no diagnosis saw.")
    elif record.tally:
        step.outcome = Step.Outcome.UNSCORED
        results.append("No problem could be scored for both variants.")
    step.note = " ".join(filter(None, [*results, step.note]))


def longest_race(run: Run) -> int:
    return max(LONGEST_RACE, run.max_metric_calls // CALLS_FOR_A_PROBLEM)


def affordable(run: Run, variants: Sequence[Variant], problems: Sequence[int], *, calls: int) -> list[int]:
    """Returns as many of the problems, from the first, as the variants can be run on in that many calls."""
    costs = Counter(problem for variant in variants for problem in not_yet_evaluated(run, variant, problems))
    spent = accumulate(costs[problem] for problem in problems)
    return [problem for problem, total in zip(problems, spent, strict=True) if total <= max(calls, 0)]


def tally_of(run: Run, rival: Variant, child: Variant, problems: Sequence[int]) -> Tally:
    before = counted_scores(run, rival, problems)
    return Tally.of(before, counted_scores(run, child, list(before), rival=before), scale=scale_of(run))


def scale_of(run: Run) -> float:
    """Returns the range of the scores, which is 1 unless a hook gives others."""
    return run.search.perfect_score - ErrorRule(run.scenario_id, run.setup_key).lowest or 1
