"""The auto search. Each round surveys the incumbent, has its failures diagnosed, and races the edits against it.

A step is one candidate. The goal, in `core/search/goals.py`, picks it and judges its race.
"""

from functools import partial

from evolution.agents.diagnosis import all_changes
from evolution.core.content import Content
from evolution.core.problems import Split
from evolution.core.review.diffs import altered_passages
from evolution.core.search.goals import BetterScore
from evolution.core.search.race import BATCH, FEWEST_RACED, divide_for_races
from evolution.core.search.sampling import Budget
from evolution.core.search.state import DIAGNOSES, Candidate, Move, Record, writable, writable_texts
from evolution.core.settings.scenario import Settings
from evolution.core.text import counted
from evolution.models import Run, Step, Variant
from evolution.queries.review.discussions import locked_passages
from evolution.queries.rollouts.deployments import declined_ids
from evolution.queries.search.archive import without_live_errors
from evolution.queries.search.costs import saving_between
from evolution.queries.search.plans import Plan
from evolution.queries.search.progress import division_of, edit_targets, finished_steps, goal_for, last_diagnosis
from evolution.queries.search.story import title_of
from evolution.workflows.engine.passes import OutOfBudget
from evolution.workflows.engine.strategies import diagnosing, racing
from evolution.workflows.engine.strategies.base import Strategy, Wording
from evolution.workflows.engine.strategies.diagnosing import AutoState
from evolution.workflows.engine.strategies.holdout import calls_for_holdout, half_held_back, holdout_of, score_holdout

# The word under `gepa.moves` that allows each move. A fix follows from a diagnosis, which was allowed.
ALLOWED_BY = {Move.SHORTEN: "remove", Move.FIX: ""}


class Auto(Strategy[AutoState]):
    state_type = AutoState
    first_phase = Run.Phase.SEARCH
    makes_whole_passes = False
    wording = Wording(
        step="round",
        fewest_steps=1,
        fixed_cost="measuring the result",
        cheaper_by="",
        merit="did better side by side",
        unconfirmed="Edits did better at first, but that did not hold. Add validation problems, or raise the budget.",
    )

    def budget(self, plan: Plan) -> Budget:
        held_back, validation = self.held_back(plan), plan.splits[Split.VALIDATION]
        holdout = 0 if plan.splits[Split.TEST] else len(held_back or validation)
        pool = len(divide_for_races(plan.splits[Split.TRAIN], sorted(set(validation).difference(held_back))).pool)
        kept_back = partial(calls_for_holdout, holdout=holdout)
        return Budget(plan.max_calls, kept_back(plan.max_calls), BATCH + _calls_for_a_race(pool), kept_back)

    def components(self, settings: Settings, content: Content) -> list[str]:
        return writable(settings, content)

    def held_back(self, plan: Plan) -> list[int]:
        """A test split measures the result, so only a scenario with none needs a holdout."""
        return [] if plan.splits[Split.TEST] else half_held_back(plan)

    def begin_step(self, run: Run) -> Run.End | None:
        goal, end = goal_for(run, with_candidates=True), Run.End.EXHAUSTED
        if goal.state.attempts and goal.state.attempts[-1].outcome == Step.Outcome.PERFECT:
            end = Run.End.NO_FAILURES
        run.best, spare = _variant(run, goal.result), _spare(run)
        for candidate in (each for each in goal.candidates() if _is_open(run, goal, each)):
            if candidate.move in DIAGNOSES and run.reflection_calls >= run.search.max_reflection_calls:
                end = Run.End.REFLECTIONS
            elif spare >= (BATCH if candidate.move == Move.REFLECT else 0):
                _begin(run, candidate)
                return None
            else:
                end = Run.End.BUDGET
        if end == Run.End.BUDGET:
            raise OutOfBudget
        return end

    def advance_step(self, run: Run, step: Step, state: AutoState) -> None:
        match step.stage:
            case Step.Stage.PARENT:
                diagnosing.survey(run, step, state, calls=_spare(run))
            case Step.Stage.REFLECTION if step.reply:
                _make_child(run, step, state)
            case Step.Stage.SUMMARIES | Step.Stage.REFLECTION:
                diagnosing.ask_for_diagnosis(run, step, state)
            case Step.Stage.CHILD:
                racing.try_own_cases(run, step, state, calls=_spendable(run))
            case _:
                racing.race(run, step, state, calls=_spendable(run))

    def choose(self, run: Run, live: Variant) -> None:
        """Measures the result against the live variant. That may stop it from being proposed, and picks no other."""
        goal, run.best = goal_for(run), live
        # A proposal must not undo what a reviewer has changed meanwhile, where the search had no say.
        is_overtaken = not live.content.differs_only_in(run.start.content, writable(run.settings, run.start.content))
        if goal.result in (live.content, run.start.content) or is_overtaken:
            return
        best = run.best = _variant(run, goal.result)
        score_holdout(run, live)
        problems = list(dict.fromkeys([*division_of(run).pool, *run.holdout]))
        overall, holdout = (racing.tally_of(run, live, best, each) for each in (problems, run.holdout))
        saving = saving_between(run, live, best, problems)
        if objection := goal.objection(overall, holdout, saving, scale=racing.scale_of(run)):
            run.warn(f"Its best variant, {best}, is not proposed. It {objection}.")
            run.best, run.best_score = live, run.start_score

    def title(self, run: Run) -> str:
        return title_of(run)

    def scored_problems(self, run: Run) -> list[int]:
        return without_live_errors(run, run.holdout)


def _is_open(run: Run, goal: BetterScore, candidate: Candidate) -> bool:
    if (word := ALLOWED_BY.get(candidate.move, candidate.move)) and word not in run.search.moves:
        return False
    if candidate.move in DIAGNOSES:
        return bool(writable_texts(run.settings, candidate.parent))
    return _is_new(goal, candidate) and not _is_ruled_out(run, candidate.content)


def _is_new(goal: BetterScore, candidate: Candidate) -> bool:
    is_a_change = candidate.content != candidate.parent
    return is_a_change and goal.admits(candidate.content) and not goal.state.has_tried(candidate)


def _is_ruled_out(run: Run, content: Content) -> bool:
    """Whether people have turned it down, or locked a passage that it alters."""
    is_declined = run.scenario.variants.filter(digest=content.digest, pk__in=declined_ids(run.scenario)).exists()
    return is_declined or bool(
        altered_passages(run.start.components, content.components, locked_passages(run.scenario))
    )


def _begin(run: Run, candidate: Candidate) -> None:
    record = Record(move=candidate.move, option=candidate.option, mode=candidate.mode)
    step = Step(run=run, number=run.steps.count() + 1, minibatch=[], calls_before=run.metric_calls)
    step.parent = _variant(run, candidate.parent)
    if candidate.move == Move.FIX:
        _, found = last_diagnosis(finished_steps(run))[0]
        assert found.diagnosis is not None
        modes = found.diagnosis.failure_modes
        modes = modes if candidate.mode is None else [modes[candidate.mode]]
        racing.enter(run, step, record, candidate.content, modes=modes, failures=found.failures)
    elif candidate.move not in DIAGNOSES:
        racing.enter(run, step, record, candidate.content)
    step.state = record.model_dump(mode="json", exclude_defaults=True)
    step.save()


def _make_child(run: Run, step: Step, record: Record) -> None:
    if (diagnosis := diagnosing.take_diagnosis(run, step)) is None:
        return
    record.diagnosis, parent = diagnosis, step.parent.content
    changes = all_changes(diagnosis, edit_targets(run, step.parent), may_remove=record.move == Move.SHORTEN)
    content = parent.updated(Content(changes.components))
    if changes.defects:
        step.note = f"{counted(len(changes.defects), 'change')} could not be made. {changes.defects[0]}"
    if content == parent and changes.defects:
        step.outcome = Step.Outcome.UNUSABLE
    elif not _is_new(goal_for(run), Candidate(record.move, parent, content)):
        step.outcome, step.note = Step.Outcome.UNCHANGED, f"The diagnosis had nothing new to try. {step.note}".strip()
    else:
        modes = [mode for mode in diagnosis.failure_modes if diagnosis.tries_to_fix(mode)]
        racing.enter(run, step, record, content, modes=modes, failures=record.failures)
        step.outcome = Step.Outcome.DECLINED if _is_ruled_out(run, content) else ""


def _variant(run: Run, content: Content) -> Variant:
    return run.scenario.variants.get(digest=content.digest)


def _calls_for_a_race(pool: int) -> int:
    return 2 * min(pool, FEWEST_RACED)


def _spare(run: Run) -> int:
    """Returns the calls that can be spent while leaving enough for a race."""
    return _spendable(run) - _calls_for_a_race(len(division_of(run).pool))


def _spendable(run: Run) -> int:
    """Returns the calls that are left, without those that it will take to measure the result."""
    return run.calls_left - _calls_for_the_result(run)


def _calls_for_the_result(run: Run) -> int:
    """Beside a test split the races' scores are reused. A search that began elsewhere has none of the live variant."""
    if not run.problems(Split.TEST):
        return calls_for_holdout(run.max_metric_calls, holdout=len(holdout_of(run)))
    if run.first_parent == run.start or run.within is not None:
        return 0
    return calls_for_holdout(run.max_metric_calls, holdout=len(run.problems(Split.VALIDATION))) // 2
