"""Finds the part of a model's reply that was asked for."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

# How models open and close their reasoning.
REASONING_MARKS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "thoughts", "reasoning", "seed:think")},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
OPENING, CLOSING = ("|".join(map(re.escape, marks)) for marks in (REASONING_MARKS, REASONING_MARKS.values()))
BLOCKS = "|".join(rf"{re.escape(start)}.*?(?:{re.escape(end)}|\Z)" for start, end in REASONING_MARKS.items())
REASONING = re.compile(rf"\A(?:\s*+(?>{BLOCKS}))++", re.DOTALL | re.IGNORECASE)
# Some chat templates put the opening tag in the prompt, so that the reply holds only the closing one.
UNOPENED_REASONING = re.compile(rf"\A(?:(?!{OPENING}).)*?^(?:{CLOSING})$", re.DOTALL | re.MULTILINE | re.IGNORECASE)
CLOSING_TAG = re.compile(rf"(?<![`\"'])(?:{CLOSING})", re.IGNORECASE)
# A fence can open after other text on its line, and close straight after the text.
OPENING_FENCE = re.compile(r"((?<!`)`{3,}+|^~{3,}+)[ \t]*+[\w+.-]*+[ \t]*+\n", re.MULTILINE)
INLINE_BLOCK = re.compile(r"```([^`\n].*?)```", re.DOTALL)
SPOKEN_REFUSAL = re.compile(
    r"(I.?m |I am )?sorry\b|I apologi[sz]e"
    r"|(Unfortunately, |As an AI[^,]*, )?I( can.?t| cannot| won.t|(.m| am) (unable|not able))",
    re.IGNORECASE,
)

ANSWER_WORDS = ("answer", "réponse", "respuesta", "resposta", "risposta", "antwort", "ответ")
LABEL_WORDS = ("label", "category", "classification", "verdict", "intent", "sentiment", "prediction", "conclusion")
# These announce an answer only as in "the correct option", since a reply weighs other options too.
CHOICE_WORDS = ("option", "choice", "class", "decision")
STATEMENT = re.compile(
    r"(?:\b(?<!other )(?<!wrong )(?<!second )(?<!incorrect )(?P<final>final |correct |right |best )?"
    rf"(?:(?P<answer>{'|'.join(ANSWER_WORDS)})|{'|'.join(LABEL_WORDS)}|(?(final)(?:{'|'.join(CHOICE_WORDS)})|(?!)))s?"
    r"(?: to (?:the|this|your) \w{1,20})?[*_\"]{0,3}"
    r"(?: (?:is|are|would be|should be|must be|est|es|ist)\b(?: ?:)?|(?P<colon> ?:| [-\u2013\u2014] ))"
    r"|(?P<other>(?:答案|答え|정답|คำตอบ)(?:是|为|は|은|คือ|[:\uff1a])|<answer>))",
    re.IGNORECASE,
)
# A last sentence that takes the answer back, as in "A. Wait, no: B".
CORRECTION = re.compile(
    r".*[.!?\u2026\u2014\n]\s*+(?:(?:no|oh|hmm|sorry|oops),? )?(?:wait|actually|correction|I meant?|on second thought)"
    r"(?:,? no)?[,:.!]? (?:it['\u2019]s |it is |it should be |make that )?([^\n]++)\Z",
    re.DOTALL | re.IGNORECASE,
)
NEXT_QUESTION = re.compile(r"\n(?:Q|Question|Input|Problem):")
MOST_STATEMENTS, LONGEST_STATEMENT = 50, 400
ANSWER_KEYS = ("final_answer", *ANSWER_WORDS, *LABEL_WORDS, *CHOICE_WORDS, "result")
BRACE = re.compile(r"[{}]")

# A bracket opens JSON only if what follows could be JSON, so that one in prose swallows nothing.
JSON_START = re.compile(
    r"""\{\s*+(?=["'}]|\w++\s*+:)|\[\s*+(?:(?:[-+.\deE]++|true|false|null)\s*+(?:,\s*+|(?=\]|\Z)))*+(?=["\[\]{]|\Z)"""
)
JSON_PART = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]|```', re.DOTALL)
FOOTNOTE = re.compile(r"\[\d{1,3}\]")
# No model means a backspace by \boxed, or a form feed by \frac.
ESCAPE = re.compile(r'(\\["\\/nrt]|\\[bf](?![a-z])|\\u[0-9a-fA-F]{4})|\\')


class Statement(NamedTuple):
    """A place where a reply says what its answer is."""

    start: int
    text: str
    """The first line after the words that announce it."""
    says_answer: bool
    """Whether it has the word "answer", and not one such as "label"."""
    is_final: bool
    """Whether it is called the final or the correct answer."""
    is_heading: bool
    """Whether it follows a colon, and so could be the start of the working."""
    is_last_line: bool


def without_reasoning(reply: str) -> str:
    """Drops the reasoning that a reply opens with. If that never ends, nothing is left."""
    reasoning = REASONING.match(reply) or UNOPENED_REASONING.match(reply)
    return reply[reasoning.end() :].lstrip() if reasoning else reply


def fenced(text: str) -> str:
    """Wraps a text in a fence longer than any that it holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def unfenced(reply: str) -> str:
    """Returns the text between the first fence and the last, so that nested fences survive."""
    reply = reply.replace("\r\n", "\n")
    opening = OPENING_FENCE.search(reply)
    inline = INLINE_BLOCK.search(reply)
    if opening is None or (inline and inline.start() < opening.start() < inline.end()):
        return (inline[1] if inline else reply).strip()
    fence, rest = opening[1], reply[opening.end() :]
    closings = list(re.finditer(rf"(?<!{fence[0]}){fence}{fence[0]}*+[ \t]*$|^{fence}(?= )", rest, re.MULTILINE))
    return (rest[: closings[-1].start()] if closings else rest).strip("\n").rstrip()


def after_reasoning(reply: str) -> str:
    """Drops reasoning as `without_reasoning` does, and also where its closing tag stands alone within a line."""
    reply = without_reasoning(reply)
    closing = CLOSING_TAG.search(reply)
    if closing is None or re.search(OPENING, reply[: closing.start()], re.IGNORECASE):
        return reply
    with suppress(ValueError, RecursionError):
        json.loads(reply)
        return reply
    return reply[closing.end() :].lstrip()


def stated_answers(reply: str) -> list[Statement]:
    """Finds phrases such as "the answer is", with the one that counts most first.

    A later one corrects an earlier one, and "answer" outranks words such as "label". What follows a further question
    that the model made up is left out.
    """
    found = list(STATEMENT.finditer(reply))
    if found and (invented := NEXT_QUESTION.search(reply, found[0].end())):
        found, reply = [each for each in found if each.end() <= invented.start()], reply[: invented.start()]

    def rank(match: re.Match[str]) -> tuple[bool, int]:
        return bool(match["final"] or match["answer"] or match["other"]), match.start()

    statements, end = [], len(reply.rstrip())
    for match in sorted(found, key=rank, reverse=True)[:MOST_STATEMENTS]:
        following = reply[match.end() : match.end() + LONGEST_STATEMENT]
        line, _, rest = following.lstrip("*_ \t\r\n").partition("\n")
        is_last_line = not rest.strip() and match.end() + LONGEST_STATEMENT >= end
        is_final = bool(match["final"]) or match[0].startswith("<")
        says_answer = bool(match["answer"] or match["other"])
        statements.append(Statement(match.end(), line, says_answer, is_final, bool(match["colon"]), is_last_line))
    return statements


def correction_in(reply: str) -> str:
    """Returns what a reply's last words put in place of its answer. It counts only if it is an answer and no more."""
    found = CORRECTION.match(reply.rstrip()[-LONGEST_STATEMENT:])
    return found[1] if found else ""


def last_boxed(reply: str) -> str | None:
    """Returns what the last \\boxed{} holds, with any braces inside it."""
    _, opening, rest = reply.rpartition("\\boxed{")
    depth = 1
    for brace in BRACE.finditer(rest if opening else ""):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()].strip() or None
    return None


def answer_field(reply: str) -> str | None:
    """Returns the answer of a reply that is one JSON object, if a field such as "answer" or "label" holds it."""
    with suppress(ValueError, RecursionError):
        whole = json.loads(unfenced(reply), parse_int=str, parse_float=str, strict=False)
        fields = {name.lower(): value for name, value in whole.items()} if isinstance(whole, dict) else {}
        for name in ANSWER_KEYS:
            if isinstance(value := fields.get(name), str | bool):
                return str(value)
    return None


def final_json(reply: str, *, kind: type, keys: Collection[str] = (), lenient: bool = False) -> Any:
    """Parses the reply as JSON, or else finds the value of this `kind` that it gives as its answer.

    That is the first after a stated answer, or else the last. An object that has one of `keys` is preferred, and a
    value inside another is never taken. Raises ValueError, with a sentence for feedback, if there is none.
    """
    reply = after_reasoning(reply)
    for whole in (reply, unfenced(reply)):
        with suppress(ValueError):
            return parsed(whole, lenient=lenient)
    opening = "{" if kind is dict else "["
    found = [(start, text) for start, text in outermost_json(reply) if text[0] == opening and text != "[ ]"]
    found = [(start, text) for start, text in found if not FOOTNOTE.fullmatch(text)] or found
    if keys:
        names = {json.dumps(key, ensure_ascii=escaped) for key in keys for escaped in (True, False)}
        # One that is cut off before any key may have been the answer.
        found = [each for each in found if each[1][-1] != "}" or any(name in each[1] for name in names)] or found
    if not found:
        raise ValueError("The reply holds no JSON.")
    chosen = found[-1][1]
    if stated := stated_answers(reply):
        after = (text for start, text in found if start >= stated[0].start)
        is_inside = any(start < stated[0].start < start + len(text) for start, text in found)
        chosen = chosen if is_inside else next(after, chosen)
    try:
        return parsed(chosen, lenient=lenient)
    except ValueError:
        raise ValueError("The reply's JSON is cut off or not valid.") from None


def outermost_json(reply: str) -> Iterator[tuple[int, str]]:
    """Yields each stretch that opens like JSON, with its place. One that never closes ends at a fence or the end."""
    end = 0
    while opening := JSON_START.search(reply, end):
        depth, end = 0, len(reply)
        for part in JSON_PART.finditer(reply, opening.start()):
            depth += (part[0] in ("{", "[")) - (part[0] in ("}", "]"))
            if not depth or part[0] == "```":
                end = part.end()
                break
        yield opening.start(), reply[opening.start() : end]


def parsed(text: str, *, lenient: bool = False) -> Any:
    """Parses JSON. If `lenient`, a string may hold line breaks and stray backslashes, as LaTeX has."""
    try:
        return json.loads(ESCAPE.sub(lambda found: found[1] or "\\\\", text) if lenient else text, strict=not lenient)
    except RecursionError:
        raise ValueError("The reply is nested too deeply.") from None
