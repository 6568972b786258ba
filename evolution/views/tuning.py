from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from evolution.models import Run
from evolution.queries.access import scenario_for
from evolution.queries.cycles import cycle_of
from evolution.views.base import PageRequest
from evolution.views.front_chart import front_chart
from evolution.workflows.tuning import start_cycle


@require_POST
def tune(request: PageRequest, name: str) -> HttpResponse:
    return redirect(start_cycle(actor=request.user, scenario=scenario_for(request.user, name)))


def cycle_context(request: HttpRequest, run: Run) -> dict[str, Any]:
    cycle = cycle_of(run)
    return {"cycle": cycle, "chart": front_chart(cycle, against=request.GET.get("against", ""))}
