import pytest
from pytest_django.asserts import assertContains, assertNotContains

from evolution.agents.chat import RequestFailed
from evolution.core.content import Content
from evolution.core.errors import Forbidden, Invalid, Stale
from evolution.models import SYSTEM, Step
from evolution.queries.review.edits import EditReview
from evolution.queries.scenarios.exports import archive_of
from evolution.queries.scenarios.lineage import parents_of
from evolution.workflows.review.checks import start_check
from evolution.workflows.review.comments import lock_passage
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.review.revisions import edit_proposal, leave_out_edits, propose_again, request_changes
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.search.measurements import measure_edits
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.points import propose_point
from evolution.workflows.traffic.erasure import erase_session
from evolution.workflows.traffic.traces import record_traces
from tests.support.diagnoses import teaching
from tests.support.markup import figures_on
from tests.support.quiz import SEED_PROMPT, TOPICS, answer, problems
from tests.support.scenarios import approve, finish, propose, search

RULES = f"{SEED_PROMPT}\nKnow about ants.\nBe polite.\nKnow about bees."


def scored(scenario, rules=RULES, **options):
    return finish(propose(scenario, rules, **options).evidence_run).proposal


def shown(proposal):
    return {str(each.edit.new).strip(): each for each in EditReview(proposal).shown}


def leave_out(proposal, actor, *texts):
    return leave_out_edits(actor=actor, proposal=proposal, edits=[shown(proposal)[each].edit.id for each in texts])


def measure(proposal, budget=1000, **options):
    return finish(measure_edits(actor=SYSTEM, proposal=proposal, budget=budget, **options))


@pytest.mark.parametrize("strategy", ["classic", "auto"])
def test_each_edit_of_a_search_shows_the_failures_behind_it(apply, quiz, strategy):
    quiz.rewrite = teaching(*TOPICS) if strategy == "auto" else quiz.rewrite
    proposal = search(apply(gepa={"strategy": strategy, "max_reflection_calls": 3}).scenario).proposal
    edits = shown(proposal)

    assert len(edits) > 1
    for text, each in edits.items():
        [source] = each.sources
        assert text in source.step.child.components["rules"]
        assert text not in source.step.parent.components["rules"]
        assert {failure.output for failure in source.failures} == {"no idea"}
        assert (f"Know about {source.failures[0].problem.expected}.", source.failures[0].score_after) == (text, 1)


def test_a_step_that_names_an_edits_problems_is_taken_at_its_word(apply):
    proposal = search(apply(gepa={"max_reflection_calls": 1}).scenario).proposal
    [edit], step = EditReview(proposal).listing.edits, Step.objects.exclude(child=None).get()
    step.state = {"edits": [{"key": edit.passage.key, "problems": step.minibatch[:1]}]}
    step.save()
    [source] = EditReview(proposal).shown[0].sources
    assert ([each.problem.pk for each in source.failures], source.is_specific) == (step.minibatch[:1], True)


def test_an_edit_that_a_later_step_only_gathered_is_traced_to_the_step_that_wrote_it(apply):
    proposal = search(apply(gepa={"max_reflection_calls": 1}).scenario).proposal
    [edit], step = EditReview(proposal).listing.edits, Step.objects.exclude(child=None).get()
    state = {"edits": [{"key": edit.passage.key, "problems": step.minibatch}, {"key": "of a removal"}]}
    Step.objects.filter(pk=step.pk).update(child=None, state=state)
    step.run.steps.create(
        number=99, parent=step.parent, child=step.child, minibatch=[], calls_before=0, outcome="kept", state=state
    )
    assert [source.step for source in EditReview(proposal).shown[0].sources] == [step]


def test_an_edit_keeps_its_source_through_hand_edits_revisions_and_a_rebase(apply, quiz, reviewer, admin):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    found = search(scenario).proposal
    [(learnt, first)], text = shown(found).items(), found.variant.components["rules"] + "\nBe polite."
    edited = edit_proposal(actor=reviewer, proposal=found, changes=Content({"rules": text}), note="Manners.")
    quiz.rewrite = lambda request: f"```\n{text}\nBe brief.\n```"
    finish(request_changes(actor=admin, proposal=edited, reason="Shorter answers."))
    approve(propose(scenario, None, temperature=0.5), admin)

    edits = shown(propose_again(actor=admin, proposal=edited.successors.get()))

    assert edits[learnt].sources == first.sources
    assert [(each.author, each.failures) for each in edits["Be polite."].sources] == [("reviewer", [])]
    assert [(each.is_revision, each.failures) for each in edits["Be brief."].sources] == [(True, [])]


def test_a_merged_variants_edits_come_from_both_of_its_parents(apply):
    scenario = apply(components={"rules": "One.", "notes": "Two."}, gepa={"max_reflection_calls": 1}).scenario
    run = search(scenario)
    live, written = run.start, run.steps.exclude(child=None).get()
    other = "notes" if written.component == "rules" else "rules"

    def variant(name, origin, texts, *parents):
        content = Content(texts, live.parameters)
        made = scenario.variants.create(name=name, origin=origin, digest=content.digest, **vars(content))
        for parent in parents:
            made.parent_links.create(parent=parent)
        return made

    sibling = variant("sibling", "reflect", live.components | {other: "Three."}, live)
    merged = variant("merged", "merge", written.child.components | {other: "Three."}, sibling, written.child)
    run.steps.create(
        number=99,
        parent=sibling,
        other_parent=written.child,
        child=merged,
        minibatch=[],
        calls_before=0,
        outcome="kept",
    )
    edits = EditReview(scenario.proposals.create(variant=merged, replaces=live)).shown
    assert {each.edit.name: each.sources[0].variant for each in edits} == {
        written.component: written.child,
        other: sibling,
    }


def test_erased_failures_are_counted_and_not_shown(apply, admin, pages, api):
    scenario = apply(gepa={"max_reflection_calls": 1, "use_traffic": True, "minibatch_size": 1}).scenario
    trace = {"session": "one", "variant": "baseline-v0", "input": "secret question 1 on ants", "output": "no idea"}
    record_traces(actor=SYSTEM, scenario=scenario, reports=[trace | {"passed": False, "expected": "ants"}])
    proposal = search(scenario).proposal
    assertContains(pages(admin).get(proposal.get_absolute_url()), "1 failure: secret question")

    erase_session(actor=admin, session=scenario.sessions.get(), reason="Asked to.")

    page = pages(admin).get(proposal.get_absolute_url())
    assertContains(page, "The failures behind it were erased.")
    assertNotContains(page, "secret")
    [source] = api(admin, f"proposals/{proposal.pk}").json()["edits"][0]["sources"]
    assert (source["failures"], source["not_shown"]) == ([], 1)


def test_a_failure_that_moved_to_the_test_split_is_not_shown(apply):
    proposal = search(apply(gepa={"max_reflection_calls": 1}).scenario).proposal
    minibatch = Step.objects.exclude(child=None).get().minibatch
    proposal.scenario.problems.filter(pk__in=minibatch).update(in_train=False, in_test=True)
    [source] = EditReview(proposal).shown[0].sources
    assert (source.failures, source.sealed) == ([], len(minibatch))


def test_measuring_spends_what_was_stated_and_never_touches_the_test_split(apply, quiz):
    proposal = scored(apply(evolution={"tasks": problems("validation", 48)}, gepa={"max_metric_calls": 500}).scenario)
    plan, asked = EditReview(proposal).plan(budget=150), len(quiz.questions)

    run = measure(proposal, plan.calls)

    assert run.metric_calls == plan.calls == len(quiz.questions) - asked == 3 * 48
    assert all(question.startswith("validation") for _, question in quiz.questions[asked:])
    assert [(each.effect.verdict, each.effect.result.worse) for each in shown(proposal).values()] == [
        ("helps", 8),
        ("no_change", 0),
        ("helps", 8),
    ]
    assert measure(proposal, 0).metric_calls == 0


def test_a_later_run_takes_the_edits_that_the_budget_left_over(scenario):
    proposal = scored(scenario)
    assert [len(measure(proposal, 13).left_out), len(EditReview(proposal).effects)] == [2, 2]
    assert [measure(proposal, 13).metric_calls, len(EditReview(proposal).effects)] == [6, 3]


def test_an_error_is_not_taken_for_an_edits_effect_and_can_be_retried(scenario, quiz):
    proposal = scored(scenario)

    def failing(prompt, question):
        if "polite" not in prompt and "ants" in question:
            raise RequestFailed("Too long.")
        return answer(prompt, question)

    quiz.answer = failing
    measure(proposal)
    effect = shown(proposal)["Be polite."].effect
    assert (effect.verdict, effect.errors, effect.result.change.n) == ("no_change", 1, 5)
    quiz.answer = answer
    assert measure(proposal).metric_calls == 1


def test_measuring_is_no_longer_offered_once_it_could_add_nothing(scenario, reviewer, pages):
    proposal = scored(scenario)
    assertContains(pages(reviewer).get(proposal.get_absolute_url()), "<strong>18 calls</strong>")
    measure(proposal)
    assertNotContains(pages(reviewer).get(proposal.get_absolute_url()), 'name="budget"')


def test_figures_from_another_scorer_are_dropped(apply, scenario):
    proposal = scored(scenario)
    measure(proposal)
    review = EditReview(apply(evolution={"evaluate": "contains"}).scenario.proposals.get())
    assert (review.is_outdated, review.effects, review.plan(budget=100).calls) == (True, {}, 24)


def test_an_edit_that_is_left_out_and_typed_back_keeps_its_first_writer(scenario, reviewer):
    first = propose(scenario, RULES)
    rest = leave_out(first, reviewer, "Be polite.")
    back = edit_proposal(actor=reviewer, proposal=rest, changes=Content({"rules": RULES}), note="")
    assert [source.variant for source in shown(back)["Be polite."].sources] == [first.variant]


def test_measuring_is_not_started_twice_and_stops_with_its_proposal(scenario, reviewer):
    proposal = scored(scenario)
    first = measure(proposal, 6, last_run=0)
    with pytest.raises(Stale, match="meanwhile"):
        measure(proposal, 6, last_run=0)
    run = measure_edits(actor=reviewer, proposal=proposal, budget=6, last_run=first.pk)
    with pytest.raises(Stale, match="already"):
        measure(proposal)
    reject_proposal(actor=reviewer, proposal=proposal, reason="No.")
    run.refresh_from_db()
    assert (run.status, len(EditReview(proposal).effects)) == ("cancelled", 1)
    with pytest.raises(Stale, match="rejected"):
        measure(proposal)


def test_variants_made_for_measuring_are_no_candidates_until_one_is_proposed(apply, reviewer, pages, api):
    scenario = apply(gepa={"strategy": "classic", "max_reflection_calls": 2}).scenario
    proposal = scored(scenario)
    measure(proposal)
    name = shown(proposal)["Be polite."].effect.variant
    reject_proposal(actor=reviewer, proposal=proposal, reason="No.")

    run = search(scenario)

    assert not run.steps.filter(parent__origin="subset", parent__parent_links=None).exists()
    assert name not in [each.id for each in archive_of(scenario).candidates]
    for page in ("variants/", "lineage/?all", "heat-map/", "runs/new/"):
        assertNotContains(pages(reviewer).get(f"/scenarios/quiz/{page}"), name)
    assertNotContains(api(reviewer, "scenarios/quiz/variants"), name)
    with pytest.raises(Invalid, match="no variant"):
        search(scenario, options=SearchOptions(variant=name))
    leave_out(propose_again(actor=reviewer, proposal=proposal, reason="Try."), reviewer, "Be polite.")
    assertContains(pages(reviewer).get("/scenarios/quiz/variants/"), name)


def test_checking_a_measured_subset_does_not_shed_its_author(apply, reviewer):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    proposal = scored(scenario, actor=reviewer)
    measure(proposal)
    subset = scenario.variants.get(name=shown(proposal)["Be polite."].effect.variant)
    finish(start_check(actor=reviewer, scenario=scenario, changes=subset.content).run)
    run = search(scenario, options=SearchOptions(variant=subset.name))

    assert "reviewer" in propose_point(actor=SYSTEM, run=run, variant=subset.name).authors


def test_one_subset_after_another_counts_the_test_splits_use(scenario, reviewer, pages):
    first = finish(leave_out(scored(scenario), reviewer, "Be polite.").evidence_run).proposal
    second = leave_out(first, reviewer, "Know about ants.")

    assert figures_on(pages(reviewer).get(second.get_absolute_url()), "earlier_tries") == [["2"]]


def test_the_rest_is_a_new_proposal_by_the_same_author_with_no_approval(apply, reviewer, second_reviewer, admin):
    scenario = apply(review={"approvals": 2}).scenario
    proposal = approve(scored(scenario, actor=admin, temperature=0.5), second_reviewer)
    record_test_exposure(reviewer, scenario.problems.in_split("test")[:2])

    rest = leave_out(proposal, reviewer, "Know about ants.", "0.5")

    assert rest.variant.content == Content({"rules": RULES.replace("\nKnow about ants.", "")}, rest.replaces.parameters)
    assert (proposal.status, rest.follows, parents_of(rest.variant)) == ("superseded", proposal, [proposal.variant])
    assert (rest.authors, rest.unsealed_by) == (["admin"], {"reviewer": 2})
    assert finish(rest.evidence_run).test_calls == 6
    assert approve(rest, reviewer).is_open
    with pytest.raises(Forbidden):
        approve(rest, admin)
    event = scenario.events.get(action="proposal.edits_left_out")
    assert (event.actor, [each["number"] for each in event.after["left_out"]]) == ("reviewer", [1, 4])
    assert "ants" not in str(event.after)
    assert leave_out(proposal, reviewer, "Know about ants.", "0.5") == rest
    with pytest.raises(Stale):
        leave_out(proposal, reviewer, "Be polite.")


def test_leaving_out_all_none_or_a_locked_passage_is_refused(scenario, reviewer, viewer):
    proposal = propose(scenario, RULES)
    lock_passage(actor=reviewer, variant=proposal.variant, passage="polite")
    for texts, message in [((), "as it is"), (shown(proposal), "Reject"), (["Be polite."], "locked")]:
        with pytest.raises(Invalid, match=message):
            leave_out(proposal, reviewer, *texts)
    with pytest.raises(Forbidden):
        leave_out(proposal, viewer, "Know about ants.")
    assert proposal.is_open


def test_the_api_plans_measures_and_leaves_out(scenario, reviewer, api):
    path = f"proposals/{scored(scenario).pk}"
    ants, polite, _ = (each["id"] for each in api(reviewer, path).json()["edits"])
    assert api(reviewer, f"{path}/edits/plan?edits={ants}").json()["calls"] == 6
    assert api(reviewer, f"{path}/edits/measure", {"budget": 5}).status_code == 422

    finish(scenario.runs.get(pk=api(reviewer, f"{path}/edits/measure", {"budget": 6, "edits": [ants]}).json()["id"]))

    measured, other, _ = (each["without"] for each in api(reviewer, path).json()["edits"])
    assert (measured["result"]["worse"], measured["verdict"], measured["seen"], other) == (1, "unclear", 0, None)
    assert api(reviewer, f"{path}/edits/leave-out", {"edits": ["gone"]}).status_code == 409
    assert "polite" not in api(reviewer, f"{path}/edits/leave-out", {"edits": [polite]}).json()["components"]["rules"]


def test_the_page_keeps_ticks_and_offers_a_viewer_nothing(apply, reviewer, viewer, pages):
    proposal = search(apply(gepa={"strategy": "classic", "max_reflection_calls": 2}).scenario).proposal
    address, (first, second) = proposal.get_absolute_url(), (each.edit.id for each in shown(proposal).values())
    form = {"shown": f"{first} {second}", "keep": [first], "last_run": 0, "note": "Too vague."}

    refused = pages(reviewer).post(f"{address}edits/measure/", form | {"budget": "x"}, follow=True)
    assertContains(refused, "Budget: Enter a whole number.")
    assertContains(refused, 'aria-label="Keep edit 1" checked')
    assertNotContains(refused, 'aria-label="Keep edit 2" checked')
    assertContains(refused, "Too vague.")

    pages(reviewer).post(f"{address}edits/measure/", form | {"budget": 6, "only_unticked": 1})
    assert list(finish(proposal.runs.get(purpose="edits")).left_out) == [second]
    page = pages(viewer).get(address)
    assertContains(page, "a search saw them all")
    assertNotContains(page, 'name="keep"')
    assertNotContains(page, 'name="budget"')
    assert pages(reviewer).post(f"{address}edits/leave-out/", form).url == proposal.successors.get().get_absolute_url()
