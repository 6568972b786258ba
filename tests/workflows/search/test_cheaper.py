"""Alternatives to the task model, searches that begin elsewhere, and the trade that a cheaper variant offers."""

import json
from dataclasses import replace

import pytest
from django.core.management import CommandError
from gepa_web_client.deployment import read_deployment
from gepa_web_client.requests import build_request

from evolution.agents import connections
from evolution.agents.chat import MaybeOutage, Reply
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Split
from evolution.core.traffic.metrics import Metric
from evolution.models import SYSTEM, RateLimiter
from evolution.queries.review.blockers import Findings
from evolution.queries.review.edits import EditReview
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.story import chapter_of
from evolution.schemas.proposals import proposal_document
from evolution.workflows.engine.strategies import STRATEGIES
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.search.measurements import measure_edits, score_proposal
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.outcomes import outcome_of
from evolution.workflows.search.points import propose_point
from evolution.workflows.search.runs import cancel_run, pause_run, resume_run, start_search
from tests.support.diagnoses import diagnosis, mode, remove, teaching
from tests.support.markup import figures_in, marked
from tests.support.quiz import TOPICS, answer, problems
from tests.support.scenarios import UNUSED_URL, approve, finish, propose, search
from tests.support.traffic import guard, serve

LARGE = {"url": UNUSED_URL, "model": "large", "price": {"input": 100, "output": 500}}
SMALL = {"url": "http://small.invalid/v1", "model": "small-1", "price": {"input": 5, "output": 25}}
LARGE_CALL, SMALL_CALL = 0.0018, 0.00009
KNOWS_ALL = {"rules": f"Know about {', '.join(TOPICS)}."}


class Model:
    """The quiz at one endpoint. It reports tokens and no cost, so the price is the settings'."""

    def __init__(self, quiz, endpoint):
        self.quiz, self.endpoint = quiz, endpoint

    def ask(self, messages, **options):
        model = options.get("model", self.endpoint.model)
        self.quiz.called.append((self.endpoint.url, model))
        if model == self.quiz.down:
            raise MaybeOutage("It answered 503.", was_retried=True)
        if model == "judge":
            return Reply('{"score": 1, "feedback": "Fine."}', tokens=100, cost=1)
        reply = replace(self.quiz.ask(messages), input_tokens=8, cost=None)
        is_missed = model == "small-1" and messages[-1]["content"].endswith(self.quiz.too_hard)
        return replace(reply, text="no idea") if is_missed else reply

    def close(self):
        pass


@pytest.fixture
def priced(apply, quiz, monkeypatch):
    quiz.called, quiz.too_hard, quiz.down = [], (), None
    monkeypatch.setattr(connections, "connect", lambda endpoint, stop: Model(quiz, endpoint))

    def priced(small=SMALL, models=None, evolution=None, **keys):
        models = {"task": LARGE, "alternatives": {"small": small} if small else {}} | (models or {})
        keys = {"components": KNOWS_ALL, "parameters": {}} | keys
        return apply(evolution={"models": models} | (evolution or {}), **keys).scenario

    return priced


def on_small(scenario):
    return finish(propose(scenario, None, model="small").evidence_run).proposal


def cheaper(scenario, allowed_score_loss):
    """Proposes the live text on the small model, whatever the search would have chosen."""
    run = start_search(
        actor=SYSTEM, scenario=scenario, options=SearchOptions(model="small", allowed_score_loss=allowed_score_loss)
    )
    cancel_run(actor=SYSTEM, run=run)
    return finish(propose_point(actor=SYSTEM, run=run, variant=run.first_parent.name).evidence_run).proposal


def test_a_variant_is_called_priced_limited_and_labelled_as_its_own_model(priced, quiz, pages, reviewer):
    scenario = priced(small=SMALL | {"calls_per_minute": 10**6})
    proposal = on_small(scenario)
    evaluation = proposal.variant.evaluations.first()

    assert set(quiz.called) == {(UNUSED_URL, "large"), (SMALL["url"], "small-1")}
    assert evaluation.cost == pytest.approx(SMALL_CALL)
    assert [each.key for each in RateLimiter.objects.all()] == [scenario.settings.alternatives["small"].key]
    assert "small-1" in pages(reviewer).get(evaluation.get_absolute_url(), follow=True).text
    assert proposal_document(proposal).trade.headline == "It is 95% cheaper."


def test_an_alternative_that_is_down_pauses_the_run_though_the_task_model_answers(priced, quiz):
    quiz.down = "small-1"
    run = finish(propose(priced(), None, model="small").evidence_run)

    assert run.status == "paused"
    assert not run.best.evaluations.exists()


def test_a_client_calls_the_model_that_was_tested(priced, reviewer, api):
    approve(on_small(priced()), reviewer, traffic=50)
    answer = api(reviewer, "scenarios/quiz/variant")
    served = read_deployment(answer.json())
    requests = [
        build_request(each.request, each, "Hi", {}, warn=print) for each in (served.stable, served.canary.variant)
    ]

    assert [request["model"] for request in requests] == ["large", "small-1"]
    assert "small.invalid" not in answer.text


def test_a_team_s_own_agent_is_told_the_model_and_priced_by_it(priced, tmp_path):
    agent = "def run(variant, task): return {'output': variant.model, 'tokens': 10, 'input_tokens': 8}"
    (tmp_path / "own_agent.py").write_text(agent)
    proposal = on_small(priced(evolution={"runner": {"name": "python", "function": "own_agent:run"}}))
    results = [each.evaluations.values_list("output", "cost")[0] for each in (proposal.replaces, proposal.variant)]

    assert results == [("large", pytest.approx(LARGE_CALL)), ("small-1", pytest.approx(SMALL_CALL))]


def test_scores_outlive_a_new_price_but_not_a_new_model(priced):
    proposal = on_small(priced())
    priced(small=SMALL | {"price": {"input": 50, "output": 250}})
    repriced = finish(score_proposal(actor=SYSTEM, proposal=proposal))
    assert (repriced.metric_calls, proposal_document(repriced.proposal).trade.headline) == (0, "It is 50% cheaper.")

    priced(small=SMALL | {"model": "small-2"})
    assert finish(score_proposal(actor=SYSTEM, proposal=proposal)).metric_calls > 0


def test_a_plain_model_parameter_is_unpriced_and_still_held_to_max_cost(priced, quiz):
    keys = {"parameters": {"model": "other"}, "components": {"rules": "Answer."}, "gepa": {"max_cost": 0.04}}
    run = search(priced(small=None, **keys))

    assert (UNUSED_URL, "other") in quiz.called
    assert set(run.evaluations.values_list("cost", flat=True)) == {None}
    assert run.setup.label(run.start).startswith("other,")
    assert "alternatives" not in run.setup.description
    assert (run.status, run.end) == ("succeeded", "max_cost")
    assert "no price for other" in " ".join(run.warnings)


def test_max_cost_needs_a_price_for_each_alternative(priced):
    with pytest.raises(Invalid, match="price for the alternative small"):
        priced(small=SMALL | {"price": None}, gepa={"max_cost": 1})


def test_the_judge_s_cost_is_no_part_of_the_saving(priced):
    judged = {"evaluate": {"name": "judge", "rubric": "Right."}}
    proposal = on_small(priced(models={"judge": {"url": UNUSED_URL, "model": "judge"}}, evolution=judged))

    assert proposal.evidence_run.judge_cost == pytest.approx(24)
    assert proposal_document(proposal).trade.saving.change.value == pytest.approx(-0.95)


def test_moving_back_to_the_task_model_gives_the_first_variant(priced, reviewer):
    scenario = priced()
    approve(on_small(scenario), reviewer)
    back = propose(scenario, None, model="large")

    assert (back.variant.name, back.title) == ("baseline-v0", "Go back to the task model")


def test_the_guard_expects_the_task_model_from_a_variant_that_goes_back_to_it(priced, reviewer):
    scenario = priced()
    small = approve(on_small(scenario), reviewer).variant
    serve(scenario, small, 30, model="small-1")
    back = approve(finish(propose(scenario, None, model="large").evidence_run).proposal, reviewer)
    serve(scenario, back.variant, 30, model="large")

    assert "The model changed" not in " ".join(guard(scenario).warnings)


def test_measuring_edits_prices_each_subset_as_its_own_model(priced):
    proposal = finish(propose(priced(), KNOWS_ALL["rules"] + "\nBe brief.", model="small").evidence_run).proposal
    proposal.refresh_from_db()
    planned = EditReview(proposal).plan(budget=100).estimate.cost

    assert planned == pytest.approx(6 * LARGE_CALL + 6 * SMALL_CALL)
    assert finish(measure_edits(actor=SYSTEM, proposal=proposal, budget=100)).cost == pytest.approx(planned)


def test_an_environment_serves_the_request_that_was_checked(priced, quiz, reviewer, proposer, api):
    scenario = priced(small=SMALL | {"max_tokens": 50}, environments=["staging"])
    check = api(proposer, "scenarios/quiz/checks", {"parameters": {"model": "small"}}).json()
    finish(scenario.runs.get())
    api(reviewer, "scenarios/quiz/environments/staging/deploy", {"variant": check["variant"]})
    staged = read_deployment(api(reviewer, "scenarios/quiz/variant?environment=staging").json()).stable
    request = build_request(staged.request, staged, "Hi", {}, warn=print)

    assert (SMALL["url"], "small-1") in quiz.called
    assert (request["model"], request["max_tokens"]) == ("small-1", 50)


def test_the_proposal_leads_with_the_trade_and_the_guard_holds_it(priced, quiz, reviewer, pages):
    quiz.too_hard = ("figs",)
    scenario = priced(evolution={"test": problems("test", 60)})
    serve(scenario, "baseline-v0", 300, cost=0.01)
    proposal = cheaper(scenario, allowed_score_loss=0.3)
    page = pages(reviewer).get(proposal.get_absolute_url()).text

    assert {"95%", "$85.50"} <= set(figures_in(page[: page.index('aria-label="Decision"')]))
    assert [blocker.kind for blocker in Findings(proposal).blockers] == ["partial_loss"]
    rollout = approve(proposal, reviewer).rollout
    assert rollout.terms.floors[Metric.COST] == pytest.approx(0.00055)
    serve(scenario, proposal.variant, 200, 0.8, cost=0.0005)
    assert guard(scenario).state == "healthy"
    serve(scenario, proposal.variant, 200, 0.8, cost=0.002)
    assert guard(scenario).state == "below_projection"
    serve(scenario, proposal.variant, 200, 0.2, cost=0.0005)
    guard(scenario)
    assert live_variant(scenario).name == "baseline-v0"


def test_a_clear_loss_beyond_the_margin_still_blocks(priced, quiz):
    quiz.too_hard = ("figs",)
    proposal = cheaper(priced(evolution={"test": problems("test", 60)}), allowed_score_loss=0.05)

    assert [blocker.kind for blocker in Findings(proposal).blockers] == ["loss", "partial_loss"]


def test_problems_that_could_choose_a_variant_make_no_claim(priced):
    trade = proposal_document(cheaper(priced(evolution={"test": []}), allowed_score_loss=0.9)).trade

    assert trade.claim is None
    assert "not shown to be within" in trade.headline


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_search_begins_where_it_is_told_and_is_measured_against_what_is_live(priced, strategy):
    scenario = priced(components={"rules": "Answer."}, gepa={"strategy": strategy})
    written = propose(scenario, "Be brief: know ants, bees, cats and dogs.").variant
    proposal = search(scenario, options=SearchOptions(written.name, "small")).proposal

    assert "Be brief" in proposal.variant.components["rules"]
    assert (proposal.variant.parameters, proposal.replaces.name) == ({"model": "small"}, "baseline-v0")


def seek_a_saving(scenario):
    return search(scenario, options=SearchOptions(allowed_score_loss=0.02))


def test_a_cheaper_model_that_keeps_the_score_is_proposed_as_it_is(priced, quiz):
    quiz.rewrite = lambda request: diagnosis()
    variant = seek_a_saving(priced()).proposal.variant

    assert (variant.components, variant.parameters) == (KNOWS_ALL, {"model": "small"})


@pytest.mark.parametrize("is_mendable", [True, False])
def test_a_cheaper_model_that_falls_short_is_diagnosed_before_it_is_given_up(priced, quiz, is_mendable):
    def rewrite(request):
        quiz.too_hard = () if is_mendable else quiz.too_hard
        return teaching("figs")(request)

    quiz.too_hard, quiz.rewrite = ("figs",), rewrite
    run = seek_a_saving(priced())

    assert "“small-1”" in quiz.reflections[0]
    assert (run.proposal and run.proposal.variant.parameters) == ({"model": "small"} if is_mendable else None)


def test_cuts_that_lose_together_are_tried_one_by_one(priced, quiz):
    cuts = mode("Topics", [], remove("Know about")), mode("Filler", [], remove("Take a deep breath."))
    quiz.answer = lambda prompt, question: answer(prompt, question) if "Know about" in prompt else "no idea"
    quiz.rewrite = lambda request: diagnosis(*cuts)
    run = seek_a_saving(priced(small=None, components={"rules": f"{KNOWS_ALL['rules']}\nTake a deep breath."}))

    assert run.steps.get(outcome="kept").child.components == KNOWS_ALL


def test_a_move_to_another_model_is_proposed_even_at_a_loss(priced, quiz, reviewer, pages):
    quiz.too_hard, scenario = ("figs",), priced()
    assert pages(reviewer).post("/scenarios/quiz/runs/new/", {"cheaper": "model"}).status_code == Invalid.status
    pages(reviewer).post("/scenarios/quiz/runs/new/", {"cheaper": "model", "model": "small"})
    run = pause_run(actor=SYSTEM, run=scenario.runs.get())
    run = finish(resume_run(actor=SYSTEM, run=run))

    assert (scenario.runs.count(), run.proposal.variant.parameters) == (1, {"model": "small"})
    assert run.proposal.projection["score"]["change"]["value"] < 0
    assert STRATEGIES["auto"].wording.merit not in outcome_of(run).summary
    assert pages(reviewer).get(run.get_absolute_url()).context["moves_to"] == "small"


def test_a_move_that_uses_up_its_budget_is_still_compared_with_the_live_variant(priced, quiz):
    quiz.rewrite = teaching(*TOPICS[:2])
    scenario = priced(components={"rules": "Answer."}, evolution={"tasks": problems("validation", 12)})
    run = search(scenario, options=SearchOptions(model="small", budget=40))

    assert run.metric_calls <= 40
    assert Findings(run.proposal).blockers == []


def test_the_title_and_the_story_of_a_move_name_the_model(priced, quiz):
    quiz.rewrite = teaching("ants")
    run = search(priced(components={"rules": "Answer."}), options=SearchOptions(model="small"))

    assert run.proposal.title == "Set model to small, and fix “Misses ants”"
    assert chapter_of(run.steps.first()).heading.endswith("on small")


def test_after_a_move_no_search_calls_the_model_that_was_left(priced, quiz, reviewer, pages):
    quiz.too_hard, quiz.rewrite = ("figs",), lambda request: diagnosis()
    scenario = priced(models={"reflection": LARGE | {"model": "writer"}})
    approve(on_small(scenario), reviewer)
    form = pages(reviewer).get("/scenarios/quiz/runs/new/?cheaper=model").context["form"]
    quiz.down = "large"
    run = search(scenario)

    assert (run.status, run.proposal) == ("succeeded", None)
    assert [name for name, _ in form.fields["model"].widget.choices] == ["", "large"]


def test_no_search_begins_at_a_rejected_variant(priced, reviewer):
    scenario = priced()
    rejected = reject_proposal(actor=reviewer, proposal=propose(scenario), reason="No.").variant
    reject_proposal(actor=reviewer, proposal=propose(scenario, None, model="small"), reason="No.")

    for options in (SearchOptions(rejected.name), SearchOptions(rejected.name, "small"), SearchOptions(model="small")):
        with pytest.raises(Invalid, match="was rejected"):
            start_search(actor=SYSTEM, scenario=scenario, options=options)


def test_what_is_built_on_a_variant_keeps_its_author_exposure_and_later_rejection(priced, reviewer, second_reviewer):
    scenario = priced()
    record_test_exposure(reviewer, scenario.problems.in_split(Split.TEST))
    written = propose(scenario, actor=reviewer)
    run = start_search(actor=SYSTEM, scenario=scenario, options=SearchOptions(written.variant.name, "small", 0.5))
    reject_proposal(actor=second_reviewer, proposal=written, reason="No.")
    proposal = finish(propose_point(actor=SYSTEM, run=run, variant=run.first_parent.name).evidence_run).proposal

    assert (proposal.replaces.name, proposal.coauthors) == ("baseline-v0", ["reviewer"])
    assert proposal_document(proposal).trade.claim is None
    assert "rejected_before" in [blocker.kind for blocker in Findings(proposal).blockers]


def test_a_search_keeps_its_options_when_resumed_or_replaced(priced, reviewer, api, command):
    scenario = priced()
    assert api(reviewer, "scenarios/quiz/runs", {"within": 0.1}).status_code == Invalid.status
    api(reviewer, "scenarios/quiz/runs", {"from": "baseline-v0", "model": "small", "cheaper": True})
    run = pause_run(actor=SYSTEM, run=scenario.runs.get())
    assert pause_run(actor=SYSTEM, run=resume_run(actor=SYSTEM, run=run)) == run
    assert api(reviewer, f"runs/{run.pk}").json()["model"] == "small"
    with pytest.raises(CommandError, match="other options"):
        command("optimize", "quiz", "--cheaper", "--within", "0.1")

    priced(small=SMALL | {"model": "small-2"})
    other = resume_run(actor=SYSTEM, run=run)
    assert other != run
    assert (other.within, other.first_parent.parameters) == (0.02, {"model": "small"})


def test_the_new_run_page_keeps_a_bad_choice_and_starts_a_good_one(priced, reviewer, pages):
    scenario, client = priced(), pages(reviewer)
    refused = client.post("/scenarios/quiz/runs/new/", {"variant": "nowhere", "cheaper": "true"})
    assert 'value="nowhere"' in refused.text
    assert not scenario.runs.exists()

    client.post("/scenarios/quiz/runs/new/", {"model": "small", "cheaper": "true", "within": "0.05"})
    assert scenario.runs.get().within == 0.05


def test_a_run_compares_its_variants_on_the_same_problems_and_any_can_be_proposed(priced, reviewer, pages, api):
    scenario = priced(components={"rules": "Answer."})
    run = search(scenario)
    points = api(reviewer, f"runs/{run.pk}").json()["points"]
    assert {point["score"]["n"] for point in points} == {6}
    assert "cost" in marked(pages(reviewer).get(run.get_absolute_url()), "tradeoff")[0]

    other = next(point["variant"] for point in points[1:] if point["variant"] != run.best.name)
    first, second = (api(reviewer, f"runs/{run.pk}/proposals", {"variant": other}).json() for _ in range(2))
    assert (first["variant"], first["id"]) == (other, second["id"])

    approve(propose(scenario, "Something else."), reviewer)
    with pytest.raises(Stale, match="would undo it"):
        propose_point(actor=reviewer, run=run, variant=other)


def test_tuning_shows_what_it_measured_with_no_traffic(priced, command, pages, reviewer):
    scenario = priced(tuning={"measure_offline": True})
    live, small = json.loads(command("tune", "quiz", "--json"))["offline"]

    assert (live["cost"], small["cost"]) == pytest.approx((LARGE_CALL, SMALL_CALL))
    assert "baseline-v0-model-small: score 1.000, change +0.000" in command("tune", "quiz")
    rows = pages(reviewer).get(scenario.runs.first().get_absolute_url()).context["tradeoffs"]["rows"]
    assert [point.variant for point, *_ in rows] == ["baseline-v0", "baseline-v0-model-small"]
