"""The worked examples that an auto search adds, and the doubted answers that it keeps out of them."""

import json

import pytest

from evolution.agents.chat import Reply
from evolution.core.errors import Invalid
from evolution.core.problems import Split
from evolution.core.structured import worked_examples
from evolution.models import SYSTEM, Doubt, Trace
from evolution.queries.search.examples import worked_answers
from evolution.queries.search.progress import goal_for
from evolution.workflows.scenarios.curation import problems_from_traces
from evolution.workflows.search.runs import start_search
from tests.support.diagnoses import add, cases_on, diagnosis, mode, teaching
from tests.support.quiz import SEED_PROMPT, problems
from tests.support.scenarios import outcomes, search
from tests.support.traffic import serve

WITH_EXAMPLES = {"components": {"rules": SEED_PROMPT, "shots": ""}, "kinds": {"shots": "examples"}}


@pytest.fixture
def learner(quiz):
    """A model that answers only once it has seen an example."""
    ask = quiz.ask

    def answer_by_example(messages, **options):
        if len(messages) == 1:
            return ask(messages)
        return Reply(messages[-1]["content"].split()[-1] if len(messages) > 2 else "no")

    quiz.ask, quiz.rewrite = answer_by_example, lambda request: diagnosis()


def test_reflection_goes_before_examples_which_come_from_training_alone(auto, learner):
    shared = problems("validation", 6)
    data = {"train": problems("train", 12) + shared[:3], "tasks": shared + problems("other", 24)}
    run = search(auto(evolution=data, **WITH_EXAMPLES))
    examples = worked_examples(run.proposal.variant.components["shots"])

    assert outcomes(run)[:2] == ["unchanged", "kept"]
    assert {each["input"].split()[0] for each in examples} == {"train"}


def test_examples_do_not_wait_for_every_part_of_a_diagnosis_that_lost(auto, quiz, learner):
    quiz.rewrite = lambda request: diagnosis(*(mode(f"Idle {n}", [], add(f"Try {n} times.")) for n in range(8)))
    run = search(auto(**WITH_EXAMPLES))

    assert [step.state.get("move") for step in run.steps.all()[:2]] == [None, "examples"]
    assert run.proposal.variant.components["shots"]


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
