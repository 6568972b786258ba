"""The page that says who wrote and approved each line of a served variant."""

from dataclasses import dataclass

from django.http import HttpResponse

from evolution.core.review.blame import Block
from evolution.core.text import digest
from evolution.queries.people.access import scenario_for, variant_named
from evolution.queries.review.blame import LineHistory, Reason, Version
from evolution.queries.rollouts.deployments import current_deployment
from evolution.views.base import PageRequest, scenario_page


@dataclass(frozen=True)
class Row:
    key: str
    block: Block
    versions: list[Version]
    """The latest first."""
    reasons: list[Reason]


def blame(request: PageRequest, name: str) -> HttpResponse:
    """Shows the live variant unless the URL names another. Failures are traced only for the block that it names."""
    scenario = scenario_for(request.user, name)
    deployment, asked = current_deployment(scenario), request.GET.get("variant")
    variant = variant_named(scenario, asked) if asked else deployment.stable
    history = LineHistory(variant)
    components: dict[str, list[Row]] = {name: [] for name in variant.components}
    for block in history.blocks:
        key = digest([block.component, block.start])[:10]
        versions = [history.versions[number] for number in reversed(block.written)]
        reasons = history.reasons_for(block) if key == request.GET.get("why") else []
        components[block.component].append(Row(key, block, versions, reasons))
    return scenario_page(
        request,
        "variants/blame.html",
        scenario,
        variant=variant,
        deployment=deployment,
        components=components,
        parameters=history.parameters,
    )
