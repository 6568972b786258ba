"""Looks at a data file, and suggests its columns, a scorer and a first prompt. People see and can change each guess."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean, median_low
from typing import IO

from evolution.core.dialects import is_messages
from evolution.core.errors import Invalid
from evolution.core.inputs import decoded, prompt_in, turns_of
from evolution.core.problems import Example, Split, assign_splits
from evolution.core.scorers import SCORERS
from evolution.core.scorers.answers import acceptable, composed, folded
from evolution.core.scorers.labels import distinct_labels
from evolution.core.text import as_text, counted
from evolution.core.variables import TOOL_RESULTS
from evolution.formats.files import OtherKindOfFile, Unreadable, UserFile
from evolution.formats.scenarios import conventions
from evolution.formats.scenarios.datasets import Columns, Reading, to_examples, usable_rows
from evolution.formats.tabular import read_rows, sheets_of
from evolution.formats.tabular.rows import HEADER_WITHIN_ROWS, KeyColumn, Row, column_key

# Each list has the likeliest name first.
INPUTS = (
    "input",
    *conventions.CHAT_COLUMNS,
    "question",
    "text",
    "message",
    "query",
    "prompt",
    "problem",
    "utterance",
    "body",
)
ANY_OF = ("ideal", "references", "answers", "acceptable_answers")
ANSWERS = (
    *("expected", *conventions.ANSWER_COLUMNS, "expected_answer", "ground_truth", "gold", "reference", "answer"),
    *(*ANY_OF, "target", "label", "labels", "category", "categories", "class", "intent", "intents", "tags"),
    *("sentiment", "solution", "output", "completion", "response"),
)
CONTEXT = (
    *("input", "question", "instruction", "context", "contexts", "passage", "document"),
    *("subject", "title", "history", "choices", "options"),
)
BOOKKEEPING = re.compile(
    r"(.*[ _.-])?(id|uuid)|index|idx|row|#|split|metadata|remarks|(created|updated).?at|__.*", re.I
)
# A row that was cut at the wrong delimiter still holds the right one.
COLUMN_NAME = re.compile(r"[^;\t|]{0,100}")
PLAIN_NUMBER = re.compile(r"\s*[-+]?[$€£]?\d[\d.,/ \xa0\u202f]*%?\s*|.*####[^#\n]+\s*", re.DOTALL)

PLAIN_PROMPT = "Help the user with their request."
CHECK_COLUMNS = "Check the columns' names."
ROWS_LOOKED_AT, SHEETS_LOOKED_AT = 1000, 20
MOST_LABELS, MOST_WORDS_IN_A_SHORT_ANSWER = 200, 6


@dataclass(frozen=True)
class Suggestion:
    columns: Columns
    scorer: str
    why: str
    """What it is about the answers that suits the scorer."""
    examples: list[Example]
    """The rows as they are written, which no scorer has checked."""


class AnyColumn(KeyColumn):
    """Finds a header whose names are not known."""

    def find_header(self, rows: Iterable[Sequence[str]]) -> tuple[int, Sequence[str]] | None:
        """Takes the first row of short names that is as wide as the rows below it, which a title is not."""
        first = list(islice(rows, HEADER_WITHIN_ROWS))
        widths = [max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0) for cells in first]
        for index, cells in enumerate(first):
            below = [width for width in widths[index + 1 :] if width]
            is_names = all(COLUMN_NAME.fullmatch(cell) for cell in cells)
            if below and is_names and widths[index] >= median_low(below):
                return index, cells
        return None

    def no_header(self, file: UserFile) -> OtherKindOfFile:
        return OtherKindOfFile(file.name, "It needs a header that names its columns, and rows below that.")


def likeliest_sheet(file: UserFile) -> str:
    """Picks the longest of a workbook's sheets that has a column of answers, or none if they are all one table."""
    if len(sheets := sheets_of(file)) < 2:
        return ""
    tables = {}
    for sheet in sheets[:SHEETS_LOOKED_AT]:
        with suppress(Unreadable):
            if rows := usable_rows(islice(read_rows(file, AnyColumn(INPUTS, sheet=sheet)), ROWS_LOOKED_AT), []):
                tables[sheet] = frozenset(map(column_key, rows[0].value)), len(rows)
    if len(tables) == len(sheets) and len({names for names, _ in tables.values()}) == 1:
        return ""
    return max(tables, key=lambda each: (bool(_first_named(ANSWERS, tables[each][0])), tables[each][1]), default="")


def suggest(source: Path | IO[bytes], columns: Columns | None = None, *, sheet: str = "") -> Suggestion:
    """Suggests how to read and score a file. Given `columns`, it suggests only the scorer."""
    file = UserFile.of(source)
    key = KeyColumn(columns.inputs, CHECK_COLUMNS, sheet=sheet) if columns else AnyColumn(INPUTS, sheet=sheet)
    if not (rows := usable_rows(read_rows(file, key), [])):
        raise Invalid(f"{file.name}: The file holds no problems.")
    columns = (columns or _columns_of(rows[:ROWS_LOOKED_AT])).model_copy(update={"sheet": sheet})
    examples = to_examples(rows, Reading(columns, advice=CHECK_COLUMNS))
    answers = [each.expected for each in examples]
    if conventions.is_langfuse_item(rows[0].value if isinstance(rows[0].value, dict) else {}):
        answers = conventions.plain_answers(answers, from_table=rows[0].from_table)
    scorer, why = _scorer_for(answers, columns)
    if scorer != "judge" and not SCORERS[scorer].allows_blank and fmean(not each.strip() for each in answers) > 0.5:
        scorer, why = "judge", "most rows have no expected answer"
    return Suggestion(columns, scorer, why, examples)


def _columns_of(rows: list[Row]) -> Columns:
    cells: dict[str, list[str]] = {}
    for row in rows:
        for name, value in row.value.items() if isinstance(row.value, dict) else ():
            cells.setdefault(name, []).append("" if value is None else as_text(value))
    answer = _first_named(ANSWERS, cells)
    others = [name for name in cells if name not in (answer, TOOL_RESULTS) and not BOOKKEEPING.fullmatch(name)]
    if not others:
        return Columns()
    main = _first_named(INPUTS, others) or max(others, key=lambda name: fmean(map(len, cells[name])))
    if is_messages(decoded(cells[main][0])) or (answer and conventions.is_langfuse_item(cells)):
        return Columns(input=main, expected=answer or "expected")
    if answer == conventions.PROMPTFOO_ANSWER:
        return Columns(input=_one_or_list(others), expected=answer)
    context = [name for name in others if name == main or _first_named(CONTEXT, [name])]
    last = max(map(others.index, context)) + 1
    if answer or last == len(others):
        # A column of unknown use may hold the answer, so it is not sent.
        return Columns(input=_one_or_list(context), expected=answer or "expected")
    # With no name to go by, a table reads from left to right: what is given, and then what is wanted.
    return Columns(input=_one_or_list(others[:last]), expected=_one_or_list(others[last:]))


def _first_named(wanted: Sequence[str], names: Iterable[str]) -> str | None:
    by_key = {column_key(name): name for name in names}
    return next((by_key[key] for key in map(column_key, wanted) if key in by_key), None)


def _one_or_list(names: list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else names


def _nearly_all(truths: Iterable[object]) -> bool:
    """Allows one exception in ten rows or more, and one in twenty of many."""
    counts = Counter(map(bool, truths))
    return counts[False] <= max(counts.total() // 20, counts.total() >= 10)


def _scorer_for(answers: list[str], columns: Columns) -> tuple[str, str]:
    """Returns the scorer that suits these answers, with the reason. A few odd ones do not change it."""
    if not (given := [answer for answer in answers if answer.strip()]):
        return "judge", "there are no expected answers"
    if columns.expected == conventions.PROMPTFOO_ANSWER and any(map(conventions.ASSERTION.match, given)):
        scorer, *others = {conventions.scorer_asserted(answer) for answer in given} - {None}
        if scorer and not others:
            return scorer, "the answers are promptfoo's assertions of that"
        return "judge", "no rule could match these answers"
    values = [conventions.decoded(answer) for answer in given]
    objects = [value for value in values if isinstance(value, dict)]
    calls = [*objects, *(item for value in values if isinstance(value, list) for item in value)]
    is_calls = calls and all(isinstance(call, dict) and call.keys() == {"name", "arguments"} for call in calls)
    if is_calls and _nearly_all(isinstance(value, dict | list) for value in values):
        return "tool_call", "the answers are tool calls"
    if _nearly_all(isinstance(value, dict) for value in values):
        return "json", "each answer has named fields"
    if _nearly_all(isinstance(value, list) for value in values) and not _first_named(ANY_OF, columns.answers):
        is_flat = not any(isinstance(item, dict | list) for item in calls)
        return ("set", "each answer is a list of items") if is_flat else ("json", "each answer is JSON")
    texts = [text for answer in given for text in acceptable(answer)]
    if _nearly_all(map(PLAIN_NUMBER.fullmatch, texts)):
        return "number", "each answer is a number, or ends in one after ####"
    if is_calls or fmean(len(text.split()) for text in texts) > MOST_WORDS_IN_A_SHORT_ANSWER:
        return "judge", "the answers are too long to match word for word"
    if 1 < len(labels := distinct_labels(given)) <= min(MOST_LABELS, len(given) / 2) and len(texts) == len(given):
        return "label", f"the answers are {counted(len(labels), 'label')} that repeat"
    return "exact", "the answers are short texts"


def first_prompt(scorer: str, examples: list[Example]) -> str:
    """Returns the system prompt that all rows share, or else one that says what form the answer takes.

    That draws on no row that will be dealt into the test.
    """
    prompt, *others = {prompt_in(turns_of(each.input) or [])[0] for each in examples}
    if prompt and not others and len(examples) > 1:
        return prompt
    splits = assign_splits(examples, seed=0, earlier={})
    answers = [each.expected for each in (*splits[Split.TRAIN], *splits[Split.VALIDATION]) if each.expected.strip()]
    values = [conventions.decoded(answer) for answer in answers]
    match scorer:
        case "label":
            return f"Reply with the one label that fits best: {', '.join(distinct_labels(answers))}."
        case "set":
            listed = (composed(as_text(item)) for value in values if isinstance(value, list) for item in value)
            items = sorted({folded(item): item for item in listed}.values())
            choices = f" Choose from: {', '.join(items)}." if len(items) <= MOST_LABELS else ""
            return f"Reply with a JSON list of all that apply, which may be empty.{choices}"
        case "json" if names := dict.fromkeys(name for each in values if isinstance(each, dict) for name in each):
            has_blanks = any("" in each.values() for each in values)
            blank = ' Give each as text, and "" for one that is not stated.' if has_blanks else ""
            return f"Reply with one JSON object that has these fields: {', '.join(names)}.{blank}"
        case "json":
            return "Reply with JSON alone."
        case "number":
            return "Solve the problem, and end your reply with the answer as a number."
        case "exact":
            return "Reply with the answer alone."
    return PLAIN_PROMPT
