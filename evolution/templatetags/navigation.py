from typing import Any

from django import template
from django.urls import reverse

register = template.Library()


@register.inclusion_tag("parts/tab.html", takes_context=True)
def tab(context: template.RequestContext, label: str, *pages: str, count: int = 0) -> dict[str, Any]:
    """Links to the first of a scenario's `pages`, and is marked as current on any of them."""
    match = context.request.resolver_match
    return {
        "label": label,
        "url": reverse(pages[0], args=[context["scenario"].name]),
        "current": match is not None and match.url_name in pages,
        "count": count,
    }
