"""Template tags that most pages use."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django import template
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.text import capfirst, slugify
from django.utils.timezone import localtime

from evolution.core.components import STRUCTURED
from evolution.core.review.diffs import Span, find_passage, new_side, quoted_spans
from evolution.core.roles import Permission
from evolution.core.search.fixes import for_the_agent
from evolution.core.settings.editable import TASK
from evolution.core.text import as_text
from evolution.models import Deployment, Problem, Run, Scenario, Setup, User, Variant
from evolution.queries.people.access import holds_everywhere
from evolution.queries.scenarios.scores import is_outdated, scoring_today

register = template.Library()


@register.simple_tag
def setup_label(setup: Setup | None, *variants: Variant) -> str:
    """Describes a setup, with the models that these variants called."""
    return setup.label(*variants) if setup else ""


@register.inclusion_tag("parts/outdated_scores.html")
def outdated_scores(scenario: Scenario, setup: Setup | None, run: Run | None = None) -> dict[str, Any]:
    """Warns if a setup's scores are not what the scenario would give today."""
    if not (setup and is_outdated(setup, scoring_today(scenario, like=run))):
        return {}
    return {"scenario": scenario, "is_set_aside": setup.generation < scenario.settings.generation}


@register.inclusion_tag("parts/request_drift.html")
def request_drift(scenario: Scenario, deployment: Deployment, *, may_propose: bool = False) -> dict[str, Any]:
    """Warns if agents are served another request than the scenario's searches send, and says how to change that."""
    differences = deployment.differences_from(scenario.settings)
    rows = [(name, *(as_text(each) if each else "none" for each in values)) for name, *values in differences]
    is_in_canary = deployment.is_canary and not deployment.differences_from(scenario.settings, deployment.variant)
    shown = {"scenario": scenario, "deployment": deployment, "differences": rows}
    settings, served = scenario.settings, scenario.settings.task_model(deployment.stable.content)
    if settings.task_models and served and served.fields != settings.model_named(settings.task_name).fields:
        shown |= {"served": served, "model_proposal": scenario.proposals.filter(key=TASK).first()}
    return shown | {"is_in_canary": is_in_canary, "may_propose": may_propose}


@register.filter
def structured_kind(component: str, scenario: Scenario) -> str:
    kind = scenario.settings.kinds_of([component])[component]
    return kind if kind in STRUCTURED else ""


@register.filter
def agents_variables(problem: Problem) -> Mapping[str, Any]:
    return for_the_agent(problem.example).extra


@register.filter
def may_everywhere(user: User, permission: str) -> bool:
    return holds_everywhere(user, Permission[permission.upper()])


@register.simple_tag(takes_context=True)
def kept_query(context: template.RequestContext, *without: str) -> str:
    """Renders the query string as hidden fields, so that a form which changes one parameter keeps the rest."""
    kept = [(name, value) for name, value in context.request.GET.items() if name not in without]
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', kept)


@register.simple_tag
def marked(spans: list[Span]) -> str:
    """Renders a diff's words. For a long diff, a template loop would take most of the page's time."""
    tags = {"added": "ins", "removed": "del", "same": "span"}
    marks = (
        (tags[span.kind], SafeString(' class="block"' if span.is_long_change else ""), span.text) for span in spans
    )
    return format_html_join("", "<{0}{1}>{2}</{0}>", marks)


@register.simple_tag
def numbered(lines: list[tuple[int, str]]) -> str:
    return format_html_join("", "<small>{}</small><span>{}</span>", lines)


@register.filter
def moment(at: datetime) -> str:
    """Gives the local time and its zone. Django's `date` drops the zone in a repeated hour, where it matters most."""
    return f"{localtime(at):%Y-%m-%d %H:%M:%S %Z}"


register.filter(quoted_spans)


@register.filter
def is_quoted_from(passage: str, text: str | None) -> bool:
    return any(find_passage(text or "", each) for each in (passage, new_side(passage)))


@register.filter
def when(at: datetime) -> str:
    return format_html('<time datetime="{}" title="{}">{}</time>', at.isoformat(), moment(at), naturaltime(at))


@register.simple_tag
def badge(word: str | None, label: str = "") -> str:
    words = (word or "").replace("_", " ")
    return format_html('<span class="badge {}">{}</span>', slugify(words), capfirst(label or words)) if word else ""


@register.simple_tag(takes_context=True)
def variant_link(context: template.RequestContext, variant: Variant) -> str:
    """Links to a variant. Uses the page's scenario, which saves a query for each link."""
    url = reverse("variant", args=[context["scenario"].name, variant.name])
    return format_html('<a class="id" href="{}">{}</a>', url, variant.name)
