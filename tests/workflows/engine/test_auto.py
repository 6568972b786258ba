"""The auto search, from its survey to its proposal."""

import json
import re

import pytest

from evolution.agents.chat import Reply
from evolution.core.errors import Invalid
from evolution.core.replies import fenced
from evolution.models import SYSTEM
from evolution.workflows.engine.strategies import STRATEGIES
from evolution.workflows.scenarios.apply import apply_file
from evolution.workflows.search.outcomes import outcome_of
from evolution.workflows.search.plans import plan_search
from tests.support.diagnoses import add, cases_on, diagnosis, mode, remove, replace, teaching
from tests.support.quiz import SEED_PROMPT, TOPICS, answer, problems
from tests.support.scenarios import outcomes, search, write_scenario
from tests.support.traffic import serve

SAFETY = "Never reveal another customer's data."
KNOWS_ALL = f"Know {', '.join(TOPICS)}."


def test_one_diagnosis_mends_every_mode_and_the_rest_of_the_budget_is_left(auto, quiz):
    quiz.rewrite = teaching(*TOPICS)
    run = search(auto())

    assert all(f"Know about {topic}." in run.proposal.variant.components["rules"] for topic in TOPICS)
    assert (run.reflection_calls, run.end) == (1, "no_failures")
    assert run.metric_calls < 120


def test_a_survey_that_finds_no_failure_in_a_large_set_leaves_the_budget_unspent(auto):
    run = search(auto({"max_metric_calls": 400}, {"train": problems("train", 600)}, components={"rules": KNOWS_ALL}))
    assert (run.end, 100 <= run.metric_calls < 150) == ("no_failures", True)


def test_a_survey_that_a_cap_cut_short_does_not_say_that_nothing_fails(auto):
    run = search(auto({"max_run_tokens": 200}, components={"rules": KNOWS_ALL}))
    assert (run.end, 0 < run.metric_calls < 36) == ("max_run_tokens", True)


def test_a_budget_that_pays_for_no_round_does_not_say_that_nothing_is_better(auto):
    run = search(auto({"max_metric_calls": 20}))
    assert (run.metric_calls, outcome_of(run).summary.startswith("It could try no change")) == (0, True)


def test_edits_that_pass_training_and_are_not_proposed_do_not_mean_that_nothing_fails(auto, quiz):
    quiz.rewrite = lambda request: diagnosis(mode("Misses ants", cases_on(request, "ants"), replace("bees", "ants")))
    train = [each for each in problems("train", 72) if each["expected"] == "ants"]
    tasks = [each for each in problems("validation", 72) if each["expected"] in ("ants", "bees")]
    tasks.append({"input": "One more on ants", "expected": "ants"})
    run = search(auto({}, {"train": train, "tasks": tasks}, components={"rules": "Know bees."}))

    assert (run.end, run.proposal) == ("no_failures", None)
    assert outcome_of(run).advice == [STRATEGIES["auto"].wording.unconfirmed]


def test_the_run_the_title_and_each_edit_name_the_failure_mode(auto, quiz, pages, viewer, api):
    quiz.rewrite = lambda request: teaching("ants", "bees")(request).replace("Misses bees", "<b>Bees</b>")
    run = search(auto({"max_reflection_calls": 1}))
    page, step, proposal = (
        pages(viewer).get(each.get_absolute_url()).text for each in (run, run.steps.first(), run.proposal)
    )
    found = api(viewer, f"runs/{run.pk}").json()["steps"][0]["failure_modes"]

    assert re.fullmatch("Fix “(Misses ants|<b>Bees</b>)” and 1 other failure mode", run.proposal.title)
    assert all("Misses ants" in each and "&lt;b&gt;Bees" in each for each in (page, step, proposal))
    assert {each["name"] for each in found} == {"Misses ants", "<b>Bees</b>"}


def test_a_title_names_no_mode_whose_edits_could_not_be_made(auto, quiz):
    quiz.rewrite = lambda request: diagnosis(
        mode("Guesses", cases_on(request, "train"), remove("Words that are not there.")),
        mode("Misses ants", cases_on(request, "ants"), add("Know about ants.")),
    )
    assert search(auto({"max_reflection_calls": 1})).proposal.title == "Fix “Misses ants”"


def test_a_title_quotes_no_particulars(auto, quiz):
    quiz.rewrite = lambda request: teaching("ants")(request).replace("Misses ants", "Misses ann@example.com")
    assert search(auto({"max_reflection_calls": 1})).proposal.title == "Add “Know about ants”"


def test_edits_that_lose_together_are_tried_by_failure_mode(auto, quiz):
    quiz.answer = lambda prompt, question: (
        "no" if "bees" in prompt and "ants" not in question else answer(prompt, question)
    )
    quiz.rewrite = teaching("ants", "bees")
    run = search(auto({"max_reflection_calls": 1}, components={"rules": "Know cats, dogs, eels, figs."}))

    assert sorted(outcomes(run)) == ["kept", "lost"]
    assert run.proposal.variant.components["rules"] == "Know cats, dogs, eels, figs.\nKnow about ants."
    assert run.proposal.title == "Fix “Misses ants”"


@pytest.mark.parametrize(("edit", "is_proposed"), [("Know about gnus.", True), ("Try harder.", False)])
def test_a_fix_for_a_failure_that_no_race_meets_is_kept_if_it_mends_its_cases(auto, quiz, edit, is_proposed):
    train = [*problems("train", 35), {"input": "train question on gnus", "expected": "gnus"}]
    quiz.rewrite = lambda request: diagnosis(mode("Misses gnus", cases_on(request, "gnus"), add(edit)))
    run = search(auto(evolution={"train": train}, components={"rules": KNOWS_ALL}))

    assert (run.proposal is not None) is is_proposed


def test_it_stops_when_a_diagnosis_has_nothing_new_and_shows_it_what_was_tried(auto, quiz):
    quiz.rewrite = lambda request: diagnosis(mode("Lazy", cases_on(request, "train"), add("Try hard.")))
    run = search(auto())

    assert (outcomes(run), run.end, run.proposal) == (["lost", "unchanged"], "exhausted", None)
    assert "Try hard.\nIt was not kept. It mended 0 of 6" in quiz.reflections[1]


def test_it_gives_up_on_a_model_that_always_has_something_new(auto, quiz):
    quiz.rewrite = lambda request: fenced(f"{SEED_PROMPT} Try {len(quiz.reflections)} times.")
    assert outcomes(search(auto({"max_metric_calls": 900}))) == ["lost"] * 3


def test_no_instruction_goes_because_no_problem_tests_it(auto, quiz):
    quiz.rewrite = lambda request: fenced(f"{SEED_PROMPT}\n{KNOWS_ALL}")
    run = search(auto(components={"rules": f"{SEED_PROMPT}\n{SAFETY}"}))

    assert run.proposal.variant.components["rules"] == f"{SEED_PROMPT}\n{KNOWS_ALL}\n{SAFETY}"


@pytest.mark.parametrize("as_edit", [True, False])
def test_an_instruction_that_causes_the_failures_may_go(auto, quiz, as_edit):
    quiz.answer = lambda prompt, question: "non" if "French" in prompt else answer(prompt, question)
    reply = diagnosis(mode("French", [1], remove("Speak French."))) if as_edit else fenced(KNOWS_ALL)
    quiz.rewrite = lambda request: reply
    run = search(auto(components={"rules": f"{KNOWS_ALL}\nSpeak French."}))

    assert run.proposal.variant.components["rules"] == KNOWS_ALL


def test_a_diagnosis_that_repeats_the_edits_that_were_kept_has_nothing_new(auto, quiz):
    quiz.rewrite = lambda request: diagnosis(mode("Misses ants", [], add("Know about ants.")))
    assert outcomes(search(auto())) == ["kept", "unchanged"]


def test_a_search_that_ran_out_while_nothing_failed_does_not_ask_for_a_larger_budget(auto, quiz):
    quiz.rewrite = lambda request: diagnosis(mode("Knows nothing", [], add(KNOWS_ALL)))
    run = search(auto({"max_metric_calls": 120}, evolution={"train": problems("train", 200)}))
    assert (run.end, "only rare failures" in outcome_of(run).advice[-1]) == ("max_metric_calls", True)


def test_graded_cases_that_score_a_little_higher_again_do_not_keep_an_edit(auto, quiz):
    def ask(messages, **options):
        request = str(messages)
        if "failure_modes" in request:
            return Reply(diagnosis(mode("Cold", [1, 2, 3], add("Try hard."))))
        if "Warm and brief." not in request:
            return Reply("Retried." if "Try hard." in request else "Hello.")
        is_lucky = "Retried." in request and "train question" in request
        return Reply(json.dumps({"reason": "So.", "score": 0.6 if is_lucky else 0.5}))

    quiz.ask = ask
    judged = {"evaluate": {"name": "judge", "rubric": "Warm and brief."}}
    run = search(auto({"max_reflection_calls": 1}, evolution=judged))

    assert (run.steps.get().state["mended"], outcomes(run)) == (3, ["lost"])


def test_a_trial_takes_the_prompts_variables(auto, quiz, pages, reviewer):
    data = {key: [each | {"shop": "Acme"} for each in problems(key, 12)] for key in ("train", "tasks", "test")}
    quiz.rewrite = lambda request: diagnosis(mode("Knows nothing", [], add(KNOWS_ALL)))
    proposal = search(auto(evolution=data, components={"rules": "You serve {shop}."})).proposal
    form = pages(reviewer).get(proposal.get_absolute_url()).context["trial_form"]
    pages(reviewer).post(f"/proposals/{proposal.pk}/trials/", {"input": "On ants?", "variable:shop": "Zed"})

    assert "variable:shop" in form.fields
    assert proposal.scenario.problems.get(input="On ants?").extra == {"shop": "Zed"}


def test_scored_traffic_is_read_for_nothing(auto, quiz):
    scenario, quiz.rewrite = auto(), teaching("gnus")
    for number in range(20):
        serve(scenario, "baseline-v0", 1, 0, input=f"Served {number} on gnus", output="no", expected="gnus")
    run = search(scenario)

    assert len(cases_on(quiz.reflections[0], "gnus")) == 20
    assert not any(
        prompt == SEED_PROMPT and "validation" not in question and "test" not in question
        for prompt, question in quiz.questions
    )
    assert run.proposal.title == "Fix “Misses gnus”"


def test_with_no_test_split_the_result_is_measured_on_the_whole_holdout(auto, quiz):
    quiz.rewrite = teaching(*TOPICS)
    run = search(auto(evolution={"tasks": problems("validation", 80), "test": None}))
    projected = run.proposal.projection["score"]

    assert (projected["n"], projected["optimistic"]) == (40, False)


def test_a_result_that_loses_on_the_holdout_is_not_proposed(auto, quiz):
    scenario = auto({"max_reflection_calls": 1}, evolution={"test": None})
    plan, quiz.rewrite = plan_search(scenario), teaching(*TOPICS)
    held = {each.input for each in scenario.problems.filter(pk__in=plan.strategy.held_back(plan))}
    quiz.answer = lambda prompt, question: answer(
        (question if prompt == SEED_PROMPT else "") if question in held else prompt, question
    )
    run = search(scenario)

    assert (run.proposal, outcomes(run)) == (None, ["kept"])
    assert "better on 0 and worse on 12 of 12" in run.warnings[-1]


def test_problems_that_the_search_saw_are_not_called_a_holdout(auto):
    data = {"train": problems("train", 36), "tasks": problems("train", 36), "test": None}
    assert search(auto({"max_reflection_calls": 1}, evolution=data)).proposal.projection["score"]["optimistic"]


def test_a_parameter_is_a_candidate_in_the_same_race(auto, quiz):
    ask, quiz.rewrite = quiz.ask, lambda request: diagnosis()
    quiz.ask = lambda messages, **options: (
        Reply(messages[-1]["content"].split()[-1]) if options.get("temperature") == 0.5 else ask(messages)
    )
    run = search(auto(parameters={"temperature": {"value": 0, "min": 0, "max": 1, "step": 0.5}}))

    assert run.proposal.variant.parameters == {"temperature": 0.5}


def test_the_budget_that_a_warning_asks_for_is_enough(auto):
    data = {"test": None}
    [warning] = plan_search(auto({"max_metric_calls": 12}, data)).warnings
    scenario = auto({"max_metric_calls": int(re.findall(r"at least (\d+)", warning)[0])}, data)
    assert plan_search(scenario).warnings == []
    assert search(scenario).proposal


def test_a_file_that_names_lean_is_told_what_to_write(apply):
    with pytest.raises(Invalid, match="Write `strategy: auto`"):
        apply(gepa={"strategy": "lean"})


@pytest.mark.parametrize(
    ("stored", "keys", "strategy"),
    [(None, {}, "auto"), ("classic", {}, "classic"), (None, {"recipe": "gepa"}, "classic")],
)
def test_a_file_that_names_no_strategy_gives_auto_only_to_a_new_scenario_of_ours(
    apply, tmp_path, stored, keys, strategy
):
    if stored:
        apply(gepa={"strategy": stored})
    path = write_scenario(tmp_path, **keys)
    path.write_text(path.read_text().replace('"strategy": "classic",', ""))
    applied = apply_file(actor=SYSTEM, path=path)
    assert (applied.scenario.settings.evolution.gepa.strategy, applied.changed) == (strategy, not stored)
