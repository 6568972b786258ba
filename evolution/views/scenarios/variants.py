from django.http import HttpResponse

from evolution.core.errors import NotFound
from evolution.core.problems import Split
from evolution.core.roles import Permission
from evolution.models import Evaluation
from evolution.queries.people.access import NOT_FOUND, require, scenario_for, variant_named
from evolution.queries.review.changes import Changes
from evolution.queries.review.discussions import locks_of
from evolution.queries.rollouts.deployments import variant_statuses
from evolution.queries.scenarios.lineage import children_of, parents_of, steps_leading_to
from evolution.queries.scenarios.scores import latest_setup, split_scores
from evolution.views.base import PageRequest, page_of, scenario_page
from evolution.views.ratings.ratings import panels_for
from evolution.views.scenarios.comparison import measure_context
from evolution.views.scenarios.heat_map import heat_map
from evolution.views.scenarios.lineage_graph import lineage_graph
from evolution.workflows.scenarios.problems import record_test_exposure


def variant_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    graph = lineage_graph(scenario, with_dead_ends="all" in request.GET)
    return scenario_page(request, "variants/list.html", scenario, graph=graph)


def score_map(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    return scenario_page(request, "variants/heat_map.html", scenario, map=heat_map(request, scenario))


def variant_detail(request: PageRequest, name: str, variant_name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    variant = variant_named(scenario, variant_name)
    parents, setup = parents_of(variant), latest_setup(scenario)
    evaluations = (
        variant.evaluations.filter(problem__in_test=False).select_related("problem", "setup").defer("transcript")
    )
    return scenario_page(
        request,
        "variants/detail.html",
        scenario,
        variant=variant,
        variant_status=variant_statuses(scenario).get(variant.pk),
        has_served=variant.deployments.exists(),
        parents=parents,
        children=children_of(variant),
        changes=Changes(parents[0], variant) if parents else None,
        scores=[score for _, score in split_scores(scenario, setup, [variant], Split)],
        setup=setup,
        steps=steps_leading_to(variant),
        proposals=variant.proposals.select_related("variant", "replaces", "scenario", "rollout"),
        page=page_of(request, evaluations, size=20),
        locks=locks_of(scenario),
        **measure_context(scenario, variant),
    )


def evaluation_detail(request: PageRequest, pk: int) -> HttpResponse:
    evaluation = Evaluation.objects.select_related("variant__scenario", "problem", "setup").filter(pk=pk).first()
    if evaluation is None:
        raise NotFound(NOT_FOUND)
    require(request.user, Permission.READ, evaluation.variant.scenario)
    record_test_exposure(request.user, [evaluation.problem])
    context = {"problem": evaluation.problem, "panels": panels_for(request, evaluation.variant.scenario, [evaluation])}
    return scenario_page(request, "variants/transcripts.html", evaluation.variant.scenario, status=200, **context)
