"""The `tool_call` scorer: pairs the calls that were made with those that were expected, in any order."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from evolution.core.problems import Example
from evolution.core.replies import after_reasoning, unfenced
from evolution.core.scorers.base import Grade, ScorerOptions
from evolution.core.scorers.structures import faults_in, is_same
from evolution.core.text import as_text, shorten


class Call(NamedTuple):
    name: str
    arguments: Any

    def __str__(self) -> str:
        return self.name if self.arguments is None else f"{self.name} with {shorten(as_text(self.arguments), 1000)}"


def tool_call(example: Example, reply: str, options: ScorerOptions) -> Grade:
    expected = _expected_calls(example.expected)
    given = _given_calls(reply, wanted=len(expected))
    if not expected:
        if given:
            return Grade(0, f"Wrong. It called {_listed(given)}, and no tool should be called.")
        return Grade(1, "Right. No tool should be called.")
    pairs, extra, missing = _paired(given, expected)
    count = max(len(given), len(expected))
    faults = [pair.feedback for pair in pairs if pair.score < 1]
    if extra and missing:
        faults.append(f"It called {_listed(extra)}, and should call {_listed(missing)}.")
    elif extra:
        faults.append(f"It should not also call {_listed(extra)}.")
    elif missing:
        faults.append(f"It {'should also' if given else 'called no tool, and should'} call {_listed(missing)}.")
    feedback = f"Wrong. {' '.join(faults)}" if faults else f"Right. It should call {_listed(expected)}."
    return Grade(sum(pair.score for pair in pairs) / count, feedback, scores={"name": len(pairs) / count})


def check_tool_call(expected: str, options: ScorerOptions) -> str | None:
    try:
        _expected_calls(expected)
    except (ValueError, RecursionError):
        form = '{"name": ..., "arguments": {...}}, a list of those, or null for no call'
        return f"The tool_call scorer needs {form}, and expected is {shorten(expected.strip(), 100)!r}."
    return None


def _paired(given: list[Call], expected: list[Call]) -> tuple[list[Grade], list[Call], list[Call]]:
    """Pairs calls of one tool, the closest first. Returns each pair's grade, and the calls left on either side."""
    made, wanted, pairs = dict(enumerate(given)), dict(enumerate(expected)), []
    grades = {(m, w): _compared(made[m], wanted[w]) for m in made for w in wanted if made[m].name == wanted[w].name}
    # An expected call with no arguments fits any, so it picks after those that have them.
    for m, w in sorted(grades, key=lambda pair: (expected[pair[1]].arguments is None, -grades[pair].score)):
        if m in made and w in wanted:
            pairs.append(grades[m, w])
            del made[m], wanted[w]
    return pairs, list(made.values()), list(wanted.values())


def _compared(given: Call, expected: Call) -> Grade:
    if expected.arguments is None or is_same(given.arguments, expected.arguments):
        return Grade(1, "")
    if not isinstance(given.arguments, dict):
        return Grade(0, f"Its arguments are no JSON object, and it should call {expected}.")
    faults = faults_in(given.arguments, expected.arguments)
    faults |= {name: f"{name} should be left out" for name in given.arguments if name not in expected.arguments}
    feedback = f"It rightly called {given.name}, but {shorten('; '.join(faults.values()), 2000)}."
    return Grade(1 - len(faults) / len(given.arguments | expected.arguments), feedback)


def _listed(calls: list[Call]) -> str:
    return shorten(" and ".join(map(str, calls)), 3000)


def _given_calls(reply: str, *, wanted: int) -> list[Call]:
    """Reads one reply's calls, or a list of several replies'. Replies after those that were asked for do not count."""
    calls: list[Call] = []
    reply = after_reasoning(reply)
    with suppress(ValueError, RecursionError):
        value = json.loads(unfenced(reply) if reply.lstrip().startswith("```") else reply)
        is_several = isinstance(value, list) and all(isinstance(each, list) for each in value)
        for each in value if is_several else [value]:
            if len(calls) < max(wanted, 1):
                # A reply such as {"name": "Ada"} is an answer, and no call.
                calls += [call for call in _calls_in(each) if call.arguments is not None]
    return calls


def _expected_calls(expected: str) -> list[Call]:
    value = json.loads(expected.strip() or "null")
    calls = [] if value is None else _calls_in(value)
    if not all(isinstance(call.arguments, dict | None) for call in calls):
        raise ValueError
    return calls


def _calls_in(value: Any) -> list[Call]:
    """Reads a call or a list of them, in our form or in OpenAI's. Raises ValueError for anything else."""
    match value:
        case [*calls] | {"tool_calls": [*calls]}:
            return [call for each in calls for call in _calls_in(each)]
        case {"function": dict(function)}:
            return _calls_in(function)
        case {"name": str(name), "arguments": arguments}:
            with suppress(ValueError, TypeError):
                arguments = json.loads("{}" if arguments == "" else arguments)
            return [Call(name, arguments)]
        case {"name": str(name)} if len(value) == 1:
            return [Call(name, None)]
    raise ValueError
