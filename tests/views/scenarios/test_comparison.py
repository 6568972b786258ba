from django.core.files.uploadedfile import SimpleUploadedFile
from pytest_django.asserts import assertContains

from evolution.core.problems import Split
from evolution.core.search.fixes import MISTAKE
from evolution.models import Scenario
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.engine.driver import drive
from evolution.workflows.search.measurements import measure_variant
from evolution.workflows.search.runs import start_search
from tests.support.markup import figures_on, marked
from tests.support.quiz import SEED_PROMPT, problems
from tests.support.scenarios import UNUSED_URL, approve, finish, propose, search


def test_comparing_settles_on_an_address_that_names_both_sides_and_the_model(scenario, pages, viewer):
    setup = finish(propose(scenario).evidence_run).setup_id
    page = pages(viewer).get("/scenarios/quiz/compare/", follow=True)
    assert page.redirect_chain == [(f"/scenarios/quiz/compare/?before=baseline-v0&after=manual-v1&setup={setup}", 302)]
    assert ["1", "0"] in figures_on(page, "better_and_worse")
    assertContains(page, "10 → 10</strong> tokens a call")


def test_the_paired_table_is_searched_and_opens_both_transcripts(scenario, pages, viewer):
    address = search(scenario).proposal.get_absolute_url()
    page = pages(viewer).get(address, {"q": "ON BEES"})
    [pair] = page.context["pairs"]
    assert page.context["counts"] == {"changed": 1, "worse": 0, "better": 1, "same": 0}
    both = {"evaluation": [side.evaluations[0].pk for side in (pair.before, pair.after)]}
    assertContains(pages(viewer).get(f"/problems/{pair.problem.pk}/transcripts/", both), SEED_PROMPT, count=2)


def test_cautions_reach_the_page_and_the_api(apply, pages, api, viewer):
    scenario = apply(components={"rules": "Answer in {language}."}).scenario
    proposal = propose(scenario, "Remember validation question 2 on cats. " + "Think. " * 100)
    kinds = [each["kind"] for each in api(viewer, f"proposals/{proposal.pk}").json()["cautions"]]
    assert kinds == ["removes_instruction", "drops_variable", "grows", "copies_text"]
    [caution] = marked(pages(viewer).get(proposal.get_absolute_url()), "drops_variable")
    assert ("{language}" in caution, "rules" in caution) == (True, True)


def test_the_pictures_show_standing_fronts_and_spending(scenario, pages, reviewer):
    run = search(scenario)
    approve(run.proposal, reviewer)
    nodes = pages(reviewer).get("/scenarios/quiz/lineage/").context["graph"].nodes
    assert [node.status for node in nodes] == ["was live", "", "", "", "", "", "live"]
    rows = pages(reviewer).get("/scenarios/quiz/heat-map/").context["map"].rows
    assert [row.fronts for row in rows[:2]] == [6, 5]
    dots = pages(reviewer).get(run.get_absolute_url()).context["chart"].dots
    assert (len(dots), dots[-1].title) == (7, f"{run.best}: 1.000 after {run.metric_calls} calls")


def new_scenario(client, rows=b"Text;Label\r\none;a\r\ntwo;b\r\nthree;a\r\n", **changes):
    form = {"name": "made", "prompt": "One.\r\nTwo.", "task": "other", "scorer": "label", "max_metric_calls": 50}
    columns = {"input_column": "text", "expected_column": "label", "file": SimpleUploadedFile("rows.csv", rows)}
    return client.post("/new-scenario/", form | columns | changes, follow=True)


def test_a_scenario_made_in_the_browser_goes_to_its_plan(pages, reviewer, named_models):
    assertContains(new_scenario(pages(reviewer)), "1 train, 1 validation, 1 test")
    scenario = Scenario.objects.get()
    assert live_variant(scenario).components == {"rules": "One.\nTwo."}
    assert scenario.memberships.get().role == "admin"
    assertContains(new_scenario(pages(reviewer)), "named made already", status_code=409)


def test_a_scenario_made_in_the_browser_is_searched_by_auto_and_may_take_examples(pages, reviewer, named_models):
    new_scenario(pages(reviewer), takes_examples="on")
    scenario = Scenario.objects.get()
    assert live_variant(scenario).components["examples"] == ""
    assert (scenario.settings.kinds, scenario.settings.evolution.gepa.strategy) == ({"examples": "examples"}, "auto")


def test_the_browser_can_name_no_code_or_address_and_a_bad_file_loses_no_prompt(pages, reviewer, named_models):
    for changes in ({"scorer": "hooks:grade"}, {"task": UNUSED_URL}, {"rows": b"question,answer\na,b\n"}):
        assertContains(new_scenario(pages(reviewer), **changes), "Two.", status_code=422)
    assert not Scenario.objects.exists()


def test_another_models_scores_are_never_the_scenarios_own(scenario, pages, reviewer, named_models):
    live, client = live_variant(scenario), pages(reviewer)
    other = finish(measure_variant(actor=reviewer, variant=live, split=Split.VALIDATION, model="other"))
    assert marked(client.get("/scenarios/quiz/variants/"), "not_scored")
    assert marked(client.get("/scenarios/quiz/compare/", follow=True), "other_model")
    assertContains(client.get(live.get_absolute_url()), "on other-model", count=6)

    finish(measure_variant(actor=reviewer, variant=live, split=Split.VALIDATION))
    for table in ("variants", "lineage", "heat-map"):
        assertContains(client.get(f"/scenarios/quiz/{table}/"), "from quiz, scored by")
    asked = {"before": live.name, "after": live.name}
    assertContains(client.get("/scenarios/quiz/compare/", asked | {"setup": other.setup_id}), "Measured on other-model")
    assert client.get("/scenarios/quiz/compare/", asked | {"setup": 999}).status_code == 404


def test_a_new_validation_problem_makes_no_variant_a_dead_end(scenario, apply, pages, reviewer):
    run = start_search(actor=reviewer, scenario=scenario)
    drive(run, keep_going=lambda: run.steps.filter(outcome="kept").count() < 2)
    validated = set(run.steps.filter(outcome="kept").values_list("child__name", flat=True))
    apply(evolution={"tasks": problems("validation", 7)})
    nodes = pages(reviewer).get("/scenarios/quiz/lineage/").context["graph"].nodes
    assert {node.name for node in nodes} > validated != set()


def test_a_table_of_outputs_leaves_out_what_only_a_fixs_judges_are_told(apply, pages, viewer):
    rows = [row | {MISTAKE: "For the judge", "tier": "For the agent"} for row in problems("validation", 6)]
    proposal = finish(propose(apply(evolution={"tasks": rows}).scenario).evidence_run).proposal
    for page in (proposal, proposal.variant):
        text = pages(viewer).get(page.get_absolute_url()).text
        assert ("For the agent" in text, "For the judge" in text) == (True, False)
