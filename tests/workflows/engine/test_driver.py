"""How a run meets a model that refuses, fails or hangs. The quiz is behind a local port, so its errors are real."""

import json
from contextlib import closing

import pytest

from evolution.agents import connections
from evolution.agents.connections import connect
from evolution.models import SYSTEM, Evaluation
from evolution.schemas.runs import run_document
from evolution.workflows.engine.driver import drive
from evolution.workflows.search.outcomes import outcome_of
from evolution.workflows.search.runs import pause_run, resume_run, start_search
from tests.agents.fakes import Answer, Server, completion, failure
from tests.support.markup import links_on
from tests.support.quiz import problems
from tests.support.scenarios import finish, search

REFUSAL = completion(None, refusal="Not today.", usage={"total_tokens": 10})
BAD_ROW = "validation question 2 on cats"


class Provider:
    """Answers as the quiz does, except where `fault(role, messages)` gives an answer."""

    def __init__(self, quiz):
        self.quiz, self.fault = quiz, lambda role, messages: None

    def __call__(self, request):
        role, messages = request.body["model"], [each["content"] for each in request.body["messages"]]
        if answer := self.fault(role, messages):
            return answer
        if role == "judge":
            return completion(json.dumps({"score": "no idea" not in messages[-1]}))
        return completion(self.quiz.ask(request.body["messages"]).text, usage={"total_tokens": 10})


@pytest.fixture
def provider(quiz, apply, monkeypatch):
    provider = Provider(quiz)
    monkeypatch.setattr(connections, "connect", connect)
    with closing(Server(provider)) as server:

        def scenario(*, task=None, gepa=None, **evolution):
            models = {
                role: {"url": f"{server.url}/v1", "model": role, "retries": 0}
                for role in ("task", "reflection", "judge")
            }
            models["task"] |= task or {}
            limits = {"max_reflection_calls": 1} | (gepa or {})
            return apply(evolution={"models": models, **evolution}, gepa=limits).scenario

        provider.scenario, provider.requests = scenario, server.requests
        yield provider


@pytest.mark.parametrize(
    ("role", "answer", "words", "gepa"),
    [
        ("task", REFUSAL, "Not today.", {}),
        ("task", REFUSAL, "Not today.", {"strategy": "auto"}),
        ("task", failure(400, "Computer says no"), "Computer says no", {"concurrency": 1}),
        ("task", failure(500, "Oops"), "Oops", {}),
        ("judge", REFUSAL, "The judge refused: “Not today.”", {}),
    ],
)
def test_a_fault_in_every_call_pauses_the_run_and_leaves_nothing_behind(provider, role, answer, words, gepa):
    provider.fault = lambda asked, messages: asked == role and answer
    run = search(provider.scenario(gepa=gepa, evaluate="judge" if role == "judge" else "exact"))
    assert (run.status, run.metric_calls, Evaluation.objects.count()) == ("paused", 0, 0)
    assert words in run.cause
    assert outcome_of(run).advice == []

    provider.fault = lambda role, messages: None
    assert finish(resume_run(actor=SYSTEM, run=run)).status == "succeeded"
    assert not Evaluation.objects.exclude(error="").exists()


def test_a_model_that_refuses_nearly_everything_is_an_outage(provider):
    provider.fault = lambda role, messages: messages[-1] != BAD_ROW and REFUSAL
    run = search(provider.scenario(tasks=problems("validation", 30)))
    assert run.status == "paused"
    assert not Evaluation.objects.exclude(problem__input=BAD_ROW).exists()
    assert run.tokens == 10 * len(provider.requests)


def test_refusals_that_begin_at_the_end_of_a_pass_are_an_outage(provider, quiz):
    provider.fault = lambda role, messages: len(quiz.questions) >= 5 and REFUSAL
    run = search(provider.scenario(gepa={"concurrency": 1}))
    assert (run.status, Evaluation.objects.count(), Evaluation.objects.filter(error="").count()) == ("paused", 5, 5)


@pytest.mark.parametrize(
    ("role", "answer", "words", "concurrency"),
    [
        ("task", REFUSAL, "Not today.", 4),
        ("task", failure(400, "Computer says no"), "Computer says no", 1),
        ("task", failure(500, "Oops"), "Oops", 4),
        ("judge", failure(422, "Computer says no"), "Computer says no", 4),
    ],
)
def test_a_problem_that_fails_while_others_succeed_is_named_and_the_run_goes_on(
    provider, pages, viewer, role, answer, words, concurrency
):
    provider.fault = lambda asked, messages: asked == role and BAD_ROW in messages[-1] and answer
    run = search(provider.scenario(gepa={"concurrency": concurrency}, evaluate="judge" if role == "judge" else "exact"))
    assert run.status == "succeeded"
    assert {(each.problem.input, each.score) for each in Evaluation.objects.exclude(error="")} == {(BAD_ROW, None)}
    [named] = run_document(run).failures
    assert (named.problem, words in named.error) == (run.scenario.problems.get(input=BAD_ROW).pk, True)
    page = pages(viewer).get(run.get_absolute_url()).text
    assert BAD_ROW in page
    assert words in page


def test_a_run_that_retries_only_bad_rows_does_not_take_them_for_an_outage(provider):
    provider.fault = lambda role, messages: messages[-1] == BAD_ROW and REFUSAL
    scenario = provider.scenario()
    assert [search(scenario).status for _ in range(2)] == ["succeeded", "succeeded"]


def test_a_refusal_that_does_not_recur_is_no_error(provider):
    refusals = [REFUSAL]
    provider.fault = lambda role, messages: messages[-1] == BAD_ROW and refusals and refusals.pop()
    run = search(provider.scenario())
    assert (run.status, run.retries, outcome_of(run).failed) == ("succeeded", 1, [])


def test_a_child_that_is_always_refused_has_errors_and_is_no_outage(provider):
    provider.fault = lambda role, messages: role == "task" and "Know about" in messages[0] and REFUSAL
    run = search(provider.scenario())
    assert (run.status, run.proposal) == ("succeeded", None)
    assert {each.variant for each in Evaluation.objects.exclude(error="")} == {run.steps.get().child}
    assert "3 of 3 child evaluations ended in an error" in outcome_of(run).advice[0]


def test_a_failed_test_problem_is_named_without_its_words(provider, pages, viewer):
    provider.fault = lambda role, messages: "test question 1" in messages[-1] and failure(400, f"Bad: {messages[-1]}")
    run = search(provider.scenario())
    page = pages(viewer).get(run.get_absolute_url())
    assert run.evaluations.exclude(error="").first().get_absolute_url() in links_on(page)
    assert "test question" not in page.text + run_document(run).model_dump_json()


@pytest.mark.parametrize(
    ("answer", "words", "sent"),
    [
        (REFUSAL, "Not today.", 3),
        (failure(400, "Computer says no"), "Computer says no", 2),
        (failure(400, "Too big", code="context_length_exceeded"), "a model with a larger context", 10),
    ],
)
def test_a_reflection_model_that_answers_nothing_soon_pauses_the_run(provider, answer, words, sent):
    provider.fault = lambda role, messages: role == "reflection" and answer
    run = search(provider.scenario(gepa={"max_reflection_calls": 52}))
    assert (run.status, words in run.cause) == ("paused", True)
    assert sum(request.body["model"] == "reflection" for request in provider.requests) <= sent


def test_a_run_whose_few_reflections_were_refused_quotes_the_refusal(provider):
    provider.fault = lambda role, messages: role == "reflection" and REFUSAL
    assert "Not today." in outcome_of(search(provider.scenario())).advice[0]


@pytest.mark.parametrize("words", ["This model's maximum context length is 1000 tokens", "Computer says no"])
def test_a_reflection_that_overflows_is_made_smaller_and_sent_again(provider, quiz, words):
    provider.fault = lambda role, messages: role == "reflection" and len(messages[0]) > 4000 and failure(400, words)
    quiz.answer = lambda prompt, question: "no idea " * 1000
    run = search(provider.scenario())
    step = run.steps.get()
    assert step.child is not None
    assert step.request == quiz.reflections[-1]
    assert "## Case 3" in step.request
    assert "cases shortened" in run.warnings[-1]


def test_a_run_in_which_the_model_said_nothing_does_not_blame_reflection(provider):
    provider.fault = lambda role, messages: role == "task" and completion(None, finish_reason="length")
    run = search(scenario := provider.scenario())
    assert (run.status, "Raise max_tokens" in run.cause, run.steps.count()) == ("failed", True, 0)
    provider.fault = lambda role, messages: None
    assert search(scenario).evaluations.filter(variant=run.start, score__isnull=False).exists()


def test_a_hung_model_shows_while_it_hangs(provider, pages, api, viewer):
    provider.fault = lambda role, messages: Answer(manner="silent")
    run = start_search(actor=SYSTEM, scenario=provider.scenario(task={"timeout": 0.05, "retries": 20}))
    seen = []

    def look():
        if not run.retries:
            return True
        seen.extend([api(viewer, f"runs/{run.pk}").json(), pages(viewer).get(run.get_absolute_url()).text])
        pause_run(actor=SYSTEM, run=run)
        return False

    drive(run, keep_going=look)
    document, page = seen
    assert (document["status"], document["retries"] > 0, document["timeouts"] > 0) == ("running", True, True)
    assert "did not answer within 0.05 seconds. Retry" in document["summary"]
    assert document["summary"] in page
    assert "Time-outs" in page


def test_the_command_reports_retries_dropped_options_and_failed_problems(provider, command, capsys):
    # A delay is shown only while it lasts, so it lasts for several looks.
    faults = [*[Answer(manner="silent")] * 4, failure(400, "Unsupported parameter: 'temperature'")]
    provider.fault = lambda role, messages: (faults and faults.pop()) or (messages[-1] == BAD_ROW and REFUSAL)
    provider.scenario(task={"timeout": 0.5, "retries": 4}, gepa={"concurrency": 1})
    document, said = json.loads(command("optimize", "quiz", "--json")), capsys.readouterr().err
    assert "The model task refused the option temperature, so that was dropped" in str(document["warnings"])
    assert document["warnings"][-1] in said
    assert "did not answer within 0.5 seconds" in said
    assert f"(“{BAD_ROW}”) could not be scored" in said
