"""Adds, corrects and retires problems, by hand or from traces. These choices outlast any later `apply`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from django.db.models import QuerySet

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Example, Split, assign_splits
from evolution.core.roles import Permission
from evolution.core.templates import listed
from evolution.core.text import counted, shorten, storable
from evolution.models import Actor, Problem, Scenario, Trace
from evolution.queries.people.access import require, require_unarchived
from evolution.queries.ratings.settled import RatedAnswers
from evolution.queries.scenarios.problems import Stock, stock_of, variables_in_use
from evolution.queries.search.replay import example_of
from evolution.queries.search.seal import seen_keys
from evolution.queries.traffic.variables import needed_variables
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.scenarios.problems import record_test_exposure, store_problem
from evolution.workflows.search.seal import inherit_standing, key_problems_by
from evolution.workflows.transactions import locked

MOST_TRACES_TAKEN = 5000


def add_problems(
    *,
    actor: Actor,
    scenario: Scenario,
    examples: Sequence[Example],
    split: Split | None,
    origin: Problem.Origin = Problem.Origin.HAND,
    revive: bool = False,
    for_training: Sequence[Example] = (),
) -> list[Problem]:
    """Adds problems and returns the new ones. With no `split`, they are divided among the three splits.

    It skips what `Stock.why_refused` names. Examples with one input and different answers are all added, to one split,
    as `apply` adds them. Those that are `for_training` are dealt to the train split, unless their session has another.
    """
    require(actor, Permission.CURATE, scenario)
    with locked(scenario):
        key_problems_by(scenario, variables_in_use(scenario, scenario.settings, scenario.applied))
        stock = stock_of(scenario)
        fresh, seed = _fresh(stock, examples, split, revive=revive), scenario.settings.evolution.gepa.seed
        places = {each.asked(stock.variables): Split.TRAIN for each in for_training} | stock.places(fresh)
        assigned = (
            {split: fresh}
            if split
            else assign_splits(fresh, seed=seed, earlier=places, beside=stock.sizes, variables=stock.variables)
        )
        added = [
            _add_to_splits(scenario, example, [place], origin) for place, group in assigned.items() for example in group
        ]
        if added:
            after = {place.value: [each.pk for each in added if place in each.splits] for place in assigned}
            record_event(actor, AuditAction.PROBLEMS_ADDED, scenario, after={"from": origin, **after})
    if split == Split.TEST:
        record_test_exposure(actor, added)
    return added


def _fresh(stock: Stock, examples: Iterable[Example], split: Split | None, *, revive: bool = False) -> list[Example]:
    """Returns the examples that may become problems. Of several with one input and answer, it takes the last."""
    storables = (replace(each, input=storable(each.input), expected=storable(each.expected)) for each in examples)
    usable = (each for each in storables if not stock.why_refused(each, split, revive=revive))
    return list({(stock.key_of(each), each.expected.strip()): each for each in usable}.values())


def correct_problem(*, actor: Actor, problem: Problem, example: Example, reason: str) -> Problem:
    """Replaces a problem with a corrected copy, so that the old one's scores stay valid. Other variables stay too."""
    scenario = problem.scenario
    require(actor, Permission.CURATE, scenario)
    with locked(scenario, problem):
        _require_in_use(problem)
        reason = require_reason(reason)
        example = Example(storable(example.input), storable(example.expected), problem.extra | example.extra)
        if example.digest == problem.digest:
            raise Invalid("Nothing was changed.")
        if example.key_with(scenario.keyed_by) != problem.key:
            _require_unused(scenario, example, is_for_test=problem.in_test)
            inherit_standing(scenario, example, original=problem)
        elif twin := scenario.problems.in_use().filter(digest=example.digest).first():
            raise Invalid(f"Problem {twin.pk} has this input and answer already. Retire this one instead.")
        correction = _add_to_splits(scenario, example, problem.splits, Problem.Origin.HAND)
        correction.corrects, correction.must_pass = problem, problem.must_pass
        correction.source_id = problem.source_id or correction.source_id
        correction.save()
        before = _state(problem)
        _retire(problem)
        record_event(
            actor, AuditAction.PROBLEM_CORRECTED, problem, reason=reason, before=before, after=_state(correction)
        )
    return correction


def retire_problem(*, actor: Actor, problem: Problem, reason: str) -> Problem:
    require(actor, Permission.CURATE, problem.scenario)
    with locked(problem.scenario, problem):
        _require_in_use(problem)
        reason, before = require_reason(reason), _state(problem)
        _retire(problem)
        record_event(actor, AuditAction.PROBLEM_RETIRED, problem, reason=reason, before=before, after=_state(problem))
    return problem


def withdraw_problem(*, actor: Actor, problem: Problem, reason: str) -> None:
    """Takes back the adding of a problem, so that it may be added again. A correction gives way to its original."""
    require(actor, Permission.CURATE, problem.scenario)
    with locked(problem.scenario, problem):
        _require_in_use(problem)
        before = _state(problem)
        if (original := problem.corrects) and not (original.splits or original.erasure_id):
            original.is_curated, original.must_pass = original.origin != Problem.Origin.FILE, problem.must_pass
            original.place_in(problem.splits)
            original.save()
        problem.is_curated = problem.must_pass = False
        problem.place_in([])
        problem.save()
        record_event(actor, AuditAction.PROBLEM_RETIRED, problem, reason=reason, before=before, after=_state(problem))


def set_must_pass(*, actor: Actor, problem: Problem, must_pass: bool) -> Problem:
    require(actor, Permission.DECIDE, problem.scenario)
    with locked(problem.scenario, problem):
        require_unarchived(problem.scenario)
        _require_in_use(problem)
        if problem.must_pass != must_pass:
            before, problem.must_pass = _state(problem), must_pass
            problem.save(update_fields=["must_pass"])
            action = AuditAction.PROBLEM_MARKED_MUST_PASS if must_pass else AuditAction.PROBLEM_UNMARKED_MUST_PASS
            record_event(actor, action, problem, before=before, after=_state(problem))
    return problem


def _add_to_splits(scenario: Scenario, example: Example, splits: list[Split], origin: Problem.Origin) -> Problem:
    if cause := scenario.settings.evolution.evaluate.why_unscorable(example):
        raise Invalid(cause)
    problem = store_problem(scenario, example, origin=origin)
    if not problem.input:
        raise Invalid("This input was erased, so it cannot be a problem again.")
    problem.origin, problem.is_curated = origin, True
    if example.source:
        problem.source_id = example.source.trace
    problem.place_in(splits)
    problem.save()
    return problem


def _require_unused(scenario: Scenario, example: Example, *, is_for_test: bool) -> None:
    twins, key = scenario.problems.filter(input_key=example.key), example.key_with(scenario.keyed_by)
    if twin := next((each for each in twins.in_use() if each.key == key), None):
        raise Invalid(f"Problem {twin.pk} has this input already.")
    if twins.erased().exists():
        raise Invalid("This input was erased, so it cannot be a problem again.")
    if is_for_test and {key, example.key} & seen_keys(scenario):
        raise Invalid("A search has seen this input, so it cannot be a test problem.")


def _retire(problem: Problem) -> None:
    problem.is_curated, problem.must_pass = True, False
    problem.place_in([])
    problem.save()


def _require_in_use(problem: Problem) -> None:
    if not problem.splits:
        raise Stale(f"Problem {problem.pk} is retired.")


def _state(problem: Problem) -> dict[str, object]:
    """Describes a problem for the audit log. The text is left out, since the log must not reveal a test problem."""
    return {"problem": problem.pk, "digest": problem.digest, "splits": problem.splits, "must_pass": problem.must_pass}


@dataclass(frozen=True)
class ConversionPlan:
    """What some traces would make."""

    traces: int
    sampled: int
    """How many of them were looked at. Of very many, that is a random sample of their sessions."""
    ready: list[Example]
    unanswered: list[Trace]
    """Those that lack only an answer which the scorer can go by."""
    corrected: list[Example]
    """Those of the ready ones whose answer is a rater's."""
    without_input: int
    missing: list[set[str]]
    """For each trace that cannot be replayed, the variables that it lacks."""

    @property
    def repeated(self) -> int:
        return self.sampled - len(self.ready) - len(self.unanswered) - self.without_input - len(self.missing)

    @property
    def left_out(self) -> str:
        causes = {
            f"beyond a random sample of {self.sampled:,}": self.traces - self.sampled,
            "with an input that is repeated, in use or retired": self.repeated,
            "with no input": self.without_input,
            "with no answer that the scorer could go by": len(self.unanswered),
            f"with no value for {listed(set().union(*self.missing))}, which the runner needs": len(self.missing),
        }
        told = "; ".join(f"{number:,} {cause}" for cause, number in causes.items() if number)
        return told and f"Left out: {told}."


@dataclass(frozen=True)
class Conversion:
    added: int
    plan: ConversionPlan

    def __str__(self) -> str:
        refused = len(self.plan.ready) - self.added
        sealed = f"Left out {refused:,} more, which a search has seen or whose session is in another split."
        made = f"Made {counted(self.added, 'problem')}."
        return " ".join(filter(None, [made, self.plan.left_out, sealed if refused else ""]))


def plan_conversion(
    scenario: Scenario, traces: QuerySet[Trace], answers: Mapping[int, str] | None = None
) -> ConversionPlan:
    """Sorts traces by what they would make. `answers` are those that a person typed, by trace.

    Failing that, the answer is a rater's correction, the trace's expected answer, or the output of a trace that passed
    if the scorer needs one. It is never an output that a person has failed for that input.
    """
    scoring, sample = scenario.settings.evolution.evaluate, traces.order_by("session__tiebreaker", "id")
    found = sorted(sample[:MOST_TRACES_TAKEN], key=lambda each: each.pk)
    needed, with_input = needed_variables(scenario, scenario.settings), [each for each in found if each.input.strip()]
    answered: list[Example] = []
    corrected: list[Example] = []
    unanswered, missing, rated = {}, [], RatedAnswers.of(scenario)
    for trace in with_input:
        typed, example = storable((answers or {}).get(trace.pk, "")).strip(), example_of(trace, scenario.settings)
        served = trace.output if trace.passed and not scoring.needs_no_answer else ""
        given = next((each for each in (trace.expected, served) if each and not rated.is_failed(example, each)), "")
        correction = "" if typed else rated.corrections.get(trace.pk, "")
        example = replace(example, expected=typed or correction or given)
        if names := needed.missing_from(example):
            missing.append(names)
        elif not (example.expected or scoring.needs_no_answer):
            # In a data file a blank can mean no labels or no call. In a trace it means that nobody has said.
            unanswered[example.digest] = example, trace
        elif not (cause := scoring.why_unscorable(example)):
            (corrected if correction else answered).append(example)
        elif typed:
            raise Invalid(f"The answer “{shorten(typed, 60)}” cannot be used. {cause}")
        else:
            unanswered[example.digest] = example, trace
    stock = stock_of(scenario, variables_in_use(scenario, scenario.settings, scenario.applied))
    fresh = _fresh(stock, [*(example for example, _ in unanswered.values()), *answered, *corrected], None)
    # Traffic answers one input in many ways, and one of them makes the problem.
    by_raters = {each.digest for each in corrected}
    fresh = list(
        {stock.key_of(each): each for each in sorted(fresh, key=lambda each: each.digest in by_raters)}.values()
    )
    return ConversionPlan(
        traces=traces.count(),
        sampled=len(found),
        ready=[each for each in fresh if each.digest not in unanswered],
        unanswered=[unanswered[each.digest][1] for each in fresh if each.digest in unanswered],
        corrected=[each for each in fresh if each.digest in by_raters],
        without_input=len(found) - len(with_input),
        missing=missing,
    )


def problems_from_traces(
    *,
    actor: Actor,
    scenario: Scenario,
    traces: QuerySet[Trace],
    split: Split | None,
    answers: Mapping[int, str] | None = None,
) -> Conversion:
    """Creates problems from traces, as `plan_conversion` describes."""
    require(actor, Permission.CURATE, scenario)
    with locked(scenario):
        plan = plan_conversion(scenario, traces, answers)
        origin = Problem.Origin.TRAFFIC
        added = add_problems(
            actor=actor, scenario=scenario, examples=plan.ready, split=split, origin=origin, for_training=plan.corrected
        )
    return Conversion(len(added), plan)
