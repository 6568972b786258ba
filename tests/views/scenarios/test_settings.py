import json
from importlib import import_module

import pytest
from django.apps import apps
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from pytest_django.asserts import assertContains, assertNotContains

from evolution.core.errors import Invalid
from evolution.core.settings.editable import ALTERNATIVES, BUDGET, JUDGE, KEYS, REFLECTION, RUBRIC, SCORER, TASK
from evolution.models import SYSTEM, Proposal, Scenario
from evolution.queries.review.blockers import Findings
from evolution.views.scenarios.settings_form import field_for
from evolution.workflows.ratings.judges import prepare_judge
from evolution.workflows.scenarios.archiving import archive_scenario, restore_scenario
from evolution.workflows.scenarios.named_models import update_named_models
from evolution.workflows.scenarios.settings import change_settings
from evolution.workflows.search.runs import start_search
from tests.support.judges import LENIENT, rate_all, replies
from tests.support.page_forms import form_with, tones_of
from tests.support.quiz import SEED_PROMPT, problems
from tests.support.scenarios import UNUSED_URL, approve, finish, propose

FIRST_RELEASE = import_module("evolution.migrations.0032_fill_what_the_first_release_left_out")
PAGE = "/scenarios/quiz/settings/"
MINIBATCH, COST = "evolution.gepa.minibatch_size", "evolution.gepa.max_cost"
PRICE = {"price": {"input": 1, "output": 2}}


@pytest.fixture
def models_file(settings, tmp_path):
    settings.MODELS_FILE = tmp_path / "models.yaml"

    def write(**changes):
        models = {name: {"url": UNUSED_URL, "model": f"{name}-1"} for name in ("small", "large")}
        models = {
            name: each | changes.get(name, {}) for name, each in models.items() if changes.get(name, {}) is not None
        }
        settings.MODELS_FILE.write_text(json.dumps(models))

    write()
    return write


@pytest.fixture
def made(pages, admin, models_file, quiz):
    """A scenario that was made on a page."""
    rows = "\n".join(map(json.dumps, problems("train", 12))).encode()
    form = {"name": "quiz", "prompt": SEED_PROMPT, "task": "small", "max_metric_calls": 50, "scorer": "exact"}
    pages(admin).post("/new-scenario/", form | {"file": SimpleUploadedFile("rows.jsonl", rows)})
    return Scenario.objects.get()


@pytest.fixture
def save(pages, admin):
    """Sends the form of a page, by default a fresh one, with these changes."""
    client = pages(admin)

    def save(changes, *, page=None):
        form = form_with("seen", page or client.get(PAGE)) | {"reason": "It is needed."}
        return client.post(PAGE, form | changes, follow=True)

    return save


def stored():
    return Scenario.objects.get(name="quiz").settings


def test_a_field_takes_its_type_and_bounds_from_the_setting():
    fields = {key: field_for(key) for key in KEYS}
    calls, share = fields["evolution.gepa.concurrency"], fields["traces.judge.share"]
    assert (calls.min_value, calls.max_value, calls.required) == (1, 256, True)
    assert (share.clean("50"), share.clean("")) == (0.5, None)
    assert [name for name, _ in fields["evolution.gepa.strategy"].choices] == ["auto", "classic"]


def test_a_change_is_audited_once_and_touches_nothing_else(made, save, pages, admin):
    page = pages(admin).get(PAGE)
    assert tones_of(save({BUDGET: 900}, page=page)) == ["success"]
    assert tones_of(save({BUDGET: 900}, page=page)) == ["info"]
    assert save({BUDGET: 900, "reason": "Once more."}, page=page).status_code == 200
    event = made.events.get(action="settings.changed")
    assert (event.actor, event.reason, event.before, event.after) == (
        "admin",
        "It is needed.",
        {BUDGET: 50},
        {BUDGET: 900},
    )
    assert stored() == made.settings.with_search(max_metric_calls=900)


def test_a_stale_form_never_undoes_another_change(made, save, pages, admin):
    old = pages(admin).get(PAGE)
    save({BUDGET: 900})
    save({MINIBATCH: 5}, page=old)
    refused = save({BUDGET: 70, "description": "Typed <text>."}, page=old)
    assert (refused.status_code, refused.context["form"].seen_values[BUDGET]) == (409, 900)
    assert (stored().evolution.gepa.max_metric_calls, stored().description) == (900, "")
    save({}, page=refused)
    search = stored().evolution.gepa
    assert (search.max_metric_calls, search.minibatch_size, stored().description) == (70, 5, "Typed <text>.")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({BUDGET: 0}, "greater than or equal to 1"),
        ({BUDGET: 60, "reason": " "}, "required"),
        ({COST: 5}, "needs a price"),
        ({TASK: "http://model.invalid/v1"}, "names no model"),
        ({TASK: ""}, "Choose the model that answers"),
        ({SCORER: "number"}, "cannot score problem"),
        ({SCORER: "hooks:score"}, "Select a valid choice"),
        ({RUBRIC: "Be kind."}, "belongs to the judge"),
        ({"traces.judge.daily_calls": 5}, "no effect without traces.judge.share"),
        ({"traces.judge.share": 700}, "less than or equal to 100"),
        ({"environments": "Bad!"}, "cannot name an environment"),
    ],
)
def test_a_bad_value_is_explained_and_nothing_is_saved(made, save, changes, words):
    page = save(changes | {"description": "Kept."})
    assertContains(page, words, status_code=422)
    assert form_with("seen", page)["description"] == ["Kept."]
    assert stored() == made.settings


def test_a_page_cannot_name_an_address_or_code(made, admin):
    for key in ("evolution.models.task.url", "evolution.feedback"):
        with pytest.raises(Invalid, match="cannot be changed on a page"):
            change_settings(actor=admin, scenario=made, values={key: "a:b"}, seen=None, reason="Why not?")


def test_optional_blocks_turn_on_and_off(made, save):
    save({"evolution.gepa.continuous.every_days": "on", "traces.judge.share": 7, JUDGE: "large"})
    assert (stored().evolution.gepa.continuous.every_days, stored().traces.judge.share) == (7, 0.07)
    save({})
    assert stored().traces.judge.share == 0.07, "The page shows it as it was typed."
    save({"evolution.gepa.continuous.every_days": "", "traces.judge.share": "", JUDGE: ""})
    assert stored() == made.settings


def test_a_reviewer_reads_the_settings_and_is_offered_a_run(made, pages, reviewer):
    page = pages(reviewer).get(PAGE)
    assertContains(page, "small-1 at")
    assertContains(page, 'href="/scenarios/quiz/runs/new/"')
    assertNotContains(page, f'name="{BUDGET}"')


def test_a_file_owns_the_keys_that_it_gives_and_leaves_the_rest(apply, save, pages, admin, models_file):
    apply(gepa={"max_metric_calls": 600})
    old = pages(admin).get(PAGE)
    assert {BUDGET, TASK, SCORER} & form_with("seen", old).keys() == set()
    save({MINIBATCH: 5, REFLECTION: "large"})
    applied = apply(gepa={"max_metric_calls": 600})
    assert (applied.changed, applied.warnings, stored().evolution.gepa.minibatch_size) == (False, [], 5)
    models_file(large={"model": "large-2"})
    pages(admin).get(PAGE)
    assert (stored().evolution.models.reflection.model, stored().evolution.models.task.model) == ("large-2", "quiz")

    [warning] = apply(gepa={"minibatch_size": 2}).warnings
    assert f"The file now owns {MINIBATCH}" in warning
    assertContains(save({MINIBATCH: 9}, page=old), f"file owns {MINIBATCH}", status_code=409)
    assert apply().scenario.settings.evolution.gepa.minibatch_size == 3


def test_a_file_that_would_drop_a_cap_from_a_page_is_refused(apply, save):
    apply(evolution={"models": {"task": {"url": UNUSED_URL, "model": "quiz"} | PRICE}})
    save({COST: 5})
    with pytest.raises(Invalid, match=r"Settings page.*needs a price"):
        apply()
    assert stored().evolution.gepa.max_cost == 5


def test_a_file_that_was_applied_by_an_earlier_release_owns_what_is_not_the_default(scenario, pages, admin):
    Scenario.objects.update(file_keys=FIRST_RELEASE.file_keys(scenario))
    form = form_with("seen", pages(admin).get(PAGE))
    assert (BUDGET in form, "evolution.gepa.concurrency" in form, TASK in form) == (True, False, False)


def test_a_corrected_model_is_proposed_and_served_only_by_its_own_approval(
    made, models_file, pages, api, admin, reviewer
):
    def served():
        return api(admin, "scenarios/quiz/variant").json()["request"]["model"]

    models_file(small={"model": "small-2"})
    page, proposal = pages(admin).get(PAGE), Proposal.objects.get()
    assertContains(page, proposal.get_absolute_url())
    assert served() == "small-1"
    assert made.events.get(action="models.updated").after["evolution.models"]["task"]["model"] == "small-2"
    approve(finish(proposal.evidence_run).proposal, reviewer, override="")
    assert served() == "small-2"
    assertNotContains(pages(admin).get(PAGE), proposal.get_absolute_url())


def test_an_archived_scenario_follows_its_named_model_once_it_is_restored(made, models_file, pages, admin):
    archive_scenario(actor=admin, scenario=made, reason="Done.")
    models_file(small={"model": "small-2"})
    pages(admin).get(PAGE)
    assert not Proposal.objects.exists()
    restore_scenario(actor=admin, scenario=made)
    assert Proposal.objects.get().variant.parameters["model"] == "small-2"


def test_a_change_leaves_a_run_as_it_began_and_blocks_proposals_with_old_scores(made, save):
    finish(propose(made).evidence_run)
    run = start_search(actor=SYSTEM, scenario=made)
    page = save({TASK: "large", SCORER: "contains"})
    for words in (f"Run {run.pk} keeps", "Score 1 open proposal again", "waits for review as proposal"):
        assertContains(page, words)
    run.refresh_from_db()
    assert run.settings.evolution.models.task.model == "small-1"
    assert "old_evidence" in [each.kind for each in Findings(Proposal.objects.earliest("id")).blockers]


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_lost_name_keeps_the_model_and_says_so(made, models_file, settings, pages, admin, save, is_broken):
    settings.MODELS_FILE.write_text("small: [") if is_broken else models_file(small=None)
    for address in (PAGE, "/scenarios/quiz/runs/new/"):
        assertContains(pages(admin).get(address), "keeps its models as they last were")
    assert "success" in tones_of(save({BUDGET: 70}))
    assert stored().evolution.models == made.settings.evolution.models


def test_a_model_that_an_earlier_release_copied_finds_its_name(made, models_file):
    Scenario.objects.update(page_settings={})
    FIRST_RELEASE.fill(apps, connection.schema_editor())
    models_file(small={"timeout": 5})
    update_named_models(Scenario.objects.get())
    assert stored().evolution.models.task.timeout == 5


def test_an_alternative_stays_while_a_proposal_runs_on_it(made, save):
    save({ALTERNATIVES: ["large"]})
    propose(Scenario.objects.get(), None, model="large")
    assertContains(save({ALTERNATIVES: []}), "that alternative must stay", status_code=422)


def test_a_judges_scenario_follows_its_parent_and_keeps_its_rubric_under_review(made, save, pages, admin):
    save({SCORER: "judge", RUBRIC: LENIENT})
    made.refresh_from_db()
    rate_all(made, admin, replies(made, 12))
    own = prepare_judge(actor=admin, scenario=made).scenario
    assertContains(save({RUBRIC: "Pass everything."}), "changes only by review", status_code=422)
    save({SCORER: "exact", RUBRIC: ""})
    assertContains(save({SCORER: "judge", RUBRIC: "Pass everything.", JUDGE: "large"}), "keeps the rubric")
    assert stored().evolution.evaluate.rubric == LENIENT
    assert pages(admin).get(f"/scenarios/{own}/settings/").url == PAGE
    pages(admin).post("/scenarios/quiz/archive/", {"reason": "It is retired."})
    own.refresh_from_db()
    assert (own.settings.evolution.models.task.model, own.archived_at is None) == ("large-1", False)


def test_advice_leads_to_a_place_that_works(made, pages, admin):
    client = pages(admin)
    assertContains(client.get("/scenarios/quiz/runs/new/?budget=9"), '<a href="#id_budget">max_metric_calls</a>')
    client.post("/scenarios/quiz/runs/new/", {"budget": 2, "cheaper": "true", "within": 0.1})
    page = client.get(finish(made.runs.get()).get_absolute_url())
    assertContains(page, f'<a href="{PAGE}#{BUDGET}">max_metric_calls</a>')
    assertContains(page, "runs/new/?budget=4&amp;cheaper=true&amp;within=0.1")
    assertContains(client.get(PAGE), f'id="{BUDGET}"')
