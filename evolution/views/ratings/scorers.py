"""The Scorers page: how far each scorer agrees with people, where it does not, and evolving a judge's rubric."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from evolution.core.errors import Invalid
from evolution.core.roles import Permission
from evolution.queries.people.access import scenario_for
from evolution.queries.ratings.agreement import Agreements, judges_test_problems, with_texts
from evolution.queries.ratings.draws import sample_of
from evolution.views.base import PageRequest, page_of, scenario_page
from evolution.workflows.ratings.judges import start_judge_search
from evolution.workflows.ratings.ratings import record_reveal
from evolution.workflows.scenarios.problems import record_test_exposure

MISTAKES = {"false_passes": True, "false_failures": False}


def scorer_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    agreements, show = Agreements(scenario), request.GET.get("show", "")
    chosen = next((row for row in agreements.scorers if row.name == request.GET.get("scorer")), agreements.scorers[0])
    found = [each for each in chosen.disagreements.items() if MISTAKES.get(show) in (None, each[1].passed)]
    page = page_of(request, found, size=20)
    disagreements = with_texts(scenario, list(page))
    record_reveal(request.user, (rating for each in disagreements for rating in each.ratings))
    record_test_exposure(request.user, judges_test_problems(list(page)))
    return scenario_page(
        request,
        "ratings/scorers.html",
        scenario,
        agreements=agreements,
        sample=sample_of(scenario),
        chosen=chosen,
        show=show if show in MISTAKES else "",
        page=page,
        disagreements=disagreements,
    )


@require_POST
def evolve_rubric(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.RUN)
    try:
        run, warnings = start_judge_search(actor=request.user, scenario=scenario, name=request.POST.get("judge"))
    except Invalid as refusal:
        messages.error(request, str(refusal))
        return redirect("scorers", scenario.name)
    for warning in warnings:
        messages.warning(request, warning)
    return redirect(run)
