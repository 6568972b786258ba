"""Finds the new text in a reflection model's reply, among its quotes, drafts and chatter."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from evolution.core.replies import CLOSING, REASONING_MARKS, fenced, unfenced, without_reasoning

FENCE_LINE = re.compile(r"(?P<lead>.*?)(?P<fence>(?<!`)`{3,}+|^~{3,}+)[ \t]*+(?P<language>[\w+.-]*+)[ \t]*+")
SUBJECT = r"(prompt|instructions?|version|text|rules|rewrite|revision|tools|schema)"
NEW = r"(new|improved|revised|updated|rewritten|better|final|corrected|refined)"
ANNOUNCES_NEW = re.compile(
    rf"\b{NEW}\b[^.\n]{{0,30}}\b{SUBJECT}\b|\bhere it is\b|\bhere(.s| is| are) (the|my) {SUBJECT}"
    rf"|^\W*(now|after|{NEW})\W*$",
    re.IGNORECASE,
)
ANNOUNCES_OTHER = re.compile(
    r"\b(old|original|current|previous|earlier|before|draft|fail\w*|wrong|was|were|said|gave|got|answered|replied"
    r"|would|will|expected|for (example|instance)|(example|sample) (of|input|output|reply))\b|^\W*examples?\W*$",
    re.IGNORECASE,
)
# What a model says about its text, as opposed to what instructions say before an example of theirs.
COMMENTARY = re.compile(
    r"\b(would|will) (then |now )?(reply|answer|say|give|output|respond|produce|return|be)"
    r"|\b(with|using) (this|these)\b"
    r"|\b(it|this) (replaces|was)\b|\b(old|original|previous) " + SUBJECT,
    re.IGNORECASE,
)
PREAMBLE = re.compile(
    r"(?:(?:sure|certainly|of course|okay|ok|absolutely)\b[^\n]{0,40}?[!.,]\s*)?[#*\s]*"
    rf"(?:(?:here(?:.s| is| are)|below (?:is|are)|I(?:.ve| have)? (?:rewr\w+|revised|improved|updated))\b"
    rf"[^\n]{{0,80}}?\b(?:{NEW}|the|your|my) (?:\w+ ){{0,2}}{SUBJECT}\b[^\n:]{{0,120}}(?::|[.!]?(?=\n))"
    rf"|here it is:|(?:the )?{NEW} (?:\w+ )?{SUBJECT}\**(?::|(?=\n)))\**\s*(?:---+\n\s*)?",
    re.IGNORECASE,
)
SIGN_OFF = re.compile(
    r"\n\s*(?:---+\s*)?(?:(?:please )?(?:let me know|tell me) (?:if|whether)|(?:I )?hope (?:this|that|it) helps"
    r"|feel free to (?:ask|adjust|tweak|modify|let me)|would you like (?:me|any)|(?:do you )?want me to"
    rf"|(?:this|these|the) (?:{NEW} {SUBJECT}|version|changes) (?:should|will|is|are|adds?|makes?|address\w*))[^\n]*\Z",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Block:
    lead: str
    """The last line of prose before it."""
    text: str


def new_text(reply: str, current: str) -> str:
    """Returns the fenced text, or else the whole answer without its chatter."""
    answer = answer_in(reply, current)
    text = fenced_text(answer, current)
    return _without_chatter(answer, current) if text is None else text


def fenced_text(answer: str, current: str) -> str | None:
    """Returns the block that holds a new version of the text. It is None if there is none, or only an example."""
    current = current.replace("\r\n", "\n")
    # Some models quote the old text in a block of its own before they give the new one.
    before, quoted, after = answer.partition(fenced(current))
    if quoted and "```" in after and "```" not in before:
        answer = after.strip()
    current, block = current.strip(), unfenced(answer)
    if block == answer:
        return None
    blocks = _blocks(answer)
    if len(blocks) > 1 and not _opens_like(answer, current) and (chosen := _chosen(blocks, current)):
        return chosen.text
    return None if _is_only_an_example(block, answer, current) else block


def answer_in(reply: str, current: str) -> str:
    """Drops the reasoning, even if only its closing tag is there. A tag that instructions speak of is not one."""
    answer = without_reasoning(reply.replace("\r\n", "\n"))
    if end := re.search(CLOSING, answer, re.IGNORECASE):
        before, after = answer[: end.start()], answer[end.end() :]
        was_opened = any(start in before.lower() for start, close in REASONING_MARKS.items() if close == end[0].lower())
        is_mentioned = was_opened or end[0] in current or before.count("```") % 2
        if not is_mentioned and not re.match(r"[`\"'.,]| [a-z]", after):
            return after.strip()
    return answer.strip()


def _blocks(answer: str) -> list[Block]:
    """Lists the outermost fenced blocks. Inside one, a fence that names a language opens a nested block."""
    blocks: list[Block] = []
    lines: list[str] = []
    lead, fence, depth = "", "", 0
    for line in answer.split("\n"):
        mark = FENCE_LINE.fullmatch(line)
        if not depth:
            if mark and "```" not in mark["lead"]:
                lead, fence, depth, lines = mark["lead"].strip() or lead, mark["fence"], 1, []
            else:
                lead = line.strip() or lead
            continue
        if mark and mark["fence"].startswith(fence) and not mark["lead"].strip():
            # A text does not end on a colon, so a bare fence after one opens an example.
            follows_a_colon = depth == 1 and "".join(lines).rstrip().endswith(":")
            depth += 1 if mark["language"] or follows_a_colon else -1
        if depth:
            lines.append(line)
        else:
            blocks.append(Block(lead, "\n".join(lines).strip("\n").rstrip()))
            lead = ""
    return [] if depth else blocks


def _chosen(blocks: list[Block], current: str) -> Block | None:
    """Picks the block that holds the new text. Returns None if they may be one text with fences inside it."""
    changed = [block for block in blocks if block.text and block.text != current]
    if announced := [block for block in changed if _announces_new(block.lead)]:
        later = blocks[blocks.index(announced[-1]) + 1 :]
        if not later or later[0].lead:
            return announced[-1]
    is_apart = ANNOUNCES_OTHER.search(blocks[0].lead) or any(COMMENTARY.search(each.lead) for each in blocks[1:])
    if not (changed and (is_apart or len(changed) < len(blocks) or all(each.lead for each in blocks[1:]))):
        return None
    unmarked = [each for each in changed if not (ANNOUNCES_OTHER.search(each.lead) or COMMENTARY.search(each.lead))]
    return max(unmarked or changed, key=lambda each: (_shared_words(each.text, current), len(each.text)))


def _announces_new(lead: str) -> bool:
    return bool(ANNOUNCES_NEW.search(lead)) and not COMMENTARY.search(lead.rpartition(". ")[2])


def _shared_words(text: str, current: str) -> float:
    return SequenceMatcher(None, text.lower().split(), current.lower().split()).quick_ratio()


def _without_chatter(text: str, current: str) -> str:
    """Drops a greeting and a sign-off from a text that had no fence, unless the current text has them too."""
    if (preamble := PREAMBLE.match(text)) and preamble[0].strip() not in current:
        text = text[preamble.end() :]
    while (sign_off := SIGN_OFF.search(text)) and sign_off[0].strip() not in current:
        text = text[: sign_off.start()].rstrip()
    return text


def _opens_like(text: str, current: str) -> bool:
    first_line = current.partition("\n")[0]
    return bool(first_line) and not first_line.startswith("```") and text.startswith(first_line)


def _is_only_an_example(block: str, answer: str, current: str) -> bool:
    """Whether the model put no fence round its text, and the block that was found belongs inside that text."""
    if answer.startswith(("```", "~~~")):
        return False
    opens_like_current = _opens_like(_without_chatter(answer, current), current) and not _opens_like(block, current)
    was_an_example = f"\n{block}\n```" in current
    return opens_like_current or was_an_example or (_is_json(block) and not _is_json(current))


def _is_json(text: str) -> bool:
    return text.startswith(("{", "[")) and text.endswith(("}", "]"))
