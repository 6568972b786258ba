"""Starting, watching and controlling searches, tuning cycles and other runs."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from evolution.core.errors import Invalid
from evolution.core.problems import Split
from evolution.core.roles import Permission
from evolution.core.settings.parameters import MODEL
from evolution.models import Doubt, Purpose, Run, Scenario
from evolution.queries.estimates import Estimates
from evolution.queries.failures.modes import DiagnosisProgress
from evolution.queries.ledger import spending_by_month
from evolution.queries.people.access import readable, require, scenario_for, step_numbered
from evolution.queries.review.blockers import Findings
from evolution.queries.review.changes import Changes
from evolution.queries.review.checks import CheckResult
from evolution.queries.review.conclusions import conclusion_of
from evolution.queries.review.evidence import pairs_of, with_texts
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.scores import imported_means, pass_scores
from evolution.queries.search.story import chapter_of
from evolution.queries.search.tradeoffs import Tradeoffs, search_tradeoffs
from evolution.queries.traffic.tuning import cycle_of
from evolution.views.base import PageRequest, page_of, scenario_page, valid, wants_fragment
from evolution.views.search.charts import budget_chart, front_chart, tradeoffs_context
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.search.generations import start_generation
from evolution.workflows.search.options import DEFAULT_SCORE_LOSS, LARGEST_BUDGET, SearchOptions
from evolution.workflows.search.outcomes import outcome_of, scored_problems
from evolution.workflows.search.plans import plan_search
from evolution.workflows.search.points import propose_point
from evolution.workflows.search.runs import (
    budget_choice,
    cancel_run,
    pause_run,
    resume_run,
    start_search,
    unfinished_search,
)
from evolution.workflows.traffic.tuning import start_cycle

CONTROLS = {"pause": pause_run, "resume": resume_run, "cancel": cancel_run}
MOST_SUGGESTED = 100
# By the value of the form's `cheaper`.
JOBS = {"": "Improve the score", "true": "Make it cheaper", "model": "Move to another model"}


def run_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    page = page_of(request, scenario.runs.exclude(purpose=Purpose.TRIAL).select_related("best"))
    return scenario_page(request, "runs/list.html", scenario, page=page, months=spending_by_month(scenario))


class SearchForm(forms.Form):
    cheaper = forms.ChoiceField(required=False, choices=JOBS, widget=forms.HiddenInput)
    fix = forms.IntegerField(required=False, widget=forms.HiddenInput)
    model = forms.CharField(required=False, widget=forms.Select)
    within = forms.FloatField(label="Score it may lose", required=False)
    budget = forms.IntegerField(label="Answers to score", required=False, min_value=1, max_value=LARGEST_BUDGET)
    variant = forms.CharField(label="Start from", required=False, widget=forms.TextInput({"list": "variants"}))
    seed = forms.IntegerField(label="Random seed", required=False, min_value=0, max_value=2**31 - 1)

    def __init__(self, data: Any, *, scenario: Scenario) -> None:
        super().__init__(data)
        settings, job = scenario.settings, data.get("cheaper", "")
        models, search = settings.model_choices, settings.evolution.gepa
        if job == "model":
            served = settings.with_explicit_model(live_variant(scenario).content).parameters.get(MODEL)
            models = [model for model in models if model != served]
        usual = {
            "within": DEFAULT_SCORE_LOSS,
            "budget": search.max_metric_calls,
            "variant": "live",
            "seed": search.seed,
        }
        for name, value in usual.items():
            self.fields[name].widget.attrs["placeholder"] = value
        blank = "Choose one" if job == "model" else "Any" if job else "Its own"
        self.fields["model"].widget = forms.Select(choices=[("", blank), *zip(models, models, strict=True)])
        # A field that came filled in is kept, so that nothing asked for is passed over.
        for name, applies in {"within": job == "true", "model": job and models}.items():
            if not (applies or data.get(name)):
                del self.fields[name]

    def choices(self) -> dict[str, Any]:
        """Returns the arguments for planning or starting the search."""
        given = dict.fromkeys(["model", "within"]) | valid(self)
        job = given.pop("cheaper")
        if job == "model" and not given["model"]:
            choose = "Choose the model to move to. " if "model" in self.fields else "No other model is on offer yet. "
            raise Invalid(f"{choose}To offer another, add it to models.alternatives in Settings.")
        return {"seed": given.pop("seed"), "options": SearchOptions.asked(cheaper=job == "true", **given)}


def new_run(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.RUN)
    is_post = request.method == "POST"
    form = SearchForm(request.POST if is_post else request.GET, scenario=scenario)
    if "preview" in request.POST:
        given = {field.name: field.data for field in form if field.data}
        return redirect(reverse("new_run", args=[name], query=given))
    try:
        if is_post:
            return redirect(start_search(actor=request.user, scenario=scenario, **form.choices()))
        plan, obstacle = plan_search(scenario, **form.choices()), ""
    except Invalid as refusal:
        plan, obstacle = None, str(refusal)
    return scenario_page(
        request,
        "runs/new.html",
        scenario,
        status=Invalid.status if is_post else 200,
        form=form,
        jobs=JOBS,
        variants=scenario.variants.in_lineage().order_by("-id").values_list("name", flat=True)[:MOST_SUGGESTED],
        plan=plan,
        summary=plan and plan.summary(),
        obstacle=obstacle,
        unfinished=unfinished_search(scenario),
    )


@require_POST
def propose_from_run(request: PageRequest, pk: int) -> HttpResponse:
    run = readable(request.user, Run, pk)
    return redirect(propose_point(actor=request.user, run=run, variant=request.POST.get("variant", "")))


def run_detail(request: PageRequest, pk: int) -> HttpResponse:
    of_proposal = (f"proposal__{each}" for each in ("scenario", "variant", "replaces", "evidence_run__setup"))
    run = readable(request.user, Run, pk, "start", "best", "setup", *of_proposal)
    if run.end == Run.End.TUNED and not wants_fragment(request, "progress"):
        cycle = cycle_of(run)
        chart = front_chart(cycle, against=request.GET.get("against", ""))
        offline = tradeoffs_context(run, Tradeoffs(cycle.offline))
        return scenario_page(
            request, "runs/cycle.html", run.scenario, run=run, cycle=cycle, chart=chart, tradeoffs=offline
        )
    steps = (
        run.steps.select_related("parent", "other_parent", "child")
        .prefetch_related("uses")
        .defer("request", "reply", "new_text")
        .order_by("number" if run.strategy == "auto" else "-number")
    )
    context: dict[str, Any] = {"run": run, "outcome": outcome_of(run), "page": page_of(request, steps, size=100)}
    context |= _results(request, run)
    if run.strategy == "auto":
        context["chapters"] = list(map(chapter_of, context["page"]))
    if not wants_fragment(request, "progress"):
        if "resume" in request.GET and not run.is_active:
            context["budgets"] = budget_choice(run)
            context["new_budget"] = lambda: plan_search(run.scenario, options=SearchOptions.of(run)).estimate
        if run.status == Run.Status.PAUSED:
            context["rest"] = Estimates.like(run, run.scenario, run.best).of_the_rest(run)
        return scenario_page(request, "runs/detail.html", run.scenario, **context)
    if not run.is_active:
        # The controls stand outside the fragment, so that a refresh never swallows a click on them.
        return HttpResponseClientRefresh()
    return render(request, "runs/_progress.html", context | {"scenario": run.scenario})


def _results(request: PageRequest, run: Run) -> dict[str, Any]:
    if run.kind == Run.Kind.REFLECT:
        return {
            "moves_to": SearchOptions.of(run).model,
            "chart": budget_chart(run),
            "doubts": Doubt.objects.open().filter(step__run=run).count(),
            "larger_run": _larger_run(run) if run.end == Run.End.BUDGET else "",
            "scored_on": len(scored_problems(run)),
            "conclusion": conclusion_of(Findings(run.proposal)) if run.proposal else None,
            # It reads every score, which is too much for a page that refreshes each second.
            "tradeoffs": None if run.is_active else tradeoffs_context(run, search_tradeoffs(run)),
        }
    if run.kind == Run.Kind.DIAGNOSE:
        return {"diagnosis": DiagnosisProgress.of(run)}
    if run.purpose == Purpose.CHECK:
        return {"check": CheckResult(run.change_check)}
    if run.purpose in (Purpose.MEASUREMENT, Purpose.MUST_PASS):
        split = next(split for split in Split if run.problems(split))
        return {"split": split, "passes": pass_scores(run, split)}
    if run.kind == Run.Kind.IMPORT:
        return {"imported": imported_means(run)[:100]}
    if run.purpose == Purpose.TRIAL:
        [pair] = with_texts(pairs_of(run, run.start, run.best, run.problems(Split.TRAIN)))
        record_test_exposure(request.user, [pair.problem])
        return {"trial": pair.problem, "sides": [(run.start, pair.before), (run.best, pair.after)]}
    return {}


def _larger_run(run: Run) -> str:
    """Returns the address of New run, filled in as this search was, with twice its budget."""
    options = SearchOptions.of(run)
    query = {"budget": min(2 * run.search.max_metric_calls, LARGEST_BUDGET)}
    goal = {} if options.allowed_score_loss is None else {"cheaper": "true", "within": options.allowed_score_loss}
    start = {"variant": options.variant} if options.variant else {}
    query |= {"fix": options.fix} if options.fix else {}
    return reverse("new_run", args=[run.scenario.name], query=query | goal | start)


@require_POST
def control_run(request: PageRequest, pk: int, control: str) -> HttpResponse:
    run = readable(request.user, Run, pk)
    require(request.user, Permission.RUN, run.scenario)
    if control != "resume":
        return redirect(CONTROLS[control](actor=request.user, run=run))  # type: ignore[operator]
    if "budget" not in request.POST and not run.is_active and budget_choice(run):
        return redirect(reverse("run", args=[run.pk], query={"resume": "ask"}))
    result = resume_run(actor=request.user, run=run, new_budget=request.POST.get("budget") == "new")
    if result != run:
        messages.info(request, f"This run takes the place of {run}. {run.cause}")
    return redirect(result)


class RescoreForm(forms.Form):
    reason = forms.CharField()
    generation = forms.IntegerField()


@require_POST
def rescore(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.RUN)
    given = valid(RescoreForm(request.POST))
    started = start_generation(
        actor=request.user, scenario=scenario, reason=given["reason"], current=given["generation"]
    )
    messages.success(request, str(started))
    return redirect("runs", name)


def step_detail(request: PageRequest, pk: int, number: int) -> HttpResponse:
    run = readable(request.user, Run, pk)
    step = step_numbered(run, number)
    chapter = chapter_of(step)
    problems = list(chapter.record.own_cases) if chapter.record.surveyed or chapter.record.option else step.minibatch
    pairs = with_texts(pairs_of(run, step.parent, step.child, problems))
    record_test_exposure(request.user, (pair.problem for pair in pairs))
    return scenario_page(
        request,
        "runs/step.html",
        run.scenario,
        run=run,
        step=step,
        pairs=pairs,
        chapter=chapter,
        edits=chapter.edits,
        uses=step.uses.select_related("trace"),
        changes=Changes(step.parent, step.child) if step.child else None,
    )


@require_POST
def tune(request: PageRequest, name: str) -> HttpResponse:
    return redirect(start_cycle(actor=request.user, scenario=scenario_for(request.user, name)))
