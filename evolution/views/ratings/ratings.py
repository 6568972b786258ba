"""The list of ratings, their import and export, and the rating of an output from its own page."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from django import forms
from django.contrib import messages
from django.db.models import prefetch_related_objects
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods, require_POST
from pydantic import BaseModel

from evolution.core.errors import Invalid, NotFound
from evolution.core.roles import Permission
from evolution.formats.ratings import ratings_csv
from evolution.models import Evaluation, Rating, Scenario, Trace
from evolution.models.ratings import NO_TEXTS, Output
from evolution.queries.people.access import NOT_FOUND, readable, scenario_for
from evolution.queries.ratings.draws import sample_of
from evolution.queries.ratings.listing import RatingFilter, is_kept_blind, pair_ratings, problems_made_of
from evolution.queries.ratings.outputs import WITH_OUTPUT, sealed_behind
from evolution.schemas.ratings import RatingDocument, pair_rating_document
from evolution.views.base import PageRequest, came_from, page_of, scenario_page, upload_page, valid
from evolution.views.ratings.rating import SCORES, VerdictForm, offer_problem
from evolution.workflows.ratings.corrections import make_problem
from evolution.workflows.ratings.imports import import_ratings
from evolution.workflows.ratings.ratings import rate, record_ratings_shown, record_reveal, remove_rating
from evolution.workflows.scenarios.problems import record_test_exposure


def _either(label: str, yes: str, no: str) -> forms.NullBooleanField:
    choices = [("", "Any"), ("true", yes), ("false", no)]
    return forms.NullBooleanField(label=label, required=False, widget=forms.Select(choices=choices))


class FilterForm(forms.Form):
    rater = forms.CharField(required=False)
    passed = _either("Verdict", "Passed", "Failed")
    random = _either("Output", "Drawn at random", "Picked")
    corrected = _either("Corrected answer", "With one", "Without")


class PickedForm(VerdictForm):
    trace = forms.IntegerField(required=False)
    evaluation = forms.IntegerField(required=False)


@dataclass(frozen=True)
class Panel:
    """An output's ratings, as its own page shows them."""

    output: Output
    ratings: list[Rating]
    own: Rating | None
    scores: tuple[float, ...] = SCORES

    @property
    def link(self) -> str:
        return "trace" if isinstance(self.output, Trace) else "evaluation"


def panels_for(request: PageRequest, scenario: Scenario, outputs: Iterable[Output]) -> list[Panel]:
    """Reads the ratings for a page that shows these outputs with the scorer's verdicts, and records what that tells."""
    outputs = list(outputs)
    prefetch_related_objects(outputs, "ratings")
    shown = [rating for output in outputs for rating in output.ratings.all()]
    record_reveal(request.user, shown)
    record_ratings_shown(request.user, scenario, shown)
    rated = [(output, list(output.ratings.all())) for output in outputs]
    name = request.user.username
    return [Panel(output, given, next((each for each in given if each.rater == name), None)) for output, given in rated]


@require_GET
def rating_list(request: PageRequest, name: str) -> HttpResponse:
    scenario, form = scenario_for(request.user, name), FilterForm(request.GET, label_suffix="")
    if request.GET.get("of") == "pairs":
        return _pair_list(request, scenario)
    page = page_of(request, RatingFilter(**valid(form)).ratings(scenario).select_related(*WITH_OUTPUT).order_by("-id"))
    ratings = list(page)
    record_test_exposure(request.user, sealed_behind(scenario, ratings))
    made = problems_made_of(scenario, ratings)
    rows = [(each, made.get(each.pk)) for each in ratings]
    return scenario_page(
        request, "ratings/list.html", scenario, form=form, page=page, rows=rows, sample=sample_of(scenario)
    )


def _pair_list(request: PageRequest, scenario: Scenario) -> HttpResponse:
    page, is_blind = page_of(request, pair_ratings(scenario).order_by("-id")), is_kept_blind(request.user, scenario)
    rows = [pair_rating_document(each, is_blind=is_blind) for each in page]
    return scenario_page(request, "ratings/list.html", scenario, of_pairs=True, page=page, rows=rows)


@require_GET
def export(request: PageRequest, name: str) -> StreamingHttpResponse:
    scenario, of_pairs = scenario_for(request.user, name), request.GET.get("of") == "pairs"
    documents: Iterable[BaseModel]
    if of_pairs:
        is_blind = is_kept_blind(request.user, scenario)
        documents = (pair_rating_document(each, is_blind=is_blind) for each in pair_ratings(scenario).iterator())
    else:
        ratings = RatingFilter(**valid(FilterForm(request.GET))).ratings(scenario)
        record_ratings_shown(request.user, scenario, ratings.exclude(**NO_TEXTS).iterator())
        documents = map(RatingDocument.of, ratings.iterator())
    lines = ratings_csv((each.model_dump(mode="json") for each in documents), of_pairs=of_pairs)
    kind = "pair-ratings" if of_pairs else "ratings"
    headers = {"Content-Disposition": f'attachment; filename="{scenario.name}-{kind}.csv"'}
    return StreamingHttpResponse(lines, content_type="text/csv; charset=utf-8", headers=headers)


@require_http_methods(["GET", "POST"])
def upload(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.RATE)
    store = partial(import_ratings, actor=request.user, scenario=scenario, is_random="random" in request.POST)
    return upload_page(request, "ratings/upload.html", scenario, store)


@require_POST
def rate_picked(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.RATE)
    given = valid(PickedForm(request.POST))
    trace, evaluation = given.pop("trace"), given.pop("evaluation")
    if (trace is None) == (evaluation is None):
        raise Invalid("The form does not say which output it rates. Load the page again.")
    output = (
        Trace.objects.filter(session__scenario=scenario, pk=trace).first()
        or Evaluation.objects.filter(problem__scenario=scenario, pk=evaluation).first()
    )
    if output is None:
        raise NotFound(NOT_FOUND)
    rating = rate(actor=request.user, output=output, is_revealed=True, **given)
    offer_problem(request, rating)
    return redirect(f"{came_from(request, rating.get_absolute_url()).partition('#')[0]}#{rating.anchor}")


@require_POST
def remove(request: PageRequest, pk: int) -> HttpResponse:
    rating = readable(request.user, Rating, pk)
    remove_rating(actor=request.user, rating=rating)
    return redirect(came_from(request, reverse("ratings", args=[rating.scenario.name])))


@require_POST
def to_problem(request: PageRequest, pk: int) -> HttpResponse:
    rating = readable(request.user, Rating, pk)
    messages.success(request, f"The corrected answer is now {make_problem(actor=request.user, rating=rating)}.")
    return redirect(came_from(request, reverse("ratings", args=[rating.scenario.name])))
