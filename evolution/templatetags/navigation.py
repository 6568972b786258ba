"""A scenario's tabs, and the sections of each."""

from typing import Any, NamedTuple

from django import template
from django.urls import reverse

register = template.Library()

# Each section links to the first of its URL names, and is marked as current on any of them.
TABS = {
    "Overview": {"Overview": "scenario"},
    "Failures": {"Failures": "failures diagnose failure_mode"},
    "Proposals": {
        "Proposals": "proposals proposal propose edit pairs pair",
        "Rollouts": "rollouts rollout",
        "History": "history live_at",
        "Blame": "blame",
    },
    "Runs": {
        "Runs": "runs run new_run step",
        "Variants": "variants variant lineage evaluation",
        "Compare": "compare",
        "Heat map": "heat_map",
    },
    "Traffic": {"Metrics": "traffic", "Sessions": "sessions session upload make_problems erase"},
    "Data": {
        "Problems": "problems problem new_problem upload_problems doubts transcripts",
        "Ratings": "ratings rate upload_ratings",
        "Scorers": "scorers",
    },
    "Settings": {
        "Settings": "settings",
        "Access": "members invite agent_token",
        "Notices": "notices",
        "Audit": "scenario_audit",
    },
}
# A judge's rubric is a scenario too, but it takes these from the scenario that it judges.
INHERITED = {"Failures", "Scorers", "Access"}


class Link(NamedTuple):
    label: str
    url: str
    is_current: bool


@register.inclusion_tag("scenarios/_tabs.html", takes_context=True)
def tabs(context: template.RequestContext) -> dict[str, Any]:
    scenario, match = context["scenario"], context.request.resolver_match
    hidden = INHERITED if scenario.parent_id else set() if context["may"].get("manage") else {"Access"}

    def link(label: str, pages: list[str]) -> Link:
        return Link(label, reverse(pages[0], args=[scenario.name]), match is not None and match.url_name in pages)

    shown = [link(label, " ".join(each.values()).split()) for label, each in TABS.items() if label not in hidden]
    current = next((TABS[tab.label] for tab in shown if tab.is_current), {})
    sections = [link(label, pages.split()) for label, pages in current.items() if label not in hidden]
    return {"tabs": shown, "sections": sections, "waiting": context["waiting"]}
