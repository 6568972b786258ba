import pytest
from pytest_django.asserts import assertContains

from evolution.core.content import Content
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Example, Split
from evolution.models import SYSTEM, Proposal
from evolution.queries.review.blockers import Findings
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.review.revisions import edit_proposal, propose_again
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.scenarios.curation import add_problems, correct_problem, set_must_pass
from evolution.workflows.search.measurements import score_proposal
from evolution.workflows.search.runs import cancel_run, pause_run
from evolution.workflows.traffic.tuning import start_cycle
from tests.support.markup import marked
from tests.support.page_forms import form_on, posted_to
from tests.support.quiz import TOPICS, answer, problems
from tests.support.scenarios import UNUSED_URL, approve, finish, propose, search
from tests.support.traffic import report, sessions

KNOWS_ALL = {"rules": f"Know about {', '.join(TOPICS)}."}


def kinds(proposal):
    return [blocker.kind for blocker in Findings(Proposal.objects.get(pk=proposal.pk)).blockers]


def scored(scenario, rules="Know about ants."):
    return finish(propose(scenario, rules).evidence_run).proposal


@pytest.mark.parametrize("strategy", ["classic", "auto"])
def test_a_gain_on_current_evidence_has_no_blocker(apply, strategy):
    scenario = apply(gepa={"strategy": strategy}).scenario
    assert (kinds(search(scenario).proposal), kinds(scored(scenario, "Know about figs."))) == ([], [])


def test_a_loss_blocks_only_when_it_is_clear(apply):
    scenario = apply(components=KNOWS_ALL).scenario
    assert kinds(scored(scenario, "Know nothing.")) == ["loss"]
    assert kinds(scored(scenario, KNOWS_ALL["rules"].replace("ants", ""))) == []


def test_a_page_needs_a_reason_to_pass_a_blocker_and_the_log_keeps_it(apply, pages, reviewer):
    proposal, client = scored(apply(components=KNOWS_ALL).scenario, "Know nothing."), pages(reviewer)
    address, form = f"/proposals/{proposal.pk}/approve/", {"deployment": 1, "blocker": "loss"}
    assert "override" in form_on(client.get(proposal.get_absolute_url()), "approve/")
    assertContains(client.post(address, form | {"override": " "}), "clearly worse on the test", status_code=409)
    assert client.post(address, form | {"override": "Legal asks for it."}).status_code == 302

    event = proposal.scenario.events.get(action="proposal.blockers_overridden")
    assert (event.actor, event.reason, list(event.after)) == ("reviewer", "Legal asks for it.", ["loss"])
    assert kinds(proposal) == []


def test_a_reason_does_not_cover_a_blocker_that_came_after_the_page(apply, pages, reviewer):
    proposal = scored(apply(components=KNOWS_ALL).scenario, "Know nothing.")
    form = {"deployment": 1, "blocker": "scoring", "override": "No time to wait."}
    assertContains(pages(reviewer).post(f"/proposals/{proposal.pk}/approve/", form), "new since", status_code=409)


@pytest.mark.parametrize("is_scored", [False, True])
def test_the_api_needs_an_override_for_every_blocker(apply, api, reviewer, is_scored):
    scenario = apply(components=KNOWS_ALL).scenario
    proposal = scored(scenario, " ") if is_scored else propose(scenario)
    path, found = f"proposals/{proposal.pk}/approve", kinds(proposal)
    assert api(reviewer, path, {"deployment": 1}).status_code == 409
    assert api(reviewer, path, {"deployment": 1, "override": "An outage."}).json()["status"] == "approved"
    assert scenario.events.get(action="proposal.approved").after["blockers"] == found


@pytest.mark.parametrize("value", [False, True])
def test_a_file_that_names_require_override_is_told_to_delete_it(apply, value):
    with pytest.raises(Invalid, match="Delete require_override"):
        apply(review={"require_override": value})


def test_another_address_of_the_task_model_outdates_the_evidence_until_it_is_scored_again(apply, pages, api, reviewer):
    proposal = scored(apply().scenario)
    apply(evolution={"models": {"task": {"url": f"{UNUSED_URL}/moved", "model": "quiz"}}})
    page = pages(reviewer).get(proposal.get_absolute_url())
    [blocker] = marked(page, "old_evidence")
    assert "task model" in blocker
    assert f"{proposal.get_absolute_url()}score/" in posted_to(page)

    run = api(reviewer, f"proposals/{proposal.pk}/score", {}).json()["evidence_run"]
    finish(proposal.runs.get(pk=run))
    assert not marked(pages(reviewer).get(proposal.get_absolute_url()), "old_evidence")


def test_only_a_change_to_the_judged_problems_outdates_the_evidence(apply):
    proposal = scored(apply().scenario)
    scenario = apply(description="Reworded.", gepa={"max_metric_calls": 99}).scenario
    add_problems(actor=SYSTEM, scenario=scenario, examples=[Example("more on ants", "ants")], split=Split.TRAIN)
    assert kinds(proposal) == []
    problem = scenario.problems.in_split(Split.TEST).first()
    correct_problem(actor=SYSTEM, problem=problem, example=Example(problem.input, "wasps"), reason="Mislabelled.")
    assert kinds(proposal) == ["old_evidence"]


def test_scoring_blocks_while_it_runs_is_paused_or_has_failed(scenario):
    proposal = propose(scenario)
    assert kinds(proposal) == ["scoring"]
    pause_run(actor=SYSTEM, run=proposal.evidence_run)
    assert kinds(proposal) == ["scoring_paused"]
    cancel_run(actor=SYSTEM, run=proposal.evidence_run)
    assert kinds(proposal) == ["scoring_failed"]


def test_the_page_is_fetched_again_when_scoring_ends(scenario, pages, reviewer):
    proposal = propose(scenario)
    runs = pages(reviewer).get(proposal.get_absolute_url()).context["active_runs"]
    address, poll = f"{proposal.get_absolute_url()}revision/?runs={runs}", {"HX-Request": "true"}
    assert pages(reviewer).get(address, headers=poll).status_code == 204
    finish(proposal.evidence_run)
    assert pages(reviewer).get(address, headers=poll).headers["HX-Refresh"] == "true"


def test_a_form_from_before_the_scores_is_refused_and_comes_back_with_their_floors(scenario, pages, reviewer):
    report(scenario, *sessions(50, 0.5))
    proposal, client = propose(scenario), pages(reviewer)
    page, action = proposal.get_absolute_url(), f"/proposals/{proposal.pk}/approve/"
    early = form_on(client.get(page), "/approve/") | {"override": "No time to wait.", "reason": "Looks right."}
    finish(proposal.evidence_run)
    assert (early["pass_rate_percent"], client.post(action, early).status_code) == ("", 409)

    again = form_on(client.get(page), "/approve/")
    assert client.post(action, again).status_code == 302
    assert "pass_rate" in scenario.rollouts.get().terms.floors


def edited(proposal, actor, rules=None):
    changes = Content({"rules": rules or f"{proposal.variant.components['rules']}."})
    return edit_proposal(actor=actor, proposal=proposal, changes=changes, note="")


def test_a_loss_follows_an_edit_until_that_is_scored_in_full(apply, reviewer):
    first = scored(apply(components=KNOWS_ALL).scenario, "Know nothing.")
    second = edited(first, reviewer)
    cancel_run(actor=SYSTEM, run=second.evidence_run)
    assert kinds(second) == ["loss_before", "scoring_failed"]
    mended = edited(second, reviewer, f"{KNOWS_ALL['rules']} Be kind.")
    assert kinds(mended) == ["loss_before", "scoring"]
    finish(mended.evidence_run)
    assert kinds(mended) == []


def test_a_loss_outlasts_a_cancelled_attempt_to_score_it_again(apply):
    proposal = scored(apply(components=KNOWS_ALL).scenario, "Know nothing.")
    apply(components=KNOWS_ALL, evolution={"evaluate": "contains"})
    cancel_run(actor=SYSTEM, run=score_proposal(actor=SYSTEM, proposal=Proposal.objects.get(pk=proposal.pk)))
    assert kinds(proposal) == ["loss_before", "scoring_failed"]


def test_a_rejection_follows_edits_until_an_approval_overrides_it(scenario, reviewer, second_reviewer):
    first = reject_proposal(actor=reviewer, proposal=scored(scenario), reason="Too curt.")
    second = edited(propose_again(actor=reviewer, proposal=first, reason="Once more."), reviewer)
    finish(second.evidence_run)
    assert kinds(second) == ["rejected_before"]
    approve(second, second_reviewer)
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="An outage elsewhere.")
    assert kinds(propose_again(actor=reviewer, proposal=second, reason="It is over.")) == []


@pytest.mark.parametrize(("evolution", "named"), [({}, "the label “ants”"), ({"segment": "gold"}, "segment “gold”")])
def test_a_label_or_segment_that_breaks_blocks_though_the_whole_gains(apply, evolution, named):
    rows = problems("test", 36)
    for number, row in enumerate(rows):
        if evolution and row["expected"] == "ants":
            row |= {"input": f"test question {number} on ants{number}", "expected": f"ants{number}"} | evolution
    known = " ".join(row["expected"] for row in rows if row["expected"].startswith("ants"))
    scenario = apply(components={"rules": known}, evolution={"test": rows}).scenario
    [concern] = Findings(scored(scenario, "Know about bees and cats.")).blockers
    assert (concern.kind, named in concern.text, len(concern.problems) >= 6) == ("partial_loss", True, True)


def test_a_field_that_breaks_blocks_though_the_whole_is_unchanged(apply, quiz):
    rows = [row | {"expected": '{"team": "a", "urgent": true}'} for row in problems("test", 8)]
    quiz.answer = lambda prompt, _: '{"team": "a", "urgent": false}' if "team" in prompt else '{"urgent": true}'
    splits = {
        "evaluate": "json",
        "test": rows,
        "tasks": [rows[0] | {"input": "one"}],
        "train": [rows[0] | {"input": "two"}],
    }
    [concern] = Findings(scored(apply(evolution=splits).scenario, "Name the team.")).blockers
    assert (concern.kind, "urgent" in concern.text, "team" in concern.text) == ("partial_loss", True, False)


def test_an_empty_prompt_blocks(scenario):
    assert kinds(scored(scenario, " \n")) == ["empty_prompt"]


@pytest.mark.parametrize("measure_offline", [False, True])
def test_a_tuning_proposal_is_run_on_the_must_pass_problems(apply, quiz, pages, reviewer, measure_offline):
    # Offline, the live variant is scored first. The candidates after it get every validation problem right.
    quiz.answer = lambda prompt, text: answer(text if "validation" in text and quiz.questions[5:] else prompt, text)
    scenario = apply(components={"rules": "Know about ants."}, tuning={"measure_offline": measure_offline}).scenario
    passes, fails = scenario.problems.in_split(Split.TEST)[:2]
    for problem in (passes, fails):
        set_must_pass(actor=reviewer, problem=problem, must_pass=True)
    report(scenario, *sessions(50, 0.1))
    proposal = finish(start_cycle(actor=SYSTEM, scenario=scenario)).proposal
    assert kinds(proposal) == ["must_pass", "scoring"]

    run = finish(proposal.runs.get(purpose="must_pass"))
    assert (kinds(proposal), Findings(proposal).must_pass.failed, run.metric_calls) == (["must_pass"], [fails.pk], 2)
    assert pages(reviewer).get(run.get_absolute_url()).status_code == 200
    with pytest.raises(Stale, match="fails 1 must-pass"):
        approve(proposal, reviewer, override="")


def test_a_label_that_breaks_points_only_to_the_problems_that_got_worse(apply, quiz):
    rows = [{"input": f"test {number}", "expected": "ants" if number < 12 else "bees"} for number in range(30)]

    def reply(prompt, question):
        number = int(question.split()[1]) if question.startswith("test") else 0
        return "bees" if "Know" in prompt and number >= 2 else "ants"

    quiz.answer = reply
    scenario = apply(evolution={"test": rows}).scenario
    [concern] = Findings(scored(scenario)).blockers
    shown = scenario.problems.filter(pk__in=concern.problems).values_list("input", flat=True)
    assert set(shown) == {row["input"] for row in rows[2:12]}
