"""A session as one chat. A trace may repeat all that was said before it, and only what it adds is shown."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from evolution.core.inputs import INSTRUCTING, Message, as_input, fields_of, prompt_in, turns_of, words_of
from evolution.core.problems import Example
from evolution.core.requests import request_for
from evolution.core.settings.scenario import Settings
from evolution.core.text import as_text
from evolution.core.traffic.exchanges import question_in
from evolution.models import Trace, Variant

MOST_EARLIER_TRACES = 100


@dataclass(frozen=True)
class Line:
    """A message. Two are the same if they have the same role and words."""

    role: str
    words: str
    message: Message = field(compare=False)
    place: int = field(default=0, compare=False)
    """Its index in its trace's conversation."""


@dataclass(frozen=True)
class Exchange:
    turn: int
    before: list[Line]
    """All that the trace holds before its reply."""
    reply: list[Line]

    @classmethod
    def of(cls, trace: Trace) -> "Exchange":
        text, recorded = trace.input, _lines(trace.messages)
        # An input of named fields is no message, and is shown apart.
        asked = [] if fields_of(text) else _lines(_asked_in(text))
        # A reply that calls tools is stored as its whole message.
        whole = [turn for turn in turns_of(f"[{trace.output}]") or () if turn["role"] == "assistant"]
        reply = _lines(whole or [{"role": "assistant", "content": trace.output}])
        for lines in (asked, recorded):
            if reply and lines[-1:] == reply:
                lines.pop()
        prompt = next((place for place, line in enumerate(recorded) if line.role not in INSTRUCTING), len(recorded))
        before = [*recorded[:prompt], *_without(asked, recorded), *recorded[prompt:]]
        lines = [replace(line, place=place) for place, line in enumerate(before + reply)]
        return cls(trace.turn, lines[: len(before)], lines[len(before) :])

    @property
    def last_question(self) -> int:
        return max((place for place, line in enumerate(self.before) if line.role == "user"), default=0)

    def added_to(self, previous: "Exchange") -> list[Line]:
        """Returns the messages that are new. A question that is asked again in a later turn is one of them."""
        said, own = previous.before + previous.reply, self.before[self.last_question :]
        is_same_question = own[:1] == previous.before[previous.last_question :][:1]
        is_tool_loop = any(line in own for line in previous.reply) and own[-1].role == "tool"
        if self.turn == previous.turn or (is_same_question and is_tool_loop):
            return _without(self.before, said) + self.reply
        return _without(self.before[: self.last_question], said) + own + self.reply


def new_lines(traces: Iterable[Trace], *, after: Trace | None) -> Iterator[list[Line]]:
    """Yields what each of a session's traces adds to the chat, given the trace that comes before them."""
    previous = Exchange.of(after) if after else Exchange(0, [], [])
    for exchange in map(Exchange.of, traces):
        yield exchange.added_to(previous)
        previous = exchange


def new_messages(traces: Iterable[Trace], *, after: Trace | None) -> Iterator[list[Message]]:
    return ([{"role": line.role, "content": line.words} for line in lines] for lines in new_lines(traces, after=after))


def conversation_of(trace: Trace) -> list[Line]:
    """Returns every message that a trace holds, in order, with its reply last."""
    exchange = Exchange.of(trace)
    return exchange.before + exchange.reply


def own_lines(trace: Trace, settings: Settings) -> list[Line]:
    """Returns a trace's conversation without the worked examples and the template that a replay would add again."""
    lines = conversation_of(trace)
    asked, sent = _lines(_asked_in(trace.input)), _lines(_sent_by_variant(trace, settings) if trace.transcript else [])
    if not (asked and sent) or _without(sent, lines):
        return lines
    question, worded = asked[-1], sent[-1]
    lines = _without(lines, _without(sent[:-1], asked[:-1]))
    # Where a template reworded the question, the lines have it in both forms.
    if worded == question or worded.role != question.role:
        return lines
    return [replace(question, place=line.place) if line == worded else line for line in _without(lines, [question])]


def earlier_turns(trace: Trace, settings: Settings) -> list[Message]:
    """Returns what was said in the session before a trace, unless the trace repeats it."""
    if trace.session.iterations == 1 or _has_history_as_variable(trace):
        return []
    earlier: list[Line] = []
    turn, later = trace.turn, own_lines(trace, settings)
    for previous in trace.session.traces.filter(turn__lt=turn).order_by("-turn", "-iteration")[:MOST_EARLIER_TRACES]:
        # Of a turn's attempts, the customer was left with the last.
        if previous.turn == turn:
            continue
        said = own_lines(previous, settings)
        if sum(line.role == "user" for line in later) > 1 or (said and said[-1] in later[:-1]):
            break
        earlier, turn, later = said + earlier, previous.turn, said
    return [line.message for line in earlier]


def with_earlier_turns(trace: Trace, text: str, settings: Settings) -> str:
    """Puts the session's earlier turns before a trace's input, for someone who is to judge its reply."""
    return as_input([*earlier, *_asked_in(text)]) if text and (earlier := earlier_turns(trace, settings)) else text


def with_history(trace: Trace, settings: Settings) -> str:
    """Returns a trace's input. If that is only a later question, as a span's is, it adds its transcript's turns."""
    text: str = trace.input
    asked = _asked_in(text)
    if len(asked) > 1 or not (trace.turn > 1 or trace.spans) or fields_of(text):
        return text
    *earlier, last = turns_of(question_in(trace.messages)) or asked
    if _has_history_as_variable(trace) or not (earlier and text and words_of(asked[0]) in words_of(last)):
        return text
    added = _sent_by_variant(trace, settings)[:-1]
    earlier = earlier[len(added) :] if earlier[: len(added)] == added else earlier
    return as_text([*earlier, *asked]) if any(turn["role"] == "assistant" for turn in earlier) else text


def _asked_in(text: str) -> list[Message]:
    return turns_of(text) or [{"role": "user", "content": text}]


def _has_history_as_variable(trace: Trace) -> bool:
    return any(turns_of(as_text(value)) for value in trace.variables.values())


def _sent_by_variant(trace: Trace, settings: Settings) -> list[Message]:
    """Returns the messages that a trace's variant makes of its input, after the prompt, if it adds any."""
    if not (settings.kinds or settings.evolution.runner.messages):
        return []
    variant = Variant.objects.filter(scenario__sessions=trace.session_id, name=trace.variant).first()
    # A variant can be older than its component's kind.
    with suppress(ValueError, TypeError):
        example = Example(trace.input, extra=trace.variables)
        return prompt_in(request_for(settings, variant.content, example).get("messages", []))[1] if variant else []
    return []


def _lines(turns: list[Message]) -> list[Line]:
    lines = (Line(turn["role"], words_of(turn), turn) for turn in turns)
    # A tool that returned nothing has still answered its call.
    return [line for line in lines if line.words or line.role == "tool"]


def _without(lines: list[Line], known: list[Line]) -> list[Line]:
    """Leaves out each known line as many times as it is known."""
    counts, new = Counter(known), []
    for line in lines:
        counts[line] -= 1
        if counts[line] < 0:
            new.append(line)
    return new
