"""The `number` scorer, which finds the number that a reply gives as its answer."""

import re
from collections.abc import Callable
from fractions import Fraction

from evolution.core.problems import Example
from evolution.core.replies import after_reasoning, answer_field, correction_in, last_boxed, stated_answers
from evolution.core.scorers.answers import acceptable, in_words
from evolution.core.scorers.base import Grade, ScorerOptions, right

SPACES = " \u00a0\u2009\u202f"
# After a letter, digit or bracket, a hyphen is no sign. Chinese and Japanese put no space before one.
SIGN = r"(?P<sign>(?<![^\W\u3040-\u9fff])(?<!\))-(?:(?:US|R)?[$€£¥₹] ?)?)?"
WHOLE = (
    r"\d{1,3}(?:,\d{3}){1,100}+(?!\d)|\d{1,2}(?:,\d\d){1,9},\d{3}(?!\d)"
    rf"|(?<![\d.])[1-9]\d{{0,2}}(?:[{SPACES}'\u2019]\d{{3}}(?![\d/])){{1,100}}+|\d++"
)
NUMBER = re.compile(
    rf"{SIGN}(?P<digits>(?:\d++/0*+[1-9]\d*+|(?:{WHOLE})(?:\.\d++)?|(?<![\w.])\.\d++)(?:[eE][-+]?\d{{1,3}}\b)?)"
)
GROUPING = re.compile(rf"[,{SPACES}'\u2019]")
REWRITES: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (
        re.compile(r"(?<![\d.])(\d{1,9}) ?\\[dt]?frac\{(\d{1,9})\}\{(\d{1,9})\}"),
        lambda mixed: f"{int(mixed[1]) * int(mixed[3]) + int(mixed[2])}/{mixed[3]}",
    ),
    (re.compile(r"(?<![^\s(=])\u2013(?=[$\d])"), "-"),
    (re.compile(r"\\[dt]?frac\{(-?\d++)\}\{(\d++)\}"), r"\1/\2"),
    (re.compile(r"\\[dt]?frac(\d)(\d)"), r"\1/\2"),
    (re.compile(r"(?<=\d)\\[,;: ](?=\d)"), " "),
    (re.compile(r" ?(?:\\times|\\cdot|[x\u00d7*]) ?10\^\{?(-?\d{1,3})\}?"), r"e\1"),
    # The power of a unit, as in cm^2.
    (re.compile(r"(?<=[A-Za-z}])\^\{?-?\d\}?"), ""),
    (re.compile(r"\\!|\\(?=\$)"), ""),
]
# With three digits after it, a comma groups thousands. Among other commas, it separates a list.
DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d{1,3}(?:\.\d{3}){1,9}|\d{1,20}),(\d\d?|\d{4,20})(?![.,]?\d)")
POWER = re.compile(r"(?<![\w.^/-])(\d{1,3})\^(?:(\d\d?)(?!\.?\d)|\{(\d\d?)\})")
MARKED = re.compile(r"####[ \t]*+([^\n]*+)")
CLAUSE_END = re.compile(r"[.!?](?=\s|\Z)|[\n。]|, (?=\D)|;| (?:because|since|as|after|for|which|not) ")
ASIDE = re.compile(r"(?<=\s)\([^()\n]*+\)")
DENIED = re.compile(r"(?:\bnot|n['\u2019]t) -?[$€£]?\d++(?:[.,]\d++)*+")
UNIT = re.compile(r"\\(?:text|mathrm|mbox)\{[^{}]*+\}")
NOT_PLAIN = re.compile(r"\\sqrt|\\pi\b|\d\^\{?-?\d")
WORKING = re.compile(
    r"\d (?:more|less|fewer|times|plus|minus|divided|[-+*/\u00d7x]) |\d [^\W\d]++ (?:times|plus|minus) \d"
)
HEDGE = re.compile(r"\d or -?[$€£]?\d")
WORD = re.compile(r"[^\W\d_]++")
OPENERS = " $€£*\\("
LONGEST_NUMBER = 1000
# A negative number in accounting format, or a spreadsheet error.
NOT_AS_IT_READS = re.compile(r"\A\(.*\)\Z|\d-\Z|\A#[A-Z]")


def number(example: Example, reply: str, options: ScorerOptions) -> Grade:
    wanted = [_numbers(_final(answer))[0] for answer in acceptable(example.expected)]
    # A worked solution is worth showing to reflection in full.
    answer = in_words(example.expected)
    reply = after_reasoning(reply)
    given = _given(_in_plain_digits(_without_latex(answer_field(reply) or reply)))
    if given is None:
        return Grade(0, f"Wrong. The reply holds no number as its answer, and the answer is {answer}.")
    if any(abs(Fraction(given) - Fraction(each)) <= Fraction(str(options.tolerance)) for each in wanted):
        return right(answer)
    return Grade(0, f"Wrong. The reply gives {given}, and the answer is {answer}.")


def check_number(expected: str, options: ScorerOptions) -> str | None:
    for answer in map(_final, acceptable(expected)):
        if len(_numbers(answer)) != 1 or NOT_AS_IT_READS.search(answer):
            return f"The number scorer needs one number such as 1234.5, and expected is {expected.strip()!r}."
    return None


def _final(expected: str) -> str:
    """Returns what follows #### in a worked solution, or else the whole answer."""
    return _without_latex(expected.rpartition("####")[2].strip())


def _given(reply: str) -> str | None:
    """Takes the number from a correction, a box, a #### line or a stated answer, or else takes the last one."""
    if NUMBER.fullmatch(corrected := correction_in(reply).lstrip(OPENERS).rstrip("*.!")):
        return _last(corrected)
    if (boxed := last_boxed(reply)) is not None:
        return None if NOT_PLAIN.search(boxed) else _last(UNIT.sub("", boxed)) or _last(boxed)
    # The first, since a model may go on to invent another question.
    if marked := next(filter(_is_one_number, MARKED.findall(reply)), None):
        return _last(marked)
    reply = DENIED.sub("", reply)
    for stated in (each for each in stated_answers(reply) if each.says_answer):
        clause = CLAUSE_END.split(ASIDE.sub("", stated.text), maxsplit=1)[0]
        result = clause.rpartition("=")[2]
        # Working under the heading "Answer:" is no statement of the answer.
        is_working = stated.is_heading and not (stated.is_final or stated.is_last_line or _is_one_number(clause))
        if (found := _numbers(result)) and not (is_working or WORKING.search(result)):
            if HEDGE.search(result) and "%" not in result and Fraction(found[0]) != Fraction(found[-1]):
                return None
            return found[0] if NUMBER.match(result.lstrip(OPENERS)) else found[-1]
        if found and not is_working:
            break
    return _last(reply)


def _is_one_number(line: str) -> bool:
    """Says whether a line is a number with at most its unit, and not a heading such as "1. Add them"."""
    line = line.lstrip(OPENERS)
    is_short = len(line) <= LONGEST_NUMBER and len(WORD.findall(line)) <= 2 and len(_numbers(line)) == 1
    return is_short and bool(NUMBER.match(line)) and not re.match(r"\d++[.):]\**+ ++\S", line)


def _last(text: str) -> str | None:
    return next(reversed(_numbers(text)), None)


def _numbers(text: str) -> list[str]:
    """Finds the numbers in a text, each in a form that Fraction reads."""
    found = (match for match in NUMBER.finditer(text) if len(match[0]) <= LONGEST_NUMBER)
    return [("-" if match["sign"] else "") + _plain(match["digits"]) for match in found]


def _plain(digits: str) -> str:
    # Fraction reads no exponent after a denominator.
    return re.split("[eE]", digits)[0] if "/" in digits else GROUPING.sub("", digits)


def _in_plain_digits(reply: str) -> str:
    """Rewrites 3,5 and 2^10, whose last digits would be taken for the answer."""
    reply = DECIMAL_COMMA.sub(lambda found: f"{found[1].replace('.', '')}.{found[2]}", reply)
    return POWER.sub(lambda found: str(int(found[1]) ** int(found[2] or found[3])), reply)


def _without_latex(text: str) -> str:
    text = text.replace("{,}", ",").replace("\N{MINUS SIGN}", "-").replace("\N{FULLWIDTH HYPHEN-MINUS}", "-")
    for pattern, plain in REWRITES:
        text = pattern.sub(plain, text)
    return text
