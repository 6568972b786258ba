"""A new scenario from a page. It can name no code, address or secret: only what the operator has listed."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from evolution.core.errors import Invalid
from evolution.core.evolution import Endpoint, Evolution, Models, Scoring
from evolution.core.search_settings import Search
from evolution.core.settings import Review, Settings
from evolution.formats.scenario_file import NAME_RULE, SCENARIO_NAME
from evolution.queries.access import require_may_create
from evolution.queries.named_models import named_models
from evolution.views.base import PageRequest, TextArea, refusals_on, status_of
from evolution.views.problems import DataSetForm
from evolution.workflows.scenarios import create_scenario

SCORERS = {
    "label": "Label: the first label that the reply names is the expected one",
    "exact": "Exact: the reply is the expected answer",
    "contains": "Contains: the reply holds the expected answer",
    "number": "Number: the reply's last number is the expected one",
    "json": "JSON: the reply's fields are the expected ones",
    "judge": "Judge: the reflection model grades the reply by a rubric",
}
FEWEST_PROBLEMS = 3


class ScenarioForm(DataSetForm):
    name = forms.RegexField(SCENARIO_NAME, error_messages={"invalid": NAME_RULE})
    prompt = TextArea(rows=8)
    scorer = forms.ChoiceField(choices=SCORERS)
    rubric = forms.CharField(label="Rubric, for the judge", required=False)
    max_metric_calls = forms.IntegerField(
        label="Most calls to the model in one run", initial=600, min_value=1, max_value=10**7
    )
    self_approval = forms.BooleanField(label="I work alone: let authors approve their own proposals", required=False)

    def __init__(self, models: dict[str, Endpoint], data: Any, files: Any) -> None:
        super().__init__(data, files, label_suffix="")
        self.models, names = models, {name: name for name in models}
        self.fields["task"] = forms.ChoiceField(label="Model that answers", choices=names)
        self.fields["reflection"] = forms.ChoiceField(
            label="Model that rewrites the prompt", choices={"": "The same"} | names, required=False
        )
        self.order_fields(["name", "prompt", *DataSetForm.base_fields, "task", "reflection"])

    def settings(self) -> Settings:
        given = self.cleaned_data
        evolution = Evolution(
            evaluate=Scoring(name=given["scorer"], rubric=given["rubric"] if given["scorer"] == "judge" else ""),
            models=Models(task=self.models[given["task"]], reflection=self.models.get(given["reflection"])),
            gepa=Search(max_metric_calls=given["max_metric_calls"]),
        )
        return Settings(evolution=evolution, review=Review(self_approval=given["self_approval"]))


def new_scenario(request: PageRequest) -> HttpResponse:
    require_may_create(request.user)
    form = ScenarioForm(named_models(), request.POST or None, request.FILES or None)
    if form.is_valid():
        with refusals_on(form):
            settings, given = form.settings(), form.cleaned_data
            examples = form.examples(settings.evolution.evaluate)
            if len({example.input for example in examples}) < FEWEST_PROBLEMS:
                raise Invalid("The data set needs a problem for each of three splits, and does best with a hundred.")
            applied = create_scenario(
                actor=request.user, name=given["name"], prompt=given["prompt"], examples=examples, settings=settings
            )
            for warning in applied.warnings:
                messages.warning(request, warning)
            return redirect("new_run", applied.scenario.name)
    return render(request, "scenarios/new.html", {"form": form}, status=status_of(form))
