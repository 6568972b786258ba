"""The queue of expected answers that a diagnosis doubted."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from evolution.core.roles import Permission
from evolution.models import Problem
from evolution.queries.people.access import readable, require, scenario_for
from evolution.queries.scenarios.problems import doubt_about, open_doubts
from evolution.views.base import PageRequest, page_of, scenario_page
from evolution.workflows.search.doubts import confirm_doubted_answer, correct_doubted_answer


def doubt_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    return scenario_page(request, "problems/doubts.html", scenario, page=page_of(request, open_doubts(scenario)))


@require_POST
def settle_doubt(request: PageRequest, pk: int) -> HttpResponse:
    problem = readable(request.user, Problem, pk)
    require(request.user, Permission.CURATE, problem.scenario)
    doubt = doubt_about(problem)
    if "confirm" in request.POST:
        confirm_doubted_answer(actor=request.user, doubt=doubt)
        messages.success(request, f"The answer of {problem} stays, and will not be doubted again.")
    else:
        correction = correct_doubted_answer(actor=request.user, doubt=doubt, answer=request.POST.get("answer", ""))
        messages.success(request, f"The answer is corrected, and {correction} takes the place of {problem}.")
    return redirect("doubts", problem.scenario.name)
