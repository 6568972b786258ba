"""The Rate page, which shows one output at a time and hides every other verdict on it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from evolution.core.errors import Invalid, NotFound
from evolution.core.ratings.reports import LONGEST_TEXT
from evolution.core.roles import Permission
from evolution.models import Rating, Scenario
from evolution.models.ratings import Draw
from evolution.queries.people.access import NOT_FOUND, require, scenario_for
from evolution.queries.ratings.draws import Source, progress_of, sources_of
from evolution.queries.ratings.outputs import WITH_OUTPUT, example_behind, exchange_of, pass_mark, sealed_behind
from evolution.queries.ratings.verdicts import customer_verdict, scorer_verdict
from evolution.views.base import PageRequest, TextArea, scenario_page, valid
from evolution.workflows.ratings.corrections import make_problem
from evolution.workflows.ratings.draws import next_draw, rate_draw, reopen_skip, skip_draw, undo_draw
from evolution.workflows.ratings.ratings import record_reveal
from evolution.workflows.scenarios.problems import record_test_exposure

SCORES = (0, 0.25, 0.5, 0.75, 1)


class VerdictForm(forms.Form):
    """The button that was pressed gives `passed` or `score`."""

    passed = forms.NullBooleanField(required=False)
    score = forms.FloatField(required=False)
    comment = TextArea(rows=2, required=False, max_length=LONGEST_TEXT)
    expected = TextArea(rows=2, required=False, max_length=LONGEST_TEXT, label="Corrected answer")


@require_GET
def rate_page(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.RATE)
    sources, rater = sources_of(scenario), request.user.username
    source = next((each for each in sources if each == request.GET.get("from")), sources[0] if sources else None)
    if source is None:
        return scenario_page(request, "ratings/rate.html", scenario)
    draw = next_draw(actor=request.user, scenario=scenario, source=source)
    context = {"sources": sources, "source": source, "progress": progress_of(scenario, source, rater)}
    if draw:
        record_test_exposure(request.user, sealed_behind(scenario, [draw.output]))
        context |= {
            "draw": draw,
            "example": example_behind(scenario, draw.output),
            "exchange": exchange_of(scenario, draw.output),
            "pass_mark": pass_mark(scenario, draw.output),
            "scores": SCORES,
        }
    return scenario_page(request, "ratings/rate.html", scenario, status=200, **context, **_last_answer(scenario, rater))


def _last_answer(scenario: Scenario, rater: str) -> dict[str, Any]:
    answered = scenario.draws.filter(rater=rater).exclude(answer="").select_related(*WITH_OUTPUT)
    if (last := answered.order_by("changed_at").last()) is None:
        return {}
    rating = last.rating
    if not (rating and rating.is_revealed):
        return {"last": last, "last_rating": rating}
    verdicts = {"scorer": scorer_verdict(last.output, scenario.settings), "customer": customer_verdict(last.output)}
    return {"last": last, "last_rating": rating, **verdicts}


@require_POST
def answer(request: PageRequest, pk: int) -> HttpResponse:
    draw, given = _draw(request, pk), valid(VerdictForm(request.POST))
    if "skip" in request.POST:
        skip_draw(actor=request.user, draw=draw, comment=given["comment"], expected=given["expected"])
    else:
        offer_problem(request, rate_draw(actor=request.user, draw=draw, **given))
    return _back_to(request, draw)


@require_POST
def undo(request: PageRequest, pk: int) -> HttpResponse:
    draw = _draw(request, pk)
    undo_draw(actor=request.user, draw=draw)
    return _back_to(request, draw)


@require_POST
def reveal(request: PageRequest, pk: int) -> HttpResponse:
    draw = _draw(request, pk)
    record_reveal(request.user, draw.output.ratings.all())
    return _back_to(request, draw)


@require_POST
def return_to_skip(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.RATE)
    source = next((each for each in Source if each == request.POST.get("from")), Source.TRAFFIC)
    reopen_skip(actor=request.user, scenario=scenario, source=source)
    return redirect(f"{reverse('rate', args=[name])}?from={source}")


def offer_problem(request: PageRequest, rating: Rating) -> None:
    """Makes the corrected answer a problem if the form asked for that. The rating stands either way."""
    if "make_problem" not in request.POST or not rating.expected:
        return
    try:
        messages.success(request, f"Your answer is now {make_problem(actor=request.user, rating=rating)}.")
    except Invalid as refusal:
        messages.warning(request, f"Your rating was saved, but no problem was made. {refusal}")


def _draw(request: PageRequest, pk: int) -> Draw:
    if (draw := Draw.objects.select_related("scenario", *WITH_OUTPUT).filter(pk=pk).first()) is None:
        raise NotFound(NOT_FOUND)
    require(request.user, Permission.RATE, draw.scenario)
    return draw


def _back_to(request: PageRequest, draw: Draw) -> HttpResponse:
    traffic = Source.DIAGNOSED if request.POST.get("from") == Source.DIAGNOSED else Source.TRAFFIC
    source = traffic if draw.trace_id else Source.EVALUATIONS
    return redirect(f"{reverse('rate', args=[draw.scenario.name])}?from={source}")
