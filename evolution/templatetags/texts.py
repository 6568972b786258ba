"""Shows texts of any length in a page of bounded size, and links those that name settings.

A text that is cut links to the same page with `?whole=KEY`, which shows that one text in full. So the whole text
is under the same permissions, test seal and erasure as its excerpt, with no route of its own.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from django import template
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from evolution.core.inputs import fields_of, readable, turns_of, words_of
from evolution.core.settings.editable import ALTERNATIVES, BUDGET, KEYS, MONTHLY_BUDGET, REFLECTION, TASK
from evolution.core.text import as_text, counted, digest

register = template.Library()

# Each text gets the first number of characters, or only the second once the page has spent its allowance.
LONG_EXCERPT, SHORT_EXCERPT, PAGE_ALLOWANCE = 20_000, 1_000, 300_000
TURNS_IN_BRIEF, MOST_PARTS = 3, 20

KEYS_BY_WORDS = {
    **{key.removeprefix("evolution.gepa."): key for key in KEYS if re.fullmatch(r"evolution\.gepa\.\w+_\w+", key)},
    TASK: TASK,
    ALTERNATIVES: ALTERNATIVES,
    "models.alternatives": ALTERNATIVES,
    MONTHLY_BUDGET: MONTHLY_BUDGET,
    "models.yaml": TASK,
    "reflection model": REFLECTION,
    "stronger model": REFLECTION,
}
WORDS = re.compile(rf"\b({'|'.join(map(re.escape, KEYS_BY_WORDS))})\b")


@dataclass
class _Page:
    spent: int = 0
    copies: Counter[str] = field(default_factory=Counter)


@register.inclusion_tag("parts/long_text.html", takes_context=True)
def long_text(context: template.Context, value: object) -> dict[str, Any]:
    """Shows a text, or its beginning and a link to the whole of it."""
    text = as_text(value)
    limit, link = _allowance(context, text)
    return {"text": _cut(text, limit), **link}


@register.inclusion_tag("parts/long_text.html", takes_context=True)
def input_shown(context: template.Context, value: object, limit: int | None = None) -> dict[str, Any]:
    """Shows a conversation as a chat, an object as named fields, and any other input as text.

    With a `limit`, each part is cut to that many characters, and a chat to its last turns.
    """
    text = as_text(value)
    if limit:
        return _parts(text, limit, most_turns=TURNS_IN_BRIEF)
    limit, link = _allowance(context, text)
    return _parts(text, limit, most_turns=MOST_PARTS, is_shared=True) | link


@register.filter
def one_a_line(texts: list[str]) -> str:
    return "\n".join(texts)


def _allowance(context: template.Context, text: str) -> tuple[int | None, dict[str, Any]]:
    """Returns the length to cut a text to, if any, and what its link needs."""
    request: HttpRequest | None = getattr(context, "request", None)
    # A link could not bring back the answer to a POST.
    if request is None or request.method != "GET":
        return None, {}
    page: _Page = vars(request).setdefault("long_texts", _Page())
    limit = LONG_EXCERPT if page.spent < PAGE_ALLOWANCE else SHORT_EXCERPT
    page.spent += min(len(text), limit)
    if len(text) <= limit:
        return None, {}
    page.copies[name := digest(text)[:12]] += 1
    key, query = f"{name}-{page.copies[name]}", request.GET.copy()
    if query.get("whole") == key:
        return None, {"key": key}
    query["whole"] = key
    return limit, {"key": key, "address": f"{request.path}?{query.urlencode()}", "length": len(text)}


def _parts(text: str, limit: int | None, *, most_turns: int, is_shared: bool = False) -> dict[str, Any]:
    """Divides an input into the parts to show. They have the limit each, or share it."""

    def cut(parts: list[tuple[str, str]]) -> list[tuple[str, str]]:
        each = limit // len(parts) if limit and is_shared else limit
        return [(_cut(label, limit and 100), _cut(part, each)) for label, part in parts]

    if turns := turns_of(text):
        earlier = max(len(turns) - most_turns, 0) if limit else 0
        note = [("note", f"{counted(earlier, 'earlier turn')} not shown")] if earlier else []
        return {"turns": note + cut([(turn["role"], words_of(turn)) for turn in turns[earlier:]])}
    if fields := fields_of(text):
        shown = list(fields.items())[: MOST_PARTS if limit else None]
        note = [("…", f"{counted(more, 'more field')} not shown")] if (more := len(fields) - len(shown)) else []
        return {"fields": cut([(name, readable(as_text(value))) for name, value in shown]) + note}
    return {"text": _cut(text, limit)}


def _cut(text: str, limit: int | None) -> str:
    return f"{text[: limit - 1]}…" if limit and len(text) > limit else text


@register.simple_tag(takes_context=True)
def with_setting_links(context: template.Context, text: str, budget: str = "") -> SafeString:
    """Links the settings that a text names to their fields. `budget` is a better place to raise `max_metric_calls`."""
    page = reverse("settings", args=[context["scenario"].name])

    def shown(part: str) -> str:
        if (key := KEYS_BY_WORDS.get(part)) is None:
            return part
        return format_html('<a href="{}">{}</a>', budget if budget and key == BUDGET else f"{page}#{key}", part)

    return format_html_join("", "{}", ((shown(part),) for part in WORDS.split(text)))
