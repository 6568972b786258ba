"""Makes people's ratings the problems of a judge's scenario."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid
from evolution.core.problems import SHARES, Example, Split, most_open
from evolution.core.ratings.agreement import settled
from evolution.core.ratings.judges import Judge, judge_named
from evolution.core.scorers.rubrics import FAIL, PASS, material_for
from evolution.core.text import as_text, counted, digest
from evolution.models import Actor, Problem, RatedCase, Rating, Scenario, Trace
from evolution.models.bulk import insert_rows, update_rows
from evolution.models.problems import SPLIT_FIELDS
from evolution.queries.ratings.judges import cases_of
from evolution.queries.ratings.outputs import example_behind, example_to_judge
from evolution.queries.ratings.settled import OutputId, by_output, rated_outputs
from evolution.queries.search.seal import held_back_ids
from evolution.workflows.audit import record_event
from evolution.workflows.search.seal import record_seen


@dataclass(frozen=True)
class Case:
    """What the judge would be shown of one output, or of several that are the same, and people's verdict on it."""

    example: Example
    input_key: int
    outputs: list[OutputId]
    sessions: set[int]
    """Those that its outputs came from, directly or through a problem."""


@dataclass(frozen=True)
class Intake:
    cases: list[Case]
    left_out: Counter[str]
    is_simulated: bool

    @property
    def note(self) -> str:
        causes = "; ".join(f"{counted(number, 'rated output')} {cause}" for cause, number in self.left_out.items())
        return causes and f"Left out {causes}."


def take_in_ratings(actor: Actor, own: Scenario) -> Intake:
    """Adds problems for new and changed ratings, and retires those that no longer hold. Needs the scenario's lock.

    All outputs for one input or of one session share a split, which never changes.
    """
    parent = Scenario.objects.get(judge_scenarios=own)
    if (judge := judge_named(parent.settings, own.judge_name)) is None:
        raise Invalid(f"{parent} no longer has the judge {own.judge_name!r}, so this rubric is not used.")
    intake = _intake(parent, judge, own)
    splits = _deal(own, intake.cases)
    added, retired = _store_problems(
        own, {case.example.digest: (case, splits[case.input_key]) for case in intake.cases}
    )
    # A rubric may come to quote these inputs, so they can no longer be sealed in the parent's test split.
    record_seen(parent, (case.input_key for case in intake.cases if splits[case.input_key] != Split.TEST))
    if intake.is_simulated and not own.settings.simulated:
        own.stored_settings = own.stored_settings | {"simulated": True}
        own.save(update_fields=["stored_settings"])
    if added or retired:
        after = {"from": Problem.Origin.RATING, "added": added, "retired": retired}
        record_event(actor, AuditAction.PROBLEMS_ADDED, own, reason=intake.note, after=after)
    return intake


def _intake(parent: Scenario, judge: Judge, own: Scenario) -> Intake:
    rated, left_out = rated_outputs(parent), Counter[str]()
    held_back = held_back_ids(parent)
    problems = parent.problems.values_list("pk", "input_key", "source__session", "in_test")
    sealed = [(key, session) for pk, key, session, in_test in problems if in_test or pk in held_back]
    sealed_keys, sealed_sessions = {key for key, _ in sealed}, {session for _, session in sealed if session}
    sources, given = {pk: session for pk, _, session, _ in problems}, by_output(parent.ratings.all())
    sessions = {
        output: shown.session_id if isinstance(shown := first.output, Trace) else sources[shown.problem_id]
        for output, (first, *_) in given.items()
    }
    earlier = {
        OutputId(trace, evaluation): (text, key)
        for trace, evaluation, text, key in cases_of(own).values_list(
            "trace_id", "evaluation", "problem__input", "input_key"
        )
    }
    alike: dict[tuple[str, int], dict[OutputId, list[Rating]]] = defaultdict(dict)
    for output, ratings in given.items():
        # A problem outlives its trace's texts, as one made from traffic does.
        text, key = _shown(parent, judge, ratings[0]) or earlier.get(output, ("", 0))
        if not text:
            left_out["with no input or no reply to judge"] += 1
        elif key in sealed_keys or sessions[output] in sealed_sessions:
            left_out[f"whose input is sealed in {parent}"] += 1
        else:
            alike[text, key][output] = ratings
    cases = []
    for (text, key), outputs in alike.items():
        if (passed := settled([vote for each in outputs for vote in rated[each].votes])) is None:
            left_out["on which the raters tied"] += len(outputs)
            continue
        remarks = dict.fromkeys(_remarks([each for group in outputs.values() for each in group], passed=passed))
        example = Example(text, PASS if passed else FAIL, {"comments": " ".join(remarks)} if remarks else {})
        cases.append(Case(example, key, list(outputs), {sessions[each] for each in outputs} - {None}))
    return Intake(cases, left_out, any(rated[each].is_simulated for case in cases for each in case.outputs))


def _shown(parent: Scenario, judge: Judge, rating: Rating) -> tuple[str, int] | None:
    """Returns all that the judge is shown of a rated output, and the key of the input that it answered."""
    output = rating.output
    example, key = example_to_judge(parent, output), example_behind(parent, output).key
    if not (example.input.strip() and output.output.strip()):
        return None
    transcript = output.messages if isinstance(output, Trace) else output.transcript
    return as_text(material_for(example, output.output, transcript if judge.sees_transcript else ())), key


def _remarks(ratings: list[Rating], *, passed: bool) -> Iterator[str]:
    """Yields what the majority said, since a dissenter's reasons would argue against the expected verdict."""
    for rating in (each for each in ratings if each.passed == passed):
        if rating.comment:
            yield rating.comment
        if rating.expected:
            yield f"A right answer is: {rating.expected}"


def _deal(own: Scenario, cases: list[Case]) -> dict[int, Split]:
    """Gives each new input the split of its session, or else the one that is furthest below its share."""
    splits = {key: Split(split) for key, split in cases_of(own).values_list("input_key", "split")}
    sizes, of_session = Counter(splits.values()), defaultdict[int, set[Split]](set)
    for case in sorted(cases, key=lambda case: (case.input_key not in splits, digest(case.input_key))):
        if case.input_key not in splits:
            taken = most_open({split for session in case.sessions for split in of_session[session]})
            splits[case.input_key] = split = taken or min(SHARES, key=lambda split: sizes[split] / SHARES[split])
            sizes[split] += 1
        # An input that many sessions share, such as a greeting, would draw them all into one split.
        if len(case.sessions) == 1:
            of_session[min(case.sessions)].add(splits[case.input_key])
    return splits


def _store_problems(own: Scenario, wanted: dict[str, tuple[Case, Split]]) -> tuple[int, int]:
    """Returns how many problems it added and how many it retired. Those that a person placed or retired stay so."""
    stored = {each.digest: each for each in own.problems.defer("input", "expected", "extra")}
    new, moved = [], []
    for key, (case, split) in wanted.items():
        if key not in stored:
            texts = {"input": case.example.input, "expected": case.example.expected, "extra": case.example.extra}
            new.append(Problem(scenario=own, digest=key, input_key=case.example.key, origin="rating", **texts))
            new[-1].place_in([split])
    for key, problem in stored.items():
        splits = [wanted[key][1]] if key in wanted else []
        if problem.origin == Problem.Origin.RATING and not problem.is_curated and problem.splits != splits:
            problem.place_in(splits)
            moved.append(problem)
    insert_rows(new)
    update_rows(moved, SPLIT_FIELDS.values())
    ids = dict(own.problems.values_list("digest", "pk"))
    linked = set(cases_of(own).values_list("problem", "trace_id", "evaluation"))
    RatedCase.objects.bulk_create(
        RatedCase(problem_id=ids[key], trace_id=trace, evaluation_id=evaluation, input_key=case.input_key, split=split)
        for key, (case, split) in wanted.items()
        for trace, evaluation in case.outputs
        if (ids[key], trace, evaluation) not in linked
    )
    retired = sum(not each.splits for each in moved)
    return len(new) + len(moved) - retired, retired
