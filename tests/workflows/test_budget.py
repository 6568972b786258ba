"""The monthly budget, estimates, and what a scenario is shown to have spent."""

import json
from datetime import timedelta

import pytest
from django.core.management import call_command
from pytest_django.asserts import assertContains

from evolution.agents.chat import Reply
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Split
from evolution.core.settings.models import Models
from evolution.core.spending import money
from evolution.models import SYSTEM, LedgerEntry, Run
from evolution.queries.estimates import Estimates
from evolution.queries.ledger import month_began_at
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.budget import resume_if_funded
from evolution.workflows.search.generations import start_generation
from evolution.workflows.search.measurements import measure_variant
from evolution.workflows.search.runs import pause_run, resume_run, start_search
from evolution.workflows.traffic.judging import judge_traffic
from tests.support.scenarios import UNUSED_URL, finish, propose, search
from tests.support.traffic import report, sessions

# The quiz reports 10 tokens and a cost of 0.1 for each call.
MODEL = {"url": UNUSED_URL, "model": "quiz", "price": {"input": 10_000, "output": 10_000}}
OPENAI = {"url": "https://api.openai.com/v1", "model": "gpt-4o-mini"}


@pytest.fixture
def budgeted(apply):
    def make(monthly, *, currency="$", **keys):
        models = {"task": MODEL, "currency": currency}
        keys |= {"budget": {"monthly": monthly}, "notices": {"email": ["team@example.com"]}}
        return apply(evolution={"models": models}, gepa={"concurrency": 16}, **keys).scenario

    return make


def measure(scenario, split=Split.TRAIN):
    return finish(measure_variant(actor=SYSTEM, variant=live_variant(scenario), split=split))


def calls_made(quiz):
    return len(quiz.questions) + len(quiz.reflections)


def test_all_work_pauses_at_the_budget_with_one_notice(budgeted, quiz, pages, viewer):
    scenario = budgeted(1.5)
    assert measure(scenario).status == "succeeded"
    runs = [search(scenario), finish(propose(scenario).evidence_run)]
    assert ([run.status for run in runs], calls_made(quiz)) == (["paused"] * 2, 15)
    assert scenario.notices.filter(occasion="warning").count() == 1
    assertContains(pages(viewer).get(scenario.get_absolute_url()), f"{scenario.get_absolute_url()}runs/#spending")
    with pytest.raises(Stale, match="is used up"):
        resume_run(actor=SYSTEM, run=runs[0])


def test_stored_scores_need_no_budget(budgeted):
    scenario = budgeted(1.2)
    assert [measure(scenario).status for _ in range(2)] == ["succeeded"] * 2


@pytest.mark.parametrize("relief", ["a larger budget", "a new month"])
def test_work_that_the_budget_paused_goes_on_when_there_is_money(budgeted, quiz, relief):
    scenario = budgeted(1)
    by_hand = pause_run(actor=SYSTEM, run=start_search(actor=SYSTEM, scenario=scenario))
    run = measure(scenario)
    resume_if_funded(scenario)
    assert Run.objects.get(pk=run.pk).status == "paused"
    if relief == "a new month":
        scenario.ledger.update(last_call_at=month_began_at() - timedelta(seconds=1))
    resume_if_funded(budgeted(1 if relief == "a new month" else 2))
    assert (finish(run).status, calls_made(quiz), finish(by_hand).status) == ("succeeded", 12, "paused")


def test_the_judge_of_traffic_stops_at_the_budget(budgeted, quiz):
    scenario = budgeted(2, traces={"judge": {"share": 1}}, settle_seconds=0)
    quiz.answer = lambda prompt, case: json.dumps({"score": 1})
    report(scenario, *sessions(60, passed=None, input="A question", output="A reply"))
    for _ in range(5):
        judge_traffic(scenario)
    assert (calls_made(quiz), scenario.notices.count()) == (20, 1)


def test_a_budget_needs_a_price_for_each_model(apply):
    with pytest.raises(Invalid, match="monthly needs a price for the task model"):
        apply(budget={"monthly": 5})


def test_a_model_at_its_providers_address_has_its_list_price_in_dollars():
    listed = Models(task=OPENAI).for_judging.price
    assert 0 < listed.cached_input < listed.input < listed.output
    assert Models(task=OPENAI | {"price": {"input": 1, "output": 2}}).for_judging.price.output == 2
    assert Models(task=OPENAI, currency="€").for_judging.price is None
    assert Models(task=OPENAI | {"url": "https://models.example.com/v1"}).for_judging.price is None


def test_a_list_price_is_charged_and_never_stored(apply, quiz):
    scenario = apply(evolution={"models": {"task": OPENAI}}, budget={"monthly": 5}).scenario
    quiz.ask = lambda messages, **options: Reply("ants", tokens=1000, input_tokens=1000)
    assert measure(scenario).cost == pytest.approx(12 * Models(task=OPENAI).for_judging.price.input / 1000)
    assert scenario.stored_settings["evolution"]["models"]["task"]["price"] is None


def test_spending_is_shown_by_month_and_purpose_and_never_across_currencies(budgeted, api, pages, viewer):
    measure(budgeted(50))
    LedgerEntry.objects.update(last_call_at=(last_month := month_began_at() - timedelta(seconds=1)))
    scenario = budgeted(50, currency="€")
    finish(propose(scenario).evidence_run)
    measure(budgeted(50, currency="€"), Split.VALIDATION)
    spend = api(viewer, "scenarios/quiz/spend").json()
    assert (spend["currency"], spend["budget"]["left"]) == ("€", pytest.approx(47.6))
    assert [
        (
            month["month"],
            month["currency"],
            [(each["purpose"], each["calls"], each["cost"]) for each in month["purposes"]],
        )
        for month in spend["months"]
    ] == [
        (f"{month_began_at():%Y-%m}", "€", [("evidence", 24, pytest.approx(2.4))]),
        (f"{last_month:%Y-%m}", "$", [("measurement", 12, pytest.approx(1.2))]),
    ]
    page = pages(viewer).get(f"{scenario.get_absolute_url()}runs/")
    assertContains(page, "€2.40")
    assertContains(page, "$1.20")


def test_an_estimate_is_a_guess_until_the_variant_has_been_run(budgeted):
    scenario = budgeted(50)
    assert Estimates(scenario).scoring.is_guess
    measure(scenario)
    estimate = Estimates(scenario).scoring
    run = finish(propose(scenario).evidence_run)
    assert (estimate.is_guess, estimate.calls, estimate.cost) == (False, 24, pytest.approx(run.cost))


def test_a_new_variant_is_expected_to_reply_at_the_live_ones_length(budgeted, quiz, monkeypatch):
    monkeypatch.setattr(quiz, "ask", lambda *_, **__: Reply("It reasons.", tokens=5_010, input_tokens=10))
    scenario = budgeted(10**6)
    measure(scenario)
    estimate = Estimates(scenario, propose(scenario).variant).of(1)
    assert (estimate.is_guess, estimate.cost) == (True, pytest.approx(50, rel=0.01))


def test_an_estimate_follows_todays_price_and_is_never_of_some_models_alone(apply, quiz):
    measure(apply(evolution={"models": {"task": MODEL}}).scenario)
    dearer = {"task": MODEL | {"price": {"input": 30_000, "output": 30_000}}, "reflection": MODEL | {"price": None}}
    estimates = Estimates(apply(evolution={"models": dearer}).scenario)
    assert (estimates.of(10).cost, estimates.of(10, reflections=1).cost) == (pytest.approx(3), None)


@pytest.mark.parametrize("route", ["runs", "checks", "proposals"])
def test_work_that_is_started_over_the_api_comes_back_with_its_estimate(budgeted, api, reviewer, route):
    scenario = budgeted(500)
    measure(scenario)
    body = {} if route == "runs" else {"components": {"rules": "Know about ants."}}
    answer = api(reviewer, f"scenarios/quiz/{route}", body).json()
    estimate = answer.get("proposal", answer)["estimate"] if route == "proposals" else answer["estimate"]
    assert estimate["cost"] >= finish(scenario.runs.first()).cost - 1e-9 > 0
    assert money(estimate["cost"], "$") in estimate["text"]


def test_rescoring_says_what_it_would_cost_before_it_queues_anything(budgeted, api, reviewer, capsys):
    scenario = budgeted(50)
    for topic in ("ants", "bees", "cats"):
        finish(propose(scenario, f"Know about {topic}.").evidence_run)
    call_command("rescore", "quiz", "--dry-run", "--json")
    estimate = json.loads(capsys.readouterr().out)
    assert (estimate, scenario.runs.count()) == (api(reviewer, "scenarios/quiz/rescore").json(), 3)
    started = start_generation(actor=SYSTEM, scenario=scenario, reason="The model misbehaved.")
    runs = [finish(run) for run in Run.objects.filter(pk__in=started.evidence_runs)]
    assert (estimate["calls"], estimate["cost"]) == (48, pytest.approx(sum(run.cost for run in runs)))


@pytest.mark.parametrize(
    ("amount", "currency", "shown"),
    [
        (1234.5, "$", "$1,234.50"),
        (0, "€", "€0.00"),
        (0.000412, "$", "$0.00041"),
        (0.05, "$", "$0.05"),
        (2, "CHF", "CHF 2.00"),
    ],
)
def test_an_amount_has_its_currency_and_is_never_rounded_to_nothing(amount, currency, shown):
    assert money(amount, currency) == shown


@pytest.mark.parametrize("strategy", ["auto", "classic"])
def test_a_search_costs_no_more_than_its_dry_run_said(apply, capsys, strategy):
    scenario = apply(
        evolution={"models": {"task": MODEL}}, gepa={"max_metric_calls": 60, "strategy": strategy}
    ).scenario
    measure(scenario)
    call_command("optimize", "quiz", "--dry-run", "--json")
    estimate = json.loads(capsys.readouterr().out)["estimate"]
    assert (estimate["calls"], estimate["currency"]) == (72, "$")
    assert 0 < search(scenario).cost <= estimate["cost"]


def test_a_paused_run_says_what_the_rest_would_cost(budgeted, pages, reviewer):
    run = measure(budgeted(1))
    rest = pages(reviewer).get(run.get_absolute_url()).context["rest"]
    assert (rest.calls, rest.cost) == (2, pytest.approx(0.2))
