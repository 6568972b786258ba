"""Production traces that a search can learn from."""

from collections import Counter
from collections.abc import Collection, Iterator

from django.db.models import Q, QuerySet

from evolution.agents.reflection_prompts import Case
from evolution.core.inputs import prompt_in, turns_of, with_listed_columns, words_of
from evolution.core.problems import Example, Source
from evolution.core.scorers.rubrics import INSTRUCTIONS_VARIABLE
from evolution.core.settings.scenario import Settings
from evolution.core.templates import listed
from evolution.core.text import counted, digest
from evolution.core.traffic.context import tool_results
from evolution.core.traffic.traces import PRODUCTION
from evolution.core.variables import TOOL_RESULTS, variables_given
from evolution.formats.scenarios.conventions import split_off_answer
from evolution.models import Problem, Run, Scenario, Trace, Variant
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.seal import sessions_of
from evolution.queries.traffic.chat import with_history
from evolution.queries.traffic.variables import NeededVariables, needed_variables

MOST_TRACES_READ = 5000
MOST_SERVED_INPUTS = 500


def without_held_out(scenario: Scenario, traces: QuerySet[Trace]) -> Iterator[Trace]:
    """Leaves out those that would show reflection a validation or test problem, or an erased one.

    That is a trace with such a problem's input, or from the session that it was made from.
    """
    barred = _barred(scenario)
    traces = traces.exclude(session__in=sessions_of(barred))
    for start in range(0, MOST_TRACES_READ, 100):
        if not (batch := [(example_of(each, scenario.settings).key, each) for each in traces[start : start + 100]]):
            return
        found = set(barred.filter(input_key__in=[key for key, _ in batch]).values_list("input_key", flat=True))
        yield from (trace for key, trace in batch if key not in found)


def held_out_among(scenario: Scenario, sessions: Collection[int]) -> set[int]:
    """Finds those of these sessions of which any part would show reflection such a problem."""
    if not (barred := _barred(scenario)).exists():
        return set()
    traces = Trace.objects.filter(session__in=sessions).iterator()
    keys = [(example_of(trace, scenario.settings).key, trace.session_id) for trace in traces]
    found = set(barred.filter(input_key__in={key for key, _ in keys}).values_list("input_key", flat=True))
    made_from = sessions_of(barred.filter(source__session__in=sessions))
    return {*made_from, *(session for key, session in keys if key in found)}


def _barred(scenario: Scenario) -> QuerySet[Problem]:
    return scenario.problems.filter(Q(in_validation=True) | Q(in_test=True) | Q(input="")).order_by()


def unused_traces(run: Run, variant: Variant, *, count: int) -> list[Trace]:
    """Returns the variant's unused scored traces, newest first and failures before passes.

    The list is empty if there is nothing to fix.
    """
    traces = _with_input(run.scenario, run.settings).filter(session__variant=variant.name, use=None).exclude(output="")
    needed = needed_variables(run.scenario, run.settings)
    failed = _judgeable(run.scenario, needed, traces.filter(passed=False), count)
    if not failed and run.search.skip_perfect_score:
        return []
    passed = _judgeable(run.scenario, needed, traces.filter(passed=True), count - len(failed))
    return list({_question(trace, needed): trace for trace in [*passed, *failed]}.values())


def served_inputs(scenario: Scenario, settings: Settings) -> list[Example]:
    """Returns the latest production inputs, of any variant and outcome, for a scenario with no training split."""
    traces = _judgeable(
        scenario, needed_variables(scenario, settings), _with_input(scenario, settings), MOST_SERVED_INPUTS
    )
    return [example_of(trace, settings) for trace in traces]


def replay_warnings(scenario: Scenario, settings: Settings) -> list[str]:
    """Says which variables the latest traces lack, of those that a search would learn from."""
    if not settings.evolution.gepa.use_traffic:
        return []
    latest = _with_input(scenario, settings)[:MOST_SERVED_INPUTS]
    if not (examples := [example_of(trace, settings) for trace in latest]):
        return []
    needed, warnings = needed_variables(scenario, settings), []
    among = f"of the latest {counted(len(examples), 'trace')}"
    if missing := Counter(frozenset(names) for each in examples if (names := needed.missing_from(each))):
        warnings.append(
            f"{missing.total():,} {among} cannot be replayed without {listed(frozenset().union(*missing))}, "
            "and will not be learnt from. Send `variables` with each trace."
        )
    if doubtful := Counter(frozenset(names) for each in examples if (names := needed.doubtful_in(each))):
        warnings.append(
            f"{doubtful.total():,} {among} will be replayed without {listed(frozenset().union(*doubtful))}, which "
            "the problems have. If your agent reads them, send `variables` with each trace, or set use_traffic: false."
        )
    return warnings


def example_of(trace: Trace, settings: Settings) -> Example:
    """Returns the trace as a problem, in the form of those from the scenario's data file.

    What its tools returned is recorded, so that a replay gets past their calls.
    """
    text, variables, results = with_history(trace, settings), trace.variables, tool_results(trace.messages)
    # An agent may report its history after it has added the reply.
    if (divided := split_off_answer(text)) and divided[1].strip() == trace.output.strip():
        text = divided[0]
    if isinstance(settings.input_columns, list):
        text, variables = with_listed_columns(text, variables, settings.input_columns)
    extra = ({TOOL_RESULTS: results} if results else {}) | variables
    if settings.evolution.has_default_judge and (instructions := prompt_in(trace.messages)[0]):
        extra[INSTRUCTIONS_VARIABLE] = instructions
    return Example(text, trace.expected, extra, Source(trace.pk, trace.session_id))


def instructions_of(trace: Trace) -> str:
    """Returns what the agent was told: the trace's own system prompt, or else the prose of the variant that served."""
    if logged := prompt_in(trace.messages)[0]:
        return logged
    scenario = trace.session.scenario
    served = scenario.variants.filter(name=trace.variant).first() or live_variant(scenario)
    return scenario.settings.prose_in(served.components)


def served_score(trace: Trace, *, perfect: float) -> float:
    return trace.score if trace.score is not None else perfect if trace.passed else 0


def served_case(trace: Trace, settings: Settings, *, perfect: float) -> Case:
    issues = [issue for kind in trace.issues.values() for issue in kind]
    expected = [f"The expected answer is {trace.expected}"] if trace.expected else []
    tags = [f"It is tagged {', '.join(trace.tags.splitlines())}."] if trace.tags else []
    feedback = " ".join(
        filter(None, ["It passed." if trace.passed else "It failed.", trace.feedback, *issues, *tags, *expected])
    )
    text = example_of(trace, settings).input
    asked, later = turns_of(text) or [], list(trace.messages)
    # Each turn of the input is left out once, so that an agent which repeats itself is seen to.
    for turn in filter(later.__contains__, asked):
        later.remove(turn)
    work = [{"role": each["role"], "content": words_of(each)} for each in later]
    score = served_score(trace, perfect=perfect)
    return Case(text, trace.output, score, feedback, work, trace=trace.pk)


def _with_input(scenario: Scenario, settings: Settings) -> QuerySet[Trace]:
    traces = Trace.objects.filter(session__scenario=scenario, environment=PRODUCTION).exclude(input="")
    judgeable = traces if settings.evolution.evaluate.needs_no_answer else traces.exclude(expected="")
    return judgeable.order_by("-session__started_at", "-id")


def _judgeable(scenario: Scenario, needed: NeededVariables, traces: QuerySet[Trace], count: int) -> list[Trace]:
    """Returns up to `count` traces that the runner can replay and the scorer can score, with no question twice."""
    found: dict[str, Trace] = {}
    for trace in without_held_out(scenario, traces) if count else []:
        example, scoring = example_of(trace, needed.settings), needed.settings.evolution.evaluate
        if trace.input.strip() and not needed.missing_from(example) and not scoring.why_unscorable(example):
            found.setdefault(_question(trace, needed), trace)
        if len(found) == count:
            break
    return list(found.values())


def _question(trace: Trace, needed: NeededVariables) -> str:
    example = example_of(trace, needed.settings)
    given = variables_given(needed.settings, needed.content, example)
    return digest([example.input, {name: value for name, value in given.items() if name != TOOL_RESULTS}])
