"""Redacts customers' details from a report before it is stored."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from evolution.core.errors import Invalid
from evolution.core.patterns import TooSlow, replace, search, why_invalid
from evolution.core.text import counted
from evolution.core.traffic.context import CONTEXT_FIELDS, MESSAGE_FORM
from evolution.core.traffic.traces import TEXT_FIELDS, ScoreReport, TraceReport

Report = TypeVar("Report", TraceReport, ScoreReport)
Hook = Callable[[str, float], object]
"""Takes a text and the seconds that it may use. Raises TooSlow, or Invalid if it fails."""

WITHHELD = "[withheld: redaction timed out]"
# Of a batch's time, what one pattern may spend on one text.
PATTERN_SHARE, LEAST_SHARE = 0.2, 0.004
FREE_SECONDS_A_CHARACTER, FREE_SECONDS_A_CALL = 1e-6, 0.05

# Every repeat is bounded, so that a megabyte of letters or digits takes linear time.
NAMED_PATTERNS = {
    "email": r"(?<![\w.%+'-])[\w.%+'-]{1,256}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}",
    "card": r"(?<!\d)(?:\d{13,19}|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{4}(?:[ -]\d{4}){3})(?!\d)",
    "iban": r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b",
    "phone": r"\+\d(?:[ .()-]{0,2}\d){7,14}(?!\d)|(?<!\d)(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}(?!\d)",
    "ipv4": r"(?<![\d.])(?:\d{1,3}\.){3}\d{1,3}(?!\.?\d)",
}


class Clock(NamedTuple):
    passing: Callable[[], float]
    working: Callable[[], float]
    """This thread's CPU time, so that a busy server does not count against a pattern."""


def check_pattern(pattern: str) -> str:
    if pattern in NAMED_PATTERNS:
        return pattern
    # A misspelt name is a valid expression too, and would silently hide nothing.
    if re.fullmatch(r"[\w -]+", pattern) and (names := get_close_matches(pattern.lower(), NAMED_PATTERNS, 1, 0.5)):
        raise ValueError(f"Did you mean {names[0]!r}? To hide these very words, write ({pattern}).")
    if error := why_invalid(pattern):
        raise ValueError(f"This is not a regular expression ({error}).")
    with suppress(TooSlow):
        if search(pattern, ""):
            raise ValueError("This pattern matches an empty text. Use + where it has * or ?.")
    return pattern


class Redactor:
    """Redacts one batch of reports, within a time limit for the whole batch.

    A text that cannot be redacted in time is withheld whole. Its report is kept, since the guard needs the outcome.
    """

    def __init__(self, patterns: Sequence[str], hook: Hook | None, *, seconds: float, clock: Clock) -> None:
        self.patterns, self.hook, self.clock = patterns, hook, clock
        self.seconds = self.seconds_left = seconds
        self.withheld = 0

    @property
    def warning(self) -> str:
        if not self.withheld:
            return ""
        return (
            f"Redaction ran out of time, so {counted(self.withheld, 'text')} could not be stored. Outcomes were kept. "
            "Speed up traces.redact or traces.redact_hook, or raise traces.redact_seconds."
        )

    def redact(self, report: Report) -> Report:
        """Applies the patterns and then the hook to each free text. Raises Invalid if the hook fails."""
        if not self.patterns and self.hook is None:
            return report
        fields = report.model_dump(exclude_unset=True)
        texts = {name: _map_texts(fields[name], self._hide) for name in (*TEXT_FIELDS, "issues") if name in fields}
        context = {name: self._hide_context(name, fields[name]) for name in CONTEXT_FIELDS if fields.get(name)}
        if isinstance(message := fields.get("error"), str):
            context["error"] = self._hide(message) or True
        # Not model_copy(), which would keep a cached digest.
        return report.model_validate(fields | texts | context)

    def _hide_context(self, name: str, value: Any) -> Any:
        if name == "variables":
            return {variable: self._hide_within(item) for variable, item in value.items()}
        return self._hide_within(value, kept=MESSAGE_FORM)

    def _hide_within(self, value: Any, *, kept: Collection[str] = ()) -> Any:
        """Redacts a structure and keeps its form. A number or a key may be a card or an address too."""
        match value:
            case str():
                return self._hide(value)
            case list():
                return [self._hide_within(item, kept=kept) for item in value]
            case dict():
                return {
                    key if key.isidentifier() else self._hide(key): (
                        item if key in kept and str(item).isidentifier() else self._hide_within(item, kept=kept)
                    )
                    for key, item in value.items()
                }
            case None | bool():
                return value
        hidden = self._hide(str(value))
        return value if hidden == str(value) else hidden

    def _hide(self, text: str) -> str:
        if not text:
            return text
        try:
            hidden = self._hide_matches(self._hide_in_json(text))
            return self._call(self.hook, hidden) if self.hook and hidden else hidden
        except TooSlow:
            self.withheld += 1
            return WITHHELD

    def _hide_matches(self, text: str) -> str:
        for pattern in self.patterns:
            if pattern in NAMED_PATTERNS:
                text = re.sub(NAMED_PATTERNS[pattern], f"[{pattern}]", text)
            else:
                text = self._replace(pattern, text)
        return text

    def _replace(self, pattern: str, text: str) -> str:
        # Halved for each text that was too slow, so that many of them leave time for the rest.
        share, free = max(PATTERN_SHARE * 0.5**self.withheld, LEAST_SHARE), len(text) * FREE_SECONDS_A_CHARACTER
        seconds, started = min(share * self.seconds + free, self.seconds_left), self.clock.working()
        with self._timed(self.clock.working, free=free):
            # The limit counts other threads' work too. If that is what used it up, the pattern gets another try.
            for stretch in (1, 4, 16):
                with suppress(TooSlow):
                    return replace(pattern, "[redacted]", text, seconds=seconds * stretch)
                if self.clock.working() - started > seconds / 4:
                    break
            raise TooSlow

    def _hide_in_json(self, text: str) -> str:
        """Redacts inside JSON text, where an escape such as \\n or \\u00e9 would keep a pattern from matching."""
        if not (self.patterns and text.startswith(("{", "[")) and "\\" in text):
            return text
        try:
            value = json.loads(text)
            hidden = _map_texts(value, self._hide_matches)
        except (ValueError, RecursionError):
            return text
        return text if hidden == value else json.dumps(hidden, ensure_ascii=False)

    def _call(self, hook: Hook, text: str) -> str:
        with self._timed(self.clock.passing, free=FREE_SECONDS_A_CALL):
            hidden = hook(text, self.seconds_left + FREE_SECONDS_A_CALL)
        if not isinstance(hidden, str):
            raise Invalid(f"The redaction hook returned {type(hidden).__name__}, and should return a text.")
        return hidden

    @contextmanager
    def _timed(self, now: Callable[[], float], *, free: float) -> Iterator[None]:
        """Charges the batch for time beyond `free`, so that a large batch of quick texts never runs out."""
        if self.seconds_left <= 0:
            raise TooSlow
        started = now()
        try:
            yield
        except TooSlow:
            free = 0
            raise
        finally:
            self.seconds_left -= max(now() - started - free, 0)


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case list():
            return [_map_texts(item, change) for item in value]
        case dict():
            return {key: _map_texts(item, change) for key, item in value.items()}
    return value
