"""Links the settings that a piece of advice names to the place where they are changed."""

import re

from django import template
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from evolution.core.settings.editable import ALTERNATIVES, BUDGET, KEYS, MONTHLY_BUDGET, REFLECTION, TASK

register = template.Library()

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


@register.simple_tag(takes_context=True)
def with_setting_links(context: template.Context, text: str, budget: str = "") -> SafeString:
    """`budget` is where to raise `max_metric_calls`, on a page that has a better place than Settings."""
    page = reverse("settings", args=[context["scenario"].name])

    def shown(part: str) -> str:
        if (key := KEYS_BY_WORDS.get(part)) is None:
            return part
        return format_html('<a href="{}">{}</a>', budget if budget and key == BUDGET else f"{page}#{key}", part)

    return format_html_join("", "{}", ((shown(part),) for part in WORDS.split(text)))
