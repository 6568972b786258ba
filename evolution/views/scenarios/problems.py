"""Browsing and curating a scenario's problems."""

import csv
from dataclasses import replace

from django import forms
from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.text import slugify
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from evolution.core.content import Content
from evolution.core.dialects import MessageReader
from evolution.core.errors import Invalid
from evolution.core.problems import Example, Source, Split, conflict_warnings
from evolution.core.requests import request_warnings
from evolution.core.roles import Permission
from evolution.core.settings.scenario import Settings
from evolution.core.text import counted, storable
from evolution.core.variables import variables_kept
from evolution.formats.scenarios.datasets import Columns, Reading, read_examples
from evolution.models import Problem, Scenario
from evolution.models.problems import RETIRED
from evolution.queries.people.access import readable, require, scenario_for
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.problems import open_doubts
from evolution.views.base import PageRequest, page_of, refusals_on, scenario_page, status_of
from evolution.views.scenarios.comparison import ExampleForm
from evolution.workflows.scenarios.curation import add_problems, correct_problem, retire_problem, set_must_pass
from evolution.workflows.scenarios.problems import record_test_exposure

GROUPS = {
    "Train and validation": Q(in_train=True) | Q(in_validation=True),
    "Train": Q(in_train=True),
    "Validation": Q(in_validation=True),
    "Test": Q(in_test=True),
    "Must-pass": Q(must_pass=True),
    "Retired": RETIRED,
}
SPLIT_CHOICES = [("", "Whichever is short of its share"), *((split.value, split.capitalize()) for split in Split)]


class NewProblemForm(ExampleForm):
    split = forms.TypedChoiceField(choices=SPLIT_CHOICES, coerce=Split, empty_value=None, required=False)
    must_pass = forms.BooleanField(label="Must pass", required=False)


class CorrectionForm(ExampleForm):
    reason = forms.CharField(label="What was wrong?")


class DataSetForm(forms.Form):
    file = forms.FileField(label="Data set (CSV, JSONL, JSON or .xlsx)")
    input_column = forms.CharField(label="Column of inputs, or several with commas between", required=False)
    expected_column = forms.CharField(label="Column of expected answers, or several", required=False)

    def columns(self) -> Columns:
        given = {part: _names(self.cleaned_data.get(f"{part}_column") or part) for part in ("input", "expected")}
        try:
            return Columns(**given)
        except ValidationError as error:
            raise Invalid(error.errors()[0]["msg"].removeprefix("Value error, ")) from None

    def examples(self, settings: Settings, content: Content) -> tuple[list[Example], list[str]]:
        """Reads the file. Also returns what was left out, or was not read as it is written."""
        reading = Reading.for_scorer(self.columns(), settings.evolution.evaluate)
        reading = replace(
            reading, advice="Check the columns' names.", reader=MessageReader(variables_kept(settings, content))
        )
        return read_examples(self.cleaned_data["file"], reading), reading.notes


def _names(text: str) -> str | list[str]:
    """Reads one name, or a list of them. A name with a comma is in quotes, and a list of one ends in a comma."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return cells[0] if len(cells) == 1 else [cell.strip() for cell in cells if cell.strip()]


def typed(names: str | list[str]) -> str:
    """Writes columns as a person would type them into the form."""
    if isinstance(names, list):
        return ", ".join(map(typed, names)) + "," * (len(names) == 1)
    return '"{}"'.format(names.replace('"', '""')) if "," in names or '"' in names else names


class UploadForm(DataSetForm):
    split = NewProblemForm.base_fields["split"]


def problem_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    group = next((label for label in GROUPS if slugify(label) == request.GET.get("show")), next(iter(GROUPS)))
    problems = scenario.problems.filter(GROUPS[group])
    if words := storable(request.GET.get("q", "")).strip():
        problems = problems.filter(Q(input__icontains=words) | Q(expected__icontains=words))
    page = page_of(request, problems)
    record_test_exposure(request.user, page if group == "Test" else [])
    counts = scenario.problems.aggregate(**{slugify(label): Count("id", filter=rule) for label, rule in GROUPS.items()})
    groups = [(label, slugify(label), counts[slugify(label)]) for label in GROUPS]
    doubts = open_doubts(scenario).count()
    return scenario_page(request, "problems/list.html", scenario, page=page, groups=groups, group=group, doubts=doubts)


def problem_detail(request: PageRequest, pk: int) -> HttpResponse:
    problem = readable(request.user, Problem, pk)
    record_test_exposure(request.user, [problem])
    initial = {"input": problem.input, "expected": problem.expected}
    form = CorrectionForm(request.POST or None, initial=initial, label_suffix="")
    if request.method == "POST":
        require(request.user, Permission.CURATE, problem.scenario)
    if form.is_valid():
        with refusals_on(form):
            reason = form.cleaned_data["reason"]
            return redirect(correct_problem(actor=request.user, problem=problem, example=form.example(), reason=reason))
    evaluations = problem.evaluations.select_related("variant", "setup").defer("transcript").order_by("-id")
    return scenario_page(
        request,
        "problems/detail.html",
        problem.scenario,
        status=status_of(form),
        problem=problem,
        form=form,
        page=page_of(request, evaluations, size=20),
    )


def new_problem(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.CURATE)
    tried = request.GET.get("from", "")
    kept = scenario.problems.filter(pk=tried, in_test=False).first() if tried.isdecimal() and len(tried) < 15 else None
    initial = {"input": kept.input, "expected": kept.expected} if kept else None
    form = NewProblemForm(request.POST or None, initial=initial, label_suffix="")
    if form.is_valid():
        with refusals_on(form):
            source = Source(kept.source.pk, kept.source.session_id) if kept and kept.source else None
            split, examples = form.cleaned_data["split"], [replace(form.example(), source=source)]
            added = add_problems(actor=request.user, scenario=scenario, examples=examples, split=split, revive=True)
            if not added:
                raise Invalid(_why_left_out(scenario, examples[0]))
            return redirect(
                set_must_pass(actor=request.user, problem=added[0], must_pass=form.cleaned_data["must_pass"])
            )
    return scenario_page(request, "problems/new.html", scenario, status=status_of(form), form=form)


def _why_left_out(scenario: Scenario, example: Example) -> str:
    twins = scenario.problems.filter(input_key=example.key)
    if example.key_with(scenario.keyed_by) in {twin.key for twin in twins.in_use()}:
        return "A problem with this input is in use already. Correct that one instead."
    if twins.erased().exists():
        return "This input was erased, so it cannot be a problem again."
    return "A search has seen this input, so it cannot be a test problem. Choose another split."


def upload_problems(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.CURATE)
    initial = {"input_column": typed(scenario.settings.input_columns), "expected_column": "expected"}
    form = UploadForm(request.POST or None, request.FILES or None, initial=initial, label_suffix="")
    if form.is_valid():
        with refusals_on(form):
            examples, notes = form.examples(scenario.settings, live_variant(scenario).content)
            added = add_problems(
                actor=request.user, scenario=scenario, examples=examples, split=form.cleaned_data["split"]
            )
            messages.success(request, _upload_report(scenario, examples, added, form.cleaned_data["split"]))
            notes += conflict_warnings(
                [Example(each.input, each.expected, each.extra) for each in added], scenario.keyed_by
            )
            for warning in notes + request_warnings(scenario.settings, live_variant(scenario).content, examples):
                messages.warning(request, warning)
            return redirect("problems", name)
    return scenario_page(request, "problems/new.html", scenario, status=status_of(form), form=form)


def _upload_report(scenario: Scenario, examples: list[Example], added: list[Problem], split: Split | None) -> str:
    kept = {(problem.key, problem.expected.strip()) for problem in added}
    covered = sum((each.key_with(scenario.keyed_by), each.expected.strip()) in kept for each in examples)
    report = f"Added {counted(len(added), 'problem')}."
    if covered > len(added):
        report += f" {covered - len(added):,} repeated the input and answer of another row."
    if others := len(examples) - covered:
        sealing = ", or was seen by a search" if split == Split.TEST else ""
        report += f" {others:,} had an input that is in use, or was retired or corrected{sealing}."
    return report


@require_POST
def retire(request: PageRequest, pk: int) -> HttpResponse:
    problem = readable(request.user, Problem, pk)
    return redirect(retire_problem(actor=request.user, problem=problem, reason=request.POST.get("reason", "")))


@require_POST
def must_pass(request: PageRequest, pk: int) -> HttpResponse:
    problem = readable(request.user, Problem, pk)
    return redirect(set_must_pass(actor=request.user, problem=problem, must_pass="must_pass" in request.POST))
