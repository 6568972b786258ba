"""Sessions, and the upload of traces."""

import re
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Max, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.timezone import make_aware
from django.views.decorators.http import require_http_methods

from evolution.core.problems import Split
from evolution.core.roles import Permission
from evolution.core.traffic.metrics import MAIN_METRICS
from evolution.core.traffic.traces import MIXED, PRODUCTION
from evolution.models import Scenario, Session, Trace
from evolution.queries.failures.modes import reasons_for
from evolution.queries.people.access import readable, require, scenario_for
from evolution.queries.ratings.outputs import sealed_behind
from evolution.queries.ratings.verdicts import customer_verdict, scorer_verdict
from evolution.queries.scenarios.listing import OUTCOMES
from evolution.queries.traffic.chat import new_messages
from evolution.queries.traffic.search import is_tagged, mentions
from evolution.views.base import (
    PageRequest,
    TextArea,
    open_page_of,
    refusals_on,
    scenario_page,
    status_of,
    upload_page,
    valid,
    values_seen,
)
from evolution.views.ratings.ratings import panels_for
from evolution.views.scenarios.problem_forms import SPLIT_CHOICES
from evolution.workflows.scenarios.curation import plan_conversion, problems_from_traces
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.traffic.erasure import Erasure, Remains, erase_session, last_erasure
from evolution.workflows.traffic.imports import import_traces

MOST_KEYS_MATCHED = 2000
MOST_ANSWERS_ASKED = 50
TRACES_ON_A_PAGE = 20
ANSWER = re.compile(r"answer-([0-9]{1,18})")


class TrafficFilter(forms.Form):
    """The traffic filter form. It offers each label for which the scenario's traces have more than one value."""

    LABELS: tuple[str, ...] = ("environment", "model", "segment")

    def __init__(self, scenario: Scenario, data: dict[str, str]) -> None:
        super().__init__(data, label_suffix="")
        for label in self.LABELS:
            seen = scenario.totals.values_list(label, flat=True).distinct().order_by(label)[:500]
            default = (PRODUCTION, PRODUCTION) if label == "environment" else ("", "Any")
            options = {default[0]: default[1]} | {value: value for value in [*seen, data.get(label)] if value}
            if len(options) > 1:
                self.fields[label] = forms.ChoiceField(choices=options, required=False)
        self.is_valid()

    @property
    def chosen(self) -> dict[str, str]:
        return {label: value for label in self.LABELS if (value := self.cleaned_data.get(label)) and "\0" not in value}


class SessionFilter(TrafficFilter):
    LABELS = ("variant", "environment", "model", "segment")

    key = forms.CharField(label="Session begins with", required=False)
    text = forms.CharField(label="Text contains", required=False, max_length=500)
    tag = forms.CharField(required=False, max_length=500)
    outcome = forms.ChoiceField(choices={"": "Any"} | {name: name.capitalize() for name in OUTCOMES}, required=False)
    since = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To", required=False, widget=forms.DateInput({"type": "date"}))

    def sessions(self, scenario: Scenario) -> QuerySet[Session]:
        given, chosen = self.cleaned_data, {"environment": PRODUCTION} | self.chosen
        environments = [chosen.pop("environment"), MIXED]
        found = scenario.sessions.filter(environment__in=environments, **chosen).order_by("-started_at", "-id")
        if key := given.get("key"):
            # A separate query, so that only the key index is read, and not every session in time order.
            matching = scenario.sessions.filter(key__startswith=key).values_list("pk", flat=True)
            few = list(matching[:MOST_KEYS_MATCHED])
            found = found.filter(pk__in=few) if len(few) < MOST_KEYS_MATCHED else found.filter(key__startswith=key)
        if text := given.get("text"):
            found = found.filter(mentions(text))
        if tag := given.get("tag"):
            found = found.filter(is_tagged(tag))
        if outcome := given.get("outcome"):
            found = found.filter(passed__in=[OUTCOMES[outcome]]) if outcome != "unscored" else found.filter(passed=None)
        if (since := given.get("since")) and since.year > 1:
            found = found.filter(started_at__gte=make_aware(datetime.combine(since, time.min)))
        if (until := given.get("until")) and until.year < 9999:
            found = found.filter(started_at__lt=make_aware(datetime.combine(until + timedelta(days=1), time.min)))
        return found

    def traces(self, scenario: Scenario) -> QuerySet[Trace]:
        """Selects the matching sessions' traces, without any that a session sent from another environment."""
        environment = self.chosen.get("environment", PRODUCTION)
        return Trace.objects.filter(session__in=self.sessions(scenario), environment=environment)

    @property
    def described(self) -> list[tuple[str, object]]:
        return [(str(field.label), value) for field in self if (value := self.cleaned_data.get(field.name))]


def session_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    form = SessionFilter(scenario, request.GET.dict())
    page = open_page_of(request, form.sessions(scenario))
    # The outcome has a column of its own.
    metrics = [each for each in MAIN_METRICS[1:] if any(each in session.tally for session in page.rows)]
    return scenario_page(
        request,
        "traffic/sessions.html",
        scenario,
        form=form,
        page=page,
        metrics=metrics,
        reasons=reasons_for(page.rows),
    )


class ConversionForm(forms.Form):
    split = forms.TypedChoiceField(choices=SPLIT_CHOICES, coerce=Split, empty_value=None, required=False)
    trace = forms.IntegerField(required=False, widget=forms.HiddenInput)
    newest = forms.IntegerField(required=False, widget=forms.HiddenInput)
    """The last trace that the count took in. Any that came later were not agreed to."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        super().__init__(data)
        self.answer_names = {int(match[1]): name for name in data if (match := ANSWER.fullmatch(name))}
        self.fields |= {name: TextArea(rows=2, required=False) for name in self.answer_names.values()}

    @property
    def answers(self) -> dict[int, str]:
        return {trace: self.cleaned_data[name] for trace, name in self.answer_names.items()}

    def answer_for(self, trace: Trace) -> forms.BoundField:
        self.fields.setdefault(f"answer-{trace.pk}", TextArea(rows=2, required=False))
        return self[f"answer-{trace.pk}"]


@require_http_methods(["GET", "POST"])
def make_problems(request: PageRequest, name: str) -> HttpResponse:
    """Counts the problems that one trace or the URL's filter would make, and on a POST makes them."""
    scenario = scenario_for(request.user, name, Permission.CURATE)
    matching, stored = SessionFilter(scenario, request.GET.dict()), Trace.objects.filter(session__scenario=scenario)
    valid(matching)
    if request.method == "POST":
        form = ConversionForm(request.POST)
    else:
        form = ConversionForm({"trace": request.GET.get("trace"), **Trace.objects.aggregate(newest=Max("pk"))})
    given = valid(form)
    traces = (stored.filter(pk=given["trace"]) if given["trace"] else matching.traces(scenario)).order_by("id")
    traces = traces.filter(pk__lte=given["newest"]) if given["newest"] else traces
    if request.method == "POST":
        with refusals_on(form):
            made = problems_from_traces(
                actor=request.user, scenario=scenario, traces=traces, split=given["split"], answers=form.answers
            )
            if given["trace"] and made.plan.unanswered:
                return redirect(f"{request.path}?trace={given['trace']}")
            messages.add_message(request, messages.SUCCESS if made.added else messages.WARNING, str(made))
            trace = traces.first() if given["trace"] else None
            return redirect(trace.session if trace else f"{reverse('sessions', args=[name])}?{request.GET.urlencode()}")
    plan = plan_conversion(scenario, traces)
    return scenario_page(
        request,
        "traffic/make_problems.html",
        scenario,
        status=status_of(form),
        form=form,
        plan=plan,
        trace=traces.first() if given["trace"] else None,
        filters=matching.described,
        questions=[(each, form.answer_for(each)) for each in plan.unanswered[:MOST_ANSWERS_ASKED]],
    )


def session_detail(request: PageRequest, pk: int) -> HttpResponse:
    session = readable(request.user, Session, pk)
    traces = session.traces.prefetch_related("judgements").order_by("turn", "iteration")
    page = Paginator(traces, TRACES_ON_A_PAGE).get_page(request.GET.get("page") or _page_with(request, traces))
    scenario = session.scenario
    record_test_exposure(request.user, sealed_behind(scenario, list(page)))
    said = new_messages(page, after=traces[page.start_index() - 2] if page.has_previous() else None)
    rows = [
        (panel, added, scorer_verdict(panel.output, scenario.settings), customer_verdict(panel.output))
        for panel, added in zip(panels_for(request, scenario, page), said, strict=True)
    ]
    context: dict[str, Any] = {
        "reading": session.readings.current().prefetch_related("occurrences__mode").first(),
        "erasure": last_erasure(session),
        "is_erasable": not (session.erased_at and Erasure.of(session).is_empty),
    }
    return scenario_page(request, "traffic/session.html", scenario, session=session, page=page, rows=rows, **context)


def _page_with(request: PageRequest, traces: QuerySet[Trace]) -> int:
    """Returns the number of the page with the trace that the URL names."""
    wanted = request.GET.get("trace")
    ids = [str(pk) for pk in traces.values_list("pk", flat=True)] if wanted else []
    return ids.index(wanted) // TRACES_ON_A_PAGE + 1 if wanted in ids else 1


@require_http_methods(["GET", "POST"])
def erase(request: PageRequest, pk: int) -> HttpResponse:
    """Shows what an erasure would remove and what it would leave, and on a POST erases."""
    session = readable(request.user, Session, pk)
    if request.method == "GET":
        require(request.user, Permission.MANAGE, session.scenario)
        erasure = Erasure.of(session)
        report = erasure.report() | Remains.after(erasure).report()
        return scenario_page(request, "traffic/erase.html", session.scenario, session=session, done=report)
    erase_session(actor=request.user, session=session, reason=request.POST.get("reason", ""), seen=values_seen(request))
    messages.success(request, "Its texts are erased.")
    return redirect(session)


def upload(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.REPORT)
    store = partial(import_traces, actor=request.user, scenario=scenario)
    return upload_page(request, "traffic/upload.html", scenario, store)
