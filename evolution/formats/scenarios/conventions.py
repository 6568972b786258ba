"""How other tools write a data set: OpenAI's fine-tuning and evals lines, Langfuse's items and promptfoo's tests."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from evolution.core.inputs import Message, calls_in, text_of, turns_of
from evolution.core.text import as_text, counted, shorten
from evolution.formats.tabular.rows import column_key

CHAT_COLUMNS = ("messages", "contents", "conversations")
LANGFUSE_ANSWER = "expectedOutput"
PROMPTFOO_ANSWER = "__expected"
ANSWER_COLUMNS = ("ideal", LANGFUSE_ANSWER, PROMPTFOO_ANSWER)

ASSERTION = re.compile(
    r"(not-)?("
    r"(equals|i?contains(-all|-any)?|starts-with|regex|javascript|python|fn|eval|grade|llm-rubric|g-eval|factuality"
    r"|model-graded-[a-z]+|similar|levenshtein|rouge-n|bleu|webhook|classifier|answer-relevance|context-[a-z]+)"
    r"(\([\d.]+\))?:"
    r"|(is|contains)-(json|sql|xml|html|refusal|valid-[a-z-]+)(:|\Z)|(latency|cost|perplexity)\([\d.]+\)"
    r")|file://\S+\.(js|py)\b"
)
SCORER_OF_ASSERTION = {"equals": "exact", "contains": "contains", "icontains": "contains", "regex": "regex"}


def scorer_asserted(answer: str) -> str | None:
    """Names the scorer that does what a promptfoo assertion does. It is empty if none does, and None for plain text."""
    return SCORER_OF_ASSERTION.get(found[0].rstrip(":"), "") if (found := ASSERTION.match(answer.strip())) else None


def assertion_warnings(answers: Iterable[str]) -> list[str]:
    """Warns of expected answers that are promptfoo assertions. It names their types, and quotes no answer."""
    found = [match[0] for answer in answers if (match := ASSERTION.match(answer.strip()))]
    if not found:
        return []
    return [
        f"In {counted(len(found), 'problem')}, the expected answer looks like a promptfoo assertion "
        f"({shorten(' '.join(sorted(set(found))), 200)}). Assertions are not run: the scorer gets the whole text, "
        "so a right reply can fail. Keep only the answer, and choose a scorer such as contains, exact or regex."
    ]


def split_off_answer(text: str) -> tuple[str, str] | None:
    """Divides a conversation that ends with the assistant's turn into the turns before it, and that answer."""
    turns = turns_of(text)
    if not turns or len(turns) < 2 or turns[-1]["role"].strip().casefold() != "assistant":
        return None
    # Only fine-tuning takes a weight, and a chat endpoint may refuse it.
    asked = [{name: value for name, value in turn.items() if name != "weight"} for turn in turns[:-1]]
    return as_text(asked), as_expected(turns[-1])


def as_expected(turn: Message) -> str:
    """Writes the assistant's turn as an expected answer: its call, the list of its calls, or else its text."""
    if calls := calls_in(turn):
        return as_text(calls if len(calls) > 1 else calls[0])
    return text_of(turn.get("content"))


def is_langfuse_item(fields: Mapping[str, Any]) -> bool:
    return column_key(LANGFUSE_ANSWER) in map(column_key, fields)


def is_archived(fields: Mapping[str, Any]) -> bool:
    return fields.get("status") == "ARCHIVED" and is_langfuse_item(fields)


def decoded(cell: Any) -> Any:
    """Returns the value of a cell that holds JSON, and any other cell as it is."""
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return cell


def unquoted(cell: str) -> str:
    """Returns the text of a cell that holds a JSON string or null, which is how Langfuse exports them."""
    value = decoded(cell)
    return "" if value is None else as_text(value) if isinstance(value, str) else cell


def plain_answers(answers: list[str], *, from_table: bool) -> list[str]:
    """Reads Langfuse's answers, which may be any JSON. Among texts, an object of one field stands for its value."""
    has_texts = any(answer and isinstance(decoded(answer), str) for answer in answers)
    return [(has_texts and only_value(each)) or (unquoted(each) if from_table else each) for each in answers]


def only_value(answer: str) -> str | None:
    """Returns the text in an object of one field, such as {"answer": "blue"}."""
    value = decoded(answer)
    values = list(value.values()) if isinstance(value, dict) else []
    return as_text(values[0]) if len(values) == 1 and isinstance(values[0], str | int | float) else None
