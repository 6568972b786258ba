"""Finds the part of a model's reply that was asked for."""

import json
import re
from typing import Any

REASONING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?(?:</\1>|\Z)", re.DOTALL)
# A fence can open after chatter on its line, and close straight after the text.
OPENING_FENCE = re.compile(r"(`{3,})[\w+.-]*[ \t]*\n")
INLINE_BLOCK = re.compile(r"```(.+)```", re.DOTALL)


def without_reasoning(reply: str) -> str:
    """Drops a leading reasoning block. If it never ends, nothing is left."""
    return REASONING.sub("", reply)


def fenced(text: str) -> str:
    """Wraps a text in a fence longer than any that it holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def unfenced(reply: str) -> str:
    """What stands between the first fence and the last, so that fences inside survive."""
    opening = OPENING_FENCE.search(reply)
    inline = INLINE_BLOCK.search(reply)
    if opening is None or (inline and inline.start() < opening.start()):
        return (inline[1] if inline else reply).strip()
    rest = reply[opening.end() :]
    inside, closing, _ = rest.rpartition(opening[1])
    return (inside.rstrip("`") if closing else rest).strip("\n").rstrip()


def first_json(reply: str) -> Any:
    """The whole reply as JSON, or else the first object or array in it. Raises ValueError if there is none."""
    try:
        return json.loads(unfenced(reply))
    except ValueError:
        for start in re.finditer(r"[{\[]", reply):
            try:
                return json.JSONDecoder().raw_decode(reply, start.start())[0]
            except ValueError:
                continue
        raise
