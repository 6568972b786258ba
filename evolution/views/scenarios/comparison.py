"""Two variants side by side, and running them on demand."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from evolution.core.errors import Invalid, NotFound
from evolution.core.problems import Split
from evolution.core.roles import Permission
from evolution.models import Problem, Proposal, Scenario, Scorecard, Setup, Variant
from evolution.queries.estimates import Estimates
from evolution.queries.installation import named_models
from evolution.queries.people.access import readable, require, scenario_for, variant_named
from evolution.queries.review.evidence import compare_variants
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.scores import is_on_own_model, latest_setup, setups_of
from evolution.views.base import PageRequest, scenario_page, valid
from evolution.views.ratings.ratings import panels_for
from evolution.views.review.evidence import changes_context, evidence_context
from evolution.views.scenarios.problem_forms import ProblemForm
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.search.measurements import measure_variant, try_input


class MeasureForm(forms.Form):
    split = forms.TypedChoiceField(choices=[(split.value, split) for split in Split], coerce=Split)
    model = forms.CharField(required=False)
    samples = forms.IntegerField(label="Times")
    beside = forms.CharField(required=False)


def compare(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    before_name, after_name = request.GET.get("before"), request.GET.get("after")
    before = variant_named(scenario, before_name) if before_name else live_variant(scenario)
    after = variant_named(scenario, after_name) if after_name else scenario.variants.in_lineage().latest("id")
    setups, asked = setups_of(before, after), request.GET.get("setup", "")
    setup = _setup_asked_for(scenario, asked) if asked else _usual_setup(scenario, setups)
    if not (before_name and after_name) or (setup and not asked):
        # A URL that leaves a side or the model to the default would show something else later.
        query = request.GET.dict() | {"before": before.name, "after": after.name}
        return redirect(reverse("compare", args=[name], query=query | ({"setup": str(setup.pk)} if setup else {})))
    evidence = compare_variants(before, after, setup) if setup else []
    return scenario_page(
        request,
        "variants/compare.html",
        scenario,
        before=before,
        after=after,
        names=scenario.variants.in_lineage().order_by("-id").values_list("name", flat=True),
        setups=[*setups, setup] if setup and setup not in setups else setups,
        setup=setup,
        is_own_model=setup is None or is_on_own_model(scenario, setup),
        **measure_context(scenario, after, variants=2),
        **changes_context(before, after, evidence),
        **evidence_context(request, evidence),
    )


def _usual_setup(scenario: Scenario, setups: list[Setup]) -> Setup | None:
    usual = latest_setup(scenario)
    return usual if usual in setups else max(setups, key=lambda setup: setup.pk, default=None)


def _setup_asked_for(scenario: Scenario, asked: str) -> Setup:
    """Finds a setup of this scenario's. Showing another in its place would pass off one model's scores as another's."""
    if asked.isdecimal() and len(asked) < 15:
        cards = Scorecard.objects.filter(setup=int(asked), variant__scenario=scenario)
        if scenario.runs.filter(setup=int(asked)).exists() or cards.exists():
            return Setup.objects.get(pk=asked)
    raise NotFound(f"{scenario} has no scores under that setup.")


def transcripts(request: PageRequest, pk: int) -> HttpResponse:
    """Shows two variants' evaluations of a problem, in full."""
    problem = readable(request.user, Problem, pk)
    wanted = [int(each) for each in request.GET.getlist("evaluation")[:2] if each.isdecimal() and len(each) < 15]
    found = problem.evaluations.select_related("variant", "setup").in_bulk(wanted)
    record_test_exposure(request.user, [problem])
    evaluations = [found[each] for each in wanted if each in found]
    panels = panels_for(request, problem.scenario, evaluations)
    return scenario_page(request, "variants/transcripts.html", problem.scenario, problem=problem, panels=panels)


@require_POST
def measure(request: PageRequest, name: str, variant_name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.RUN)
    given = valid(MeasureForm(request.POST))
    given["beside"] = variant_named(scenario, given["beside"]) if given["beside"] else None
    return redirect(measure_variant(actor=request.user, variant=variant_named(scenario, variant_name), **given))


@require_POST
def trial(request: PageRequest, pk: int) -> HttpResponse:
    proposal = readable(request.user, Proposal, pk)
    require(request.user, Permission.RUN, proposal.scenario)
    form = ProblemForm(request.POST, proposal.scenario, None)
    valid(form)
    return redirect(try_input(actor=request.user, proposal=proposal, example=form.example()))


def measure_context(scenario: Scenario, variant: Variant, *, variants: int = 1) -> dict[str, Any]:
    sizes = {split.value: size for split in Split if (size := scenario.problems.in_split(split).count())}
    try:
        models, fault = named_models(), ""
    except Invalid as refusal:
        models, fault = {}, str(refusal)
    return {
        "split_sizes": sizes,
        "models": list(models),
        "costs": {
            model: {split: estimates.of(variants * size) for split, size in sizes.items()}
            for model, estimates in Estimates(scenario, variant).by_model(models).items()
        },
        "models_fault": fault,
    }
