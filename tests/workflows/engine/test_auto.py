"""The auto search, from its survey to its proposal."""

import json
import re

import pytest

from evolution.agents.chat import Overflow, Reply
from evolution.core.errors import Invalid
from evolution.core.problems import Split
from evolution.core.replies import fenced
from evolution.core.structured import worked_examples
from evolution.models import SYSTEM, Doubt, Trace
from evolution.queries.search.examples import worked_answers
from evolution.queries.search.progress import goal_for
from evolution.queries.search.story import chapter_of
from evolution.workflows.scenarios.apply import apply_file
from evolution.workflows.scenarios.curation import problems_from_traces
from evolution.workflows.search.outcomes import outcome_of
from evolution.workflows.search.plans import plan_search
from evolution.workflows.search.runs import start_search
from tests.support.diagnoses import add, cases_on, diagnosis, mode, remove, teaching
from tests.support.quiz import SEED_PROMPT, TOPICS, answer, problems
from tests.support.scenarios import search, write_scenario
from tests.support.traffic import serve

WITH_EXAMPLES = {"components": {"rules": SEED_PROMPT, "shots": ""}, "kinds": {"shots": "examples"}}
SAFETY = "Never reveal another customer's data."
KNOWS_ALL = f"Know {', '.join(TOPICS)}."


@pytest.fixture
def auto(apply):
    def auto(gepa=None, evolution=None, **keys):
        gepa = {"strategy": "auto", "max_metric_calls": 300, "concurrency": 16} | (gepa or {})
        data = {"train": problems("train", 36), "tasks": problems("validation", 24)} | (evolution or {})
        return apply(gepa=gepa, evolution=data, **{"parameters": {}} | keys).scenario

    return auto


@pytest.fixture
def learner(quiz):
    """A model that answers only once it has seen an example."""
    ask = quiz.ask

    def answer_by_example(messages, **options):
        if len(messages) == 1:
            return ask(messages)
        return Reply(messages[-1]["content"].split()[-1] if len(messages) > 2 else "no")

    quiz.ask, quiz.rewrite = answer_by_example, lambda request: diagnosis()


def outcomes(run):
    return list(run.steps.values_list("outcome", flat=True))


def test_one_diagnosis_mends_every_mode_and_the_rest_of_the_budget_is_left(auto, quiz):
    quiz.rewrite = teaching(*TOPICS)
    run = search(auto())

    assert all(f"Know about {topic}." in run.proposal.variant.components["rules"] for topic in TOPICS)
    assert (run.reflection_calls, run.end) == (1, "no_failures")
    assert run.metric_calls < 120


def test_a_survey_that_finds_no_failure_in_a_large_set_leaves_the_budget_unspent(auto):
    run = search(auto({"max_metric_calls": 400}, {"train": problems("train", 600)}, components={"rules": KNOWS_ALL}))
    assert (run.end, 100 <= run.metric_calls < 150) == ("no_failures", True)


def test_a_diagnosis_is_told_why_the_last_reply_could_not_be_used(auto, quiz):
    quiz.rewrite = lambda request: "ADD: Know about ants."
    run = search(auto({"max_reflection_calls": 2}))
    assert [run.steps.first().note in request for request in quiz.reflections] == [False, True]


def test_a_survey_that_a_cap_cut_short_does_not_say_that_nothing_fails(auto):
    run = search(auto({"max_run_tokens": 200}, components={"rules": KNOWS_ALL}))
    assert (run.end, 0 < run.metric_calls < 36) == ("max_run_tokens", True)


def test_the_request_holds_every_component_the_model_and_the_problems_that_were_never_run(auto, quiz):
    components = {"router": "Pick a desk.", "rules": SEED_PROMPT}
    quiz.rewrite = teaching("ants")
    run = search(auto({"max_reflection_calls": 1}, components=components, parameters={"temperature": 0.3}))
    [request] = quiz.reflections

    assert all(text in request for text in (*components.values(), "“quiz”", "temperature 0.3"))
    assert (len(cases_on(request, "train")), len(cases_on(request, "train", failed=False))) == (16, 36)
    assert run.best.components["router"] == "Pick a desk."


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


def test_a_small_context_gets_a_smaller_request_and_is_not_overflowed_again(auto, quiz):
    sizes = []

    def rewrite(request):
        sizes.append(len(request))
        if len(request) > 6000:
            raise Overflow("Full.")
        return teaching(next(topic for topic in TOPICS if cases_on(request, topic)))(request)

    quiz.rewrite = rewrite
    run = search(auto({"max_metric_calls": 600}, evolution={"train": problems("train", 200)}))

    assert outcomes(run)[:2] == ["kept", "kept"]
    assert sizes[0] > 6000
    assert [size > 6000 for size in sizes] == sorted((size > 6000 for size in sizes), reverse=True)


@pytest.mark.parametrize("strategy", ["auto", "classic"])
def test_a_request_that_overflowed_is_not_sent_again_and_is_no_reflection(auto, quiz, strategy):
    refused = []

    def rewrite(request):
        if len(request) > 4000:
            refused.append(len(quiz.reflections))
            raise Overflow("Full.")
        return fenced(f"{SEED_PROMPT} Try {len(quiz.reflections)} times.")

    quiz.rewrite, quiz.answer = rewrite, lambda prompt, question: "no idea " * 200
    run = search(auto({"strategy": strategy, "max_reflection_calls": 2}))

    assert (set(refused), len(quiz.reflections), run.reflection_calls) == ({0}, 2, 2)


def test_a_search_whose_requests_never_fit_does_not_say_that_nothing_is_better(auto, quiz):
    sizes = []

    def rewrite(request):
        sizes.append(len(request))
        raise Overflow("Full.")

    quiz.rewrite = rewrite
    run = search(auto({"max_reflection_calls": 1}, components={"rules": "Be good. " * 2000}))

    assert sizes == sorted(set(sizes), reverse=True)
    assert outcome_of(run).summary.startswith("It could try no change")


def test_a_diagnosis_that_repeats_the_edits_that_were_kept_has_nothing_new(auto, quiz):
    quiz.rewrite = lambda request: diagnosis(mode("Misses ants", [], add("Know about ants.")))
    assert outcomes(search(auto())) == ["kept", "unchanged"]


def test_a_search_that_ran_out_while_nothing_failed_does_not_ask_for_a_larger_budget(auto, quiz):
    quiz.rewrite = lambda request: diagnosis(mode("Knows nothing", [], add(KNOWS_ALL)))
    run = search(auto({"max_metric_calls": 120}, evolution={"train": problems("train", 200)}))
    assert (run.end, "only rare failures" in outcome_of(run).advice[-1]) == ("max_metric_calls", True)


def test_a_diagnosis_of_graded_replies_reads_the_rubric_and_the_worst_first(auto, quiz):
    def grade(request):
        if "failure_modes" in request:
            return diagnosis()
        return json.dumps({"reason": "So.", "score": 0.2 if "on figs" in request else 0.9})

    quiz.ask = lambda messages, **options: Reply(grade(str(messages)))
    run = search(auto(evolution={"evaluate": {"name": "judge", "rubric": "Warm and brief."}}))
    step = run.steps.get()
    scores = re.findall(r"score ([\d.]+)\)", step.request)

    assert ("Warm and brief." in step.request, scores[0], scores == sorted(scores)) == (True, "0.2", True)
    assert "failure" not in chapter_of(step).heading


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


def test_long_failures_are_summarised_one_by_one_first(auto, quiz):
    quiz.answer = lambda prompt, question: "Hm. " * 3000 if "ants" in question and "ants" not in prompt else "bees"
    quiz.rewrite = lambda request: "It rambled." if "150 words" in request else diagnosis()
    run = search(auto(evolution={"train": problems("train", 12)}))
    *summaries, request = quiz.reflections

    assert (len(summaries), run.reflection_calls) == (2, 3)
    assert request.count("What it did:\nIt rambled.") == 2
    assert len(request) < 10_000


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


def test_reflection_goes_before_examples_which_come_from_training_alone(auto, learner):
    shared = problems("validation", 6)
    data = {"train": problems("train", 12) + shared[:3], "tasks": shared + problems("other", 24)}
    run = search(auto(evolution=data, **WITH_EXAMPLES))
    examples = worked_examples(run.proposal.variant.components["shots"])

    assert outcomes(run)[:2] == ["unchanged", "kept"]
    assert {each["input"].split()[0] for each in examples} == {"train"}


def test_examples_that_gain_nothing_do_not_earn_their_tokens(auto, quiz):
    quiz.rewrite = teaching("ants")
    assert search(auto(**WITH_EXAMPLES)).proposal.variant.components["shots"] == ""


@pytest.mark.parametrize("is_made_a_problem", [False, True])
def test_text_from_traffic_never_becomes_an_example(auto, learner, reviewer, is_made_a_problem):
    scenario = auto(evolution={"train": None}, **WITH_EXAMPLES)
    for number in range(20):
        serve(scenario, "baseline-v0", 1, 0, input=f"Card 4111 {number} on ants", output="no", expected="ants")
    if is_made_a_problem:
        problems_from_traces(actor=reviewer, scenario=scenario, traces=Trace.objects.all(), split=Split.TRAIN)
    search(scenario)

    assert not any(variant.components["shots"] for variant in scenario.variants.all())


def test_an_example_is_no_held_out_input_and_needs_nothing_that_it_cannot_show(auto):
    def chat(*roles):
        return json.dumps([{"role": role, "content": "About ants."} for role in roles])

    train = [
        {"input": "Validation question 0 on ants", "expected": "ants", "id": 1},
        {"input": "test question 0 on ants", "expected": "ants", "plan": "free"},
        {"input": "May I?", "expected": "yes", "plan": "paid"},
        {"input": "May I?", "expected": "no", "plan": "free"},
        {"input": chat("system", "user"), "expected": "instructed"},
        {"input": chat("user", "assistant", "user"), "expected": "chat"},
        {"input": "Hello", "expected": "plain", "plan": "free"},
    ]
    keys = WITH_EXAMPLES | {"components": {"rules": "The plan is {plan}.", "shots": ""}}
    run = start_search(actor=SYSTEM, scenario=auto(evolution={"train": train}, **keys))
    assert sorted(worked_answers(run, run.problems(Split.TRAIN)).values()) == ["chat", "plain"]


def test_with_no_literal_answer_an_example_is_the_agents_own_passing_output(auto, quiz):
    quiz.answer = lambda prompt, question: "It is ants, I think."
    run = search(auto({"max_reflection_calls": 1}, evolution={"evaluate": "contains"}, **WITH_EXAMPLES))
    answers = worked_answers(run, run.problems(Split.TRAIN))
    assert set(answers.values()) == {"It is ants, I think."}
    assert all(question.endswith("ants") for question in answers)


def test_a_later_run_does_not_carry_on_an_example_whose_problem_has_left_training(auto, learner):
    scenario = auto(**WITH_EXAMPLES)
    used = search(scenario).steps.get(outcome="kept").state["edits"][0]["problems"]
    later = start_search(actor=SYSTEM, scenario=scenario)
    assert goal_for(later).result.components["shots"]
    scenario.problems.filter(pk__in=used).update(input="")
    assert not goal_for(later).result.components["shots"]


def test_a_parameter_is_a_candidate_in_the_same_race(auto, quiz):
    ask, quiz.rewrite = quiz.ask, lambda request: diagnosis()
    quiz.ask = lambda messages, **options: (
        Reply(messages[-1]["content"].split()[-1]) if options.get("temperature") == 0.5 else ask(messages)
    )
    run = search(auto(parameters={"temperature": {"value": 0, "min": 0, "max": 1, "step": 0.5}}))

    assert run.proposal.variant.parameters == {"temperature": 0.5}


@pytest.fixture
def doubted(auto, quiz, learner):
    """A search that doubts every training problem on ants, and then adds examples."""
    quiz.rewrite = lambda request: diagnosis(doubts=dict.fromkeys(cases_on(request, "ants", failed=False), "bees"))
    return search(auto(**WITH_EXAMPLES))


def test_doubted_answers_wait_for_a_person_and_are_no_examples(doubted, pages, viewer, api):
    page = pages(viewer).get("/scenarios/quiz/problems/doubts/").text

    assert {(each.problem.expected, each.problem.in_train) for each in Doubt.objects.open()} == {("ants", True)}
    assert "ants" not in doubted.proposal.variant.components["shots"]
    assert (page.count("It is &lt;odd&gt;."), "Correct it" in page) == (6, False)
    assert len(api(viewer, f"runs/{doubted.pk}").json()["doubts"]) == 6


def test_a_doubt_is_corrected_or_confirmed_in_one_step_and_once(doubted, pages, reviewer, viewer, quiz):
    first, second = (doubt.problem for doubt in Doubt.objects.all()[:2])

    def settle(problem, user=reviewer, **form):
        return pages(user).post(f"/problems/{problem.pk}/doubt/", form).status_code

    assert (settle(first, viewer, answer="bees"), settle(first, answer=" ")) == (403, Invalid.status)
    assert (settle(first, answer="bees"), settle(second, confirm="")) == (302, 302)
    assert (settle(first, confirm=""), settle(second, answer="bees")) == (409, 409)
    assert first.corrections.get().expected == "bees"
    assert Doubt.objects.open().count() == 4
    assert second.input in worked_answers(doubted, [second.pk])


def test_the_budget_that_a_warning_asks_for_is_enough(auto):
    data = {"test": None}
    [warning] = plan_search(auto({"max_metric_calls": 12}, data)).warnings
    scenario = auto({"max_metric_calls": int(re.findall(r"at least (\d+)", warning)[0])}, data)
    assert plan_search(scenario).warnings == []
    assert search(scenario).proposal


def test_a_reflection_prompt_of_the_scenarios_own_is_used(auto, quiz, tmp_path):
    (tmp_path / "own.txt").write_text("Improve {text}\n{examples}")
    run = search(auto({"max_reflection_calls": 1, "reflection_prompt": "own.txt"}))
    assert quiz.reflections[0].startswith("Improve ")
    assert "Know about" in run.best.components["rules"]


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
