"""Browsing and curating a scenario's problems, and the queue of answers that a diagnosis doubted."""

from dataclasses import replace

from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.text import slugify
from django.views.decorators.http import require_POST

from evolution.core.errors import Invalid
from evolution.core.problems import Source
from evolution.core.roles import Permission
from evolution.core.text import storable
from evolution.models import Problem
from evolution.models.problems import RETIRED
from evolution.queries.people.access import readable, require, scenario_for
from evolution.queries.scenarios.problems import doubt_about, open_doubts, stock_of
from evolution.views.base import PageRequest, page_of, refusals_on, scenario_page, status_of
from evolution.views.scenarios.problem_forms import CorrectionForm, NewProblemForm, UploadForm
from evolution.workflows.scenarios.batches import add_file
from evolution.workflows.scenarios.curation import add_problems, correct_problem, retire_problem, set_must_pass
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.search.doubts import confirm_doubted_answer, correct_doubted_answer

GROUPS = {
    "Train and validation": Q(in_train=True) | Q(in_validation=True),
    "Train": Q(in_train=True),
    "Validation": Q(in_validation=True),
    "Test": Q(in_test=True),
    "Must-pass": Q(must_pass=True),
    "Retired": RETIRED,
}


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
    form = CorrectionForm(request.POST or None, problem.scenario, problem.example)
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
    form = NewProblemForm(request.POST or None, scenario, kept.example if kept else None)
    if form.is_valid():
        with refusals_on(form):
            source = Source(kept.source.pk, kept.source.session_id) if kept and kept.source else None
            split, examples = form.cleaned_data["split"], [replace(form.example(), source=source)]
            added = add_problems(actor=request.user, scenario=scenario, examples=examples, split=split, revive=True)
            if not added:
                raise Invalid(stock_of(scenario).why_refused(examples[0], split, revive=True))
            return redirect(
                set_must_pass(actor=request.user, problem=added[0], must_pass=form.cleaned_data["must_pass"])
            )
    return scenario_page(request, "problems/new.html", scenario, status=status_of(form), form=form)


def upload_problems(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.CURATE)
    form = UploadForm(request.POST or None, request.FILES or None, scenario.settings)
    if form.is_valid():
        with refusals_on(form):
            given = {name: form.cleaned_data[name] for name in ("file", "split")}
            upload = add_file(actor=request.user, scenario=scenario, columns=form.columns, **given)
            messages.success(request, upload.summary)
            for warning in upload.warnings:
                messages.warning(request, warning)
            return redirect("problems", name)
    return scenario_page(request, "problems/new.html", scenario, status=status_of(form), form=form)


@require_POST
def retire(request: PageRequest, pk: int) -> HttpResponse:
    problem = readable(request.user, Problem, pk)
    return redirect(retire_problem(actor=request.user, problem=problem, reason=request.POST.get("reason", "")))


@require_POST
def must_pass(request: PageRequest, pk: int) -> HttpResponse:
    problem = readable(request.user, Problem, pk)
    return redirect(set_must_pass(actor=request.user, problem=problem, must_pass="must_pass" in request.POST))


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
