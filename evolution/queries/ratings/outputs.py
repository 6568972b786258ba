"""What a rating needs to know of its output, whether that is a trace or an evaluation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Q, QuerySet

from evolution.core.inputs import INSTRUCTING, Message, turns_of, words_of
from evolution.core.problems import Example
from evolution.core.ratings.judges import overall_pass_mark
from evolution.core.variables import TOOL_RESULTS, variables_given
from evolution.models import BlindPair, Evaluation, Problem, Rating, Scenario, Trace
from evolution.models.ratings import Output
from evolution.queries.search.replay import example_of
from evolution.queries.traffic.chat import with_earlier_turns

WITH_OUTPUT = ("trace__session", "evaluation__problem")
"""What to select with ratings or draws whose outputs will be read."""

Line = tuple[str, str]
"""A role, and what it said."""


def scenario_of(output: Output) -> Scenario:
    return output.session.scenario if isinstance(output, Trace) else output.problem.scenario


def example_behind(scenario: Scenario, output: Output) -> Example:
    return example_of(output, scenario.settings) if isinstance(output, Trace) else output.problem.example


def example_to_judge(scenario: Scenario, output: Output) -> Example:
    """Returns what a rater or a judge is shown beside a reply. A conversation's turn comes after those before it."""
    example = example_behind(scenario, output)
    if isinstance(output, Evaluation):
        return example
    return replace(example, input=with_earlier_turns(output, example.input, scenario.settings))


def input_key_of(scenario: Scenario, output: Output) -> int | None:
    if isinstance(output, Evaluation):
        return int(output.problem.input_key)
    return example_behind(scenario, output).key if output.input else None


def pass_mark(scenario: Scenario, output: Output) -> float:
    """Returns the score at which a rating passes. It is the scorer's, so that equal scores never disagree."""
    settings = scenario.settings
    if isinstance(output, Trace) and settings.traces.judge:
        return settings.traces.judge.pass_at
    return min(overall_pass_mark(settings), 1)


@dataclass(frozen=True)
class Exchange:
    """An output as a rater reads it, with nothing that tells of its variant or its score."""

    variables: dict[str, Any]
    asked: list[Line]
    work: list[Line]
    """What the agent did between the input and its reply, such as calling tools."""
    reply: str


def exchange_of(scenario: Scenario, output: Output) -> Exchange:
    example = example_to_judge(scenario, output)
    asked = _lines(turns_of(example.input) or [{"role": "user", "content": example.input}])
    if isinstance(output, Trace):
        messages, variables = _lines(output.messages), output.variables
    else:
        # A data file's other columns may hold a label or an earlier verdict.
        messages = _lines(output.transcript)
        variables = variables_given(scenario.settings, output.variant.content, example)
    reply = output.output
    if messages and messages[-1][0] == "assistant" and (not reply or messages[-1][1] == reply):
        reply = messages.pop()[1]
    answered = max((number + 1 for number, (role, _) in enumerate(messages) if role == "user"), default=0)
    # A transcript may hold turns before the input that a replay would leave out.
    if isinstance(output, Trace) and len(asked) <= 1 and asked in ([], messages[:answered][-1:]):
        asked = messages[:answered]
    shown = {name: value for name, value in variables.items() if name != TOOL_RESULTS}
    return Exchange(shown, asked, messages[answered:], reply)


def variables_of_pair(pair: BlindPair) -> dict[str, Any]:
    """Returns the variables that either variant got. Another column may hold a label, or the live variant's reply."""
    proposal, example = pair.proposal, pair.problem.example
    sides = (each.content for each in (proposal.replaces, proposal.variant))
    given = {name for side in sides for name in variables_given(proposal.scenario.settings, side, example)}
    return {name: value for name, value in example.extra.items() if name in given - {TOOL_RESULTS}}


def _lines(turns: Iterable[Message]) -> list[Line]:
    lines = ((turn["role"], words_of(turn)) for turn in turns if turn["role"] not in INSTRUCTING)
    return [line for line in lines if line[1]]


def has_lost_texts(output: Output) -> bool:
    """Says whether its texts were erased, or have outlived `traces.keep_days`."""
    if isinstance(output, Evaluation):
        return not output.problem.input
    return output.session.erased_at is not None or (output.session.is_trimmed and not output.output)


def sealed_behind(scenario: Scenario, shown: Iterable[Output | Rating]) -> QuerySet[Problem]:
    """Selects the test problems that outputs or ratings reveal: those with their inputs, or from their sessions."""
    keys, sessions = set(), set()
    for each in shown:
        keys.add(each.input_key if isinstance(each, Rating) else input_key_of(scenario, each))
        if isinstance(trace := each.trace if isinstance(each, Rating) else each, Trace):
            sessions.add(trace.session_id)
    return scenario.problems.filter(Q(input_key__in=keys - {None}) | Q(source__session__in=sessions), in_test=True)
