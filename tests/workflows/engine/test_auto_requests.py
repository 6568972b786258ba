"""What an auto search asks of the reflection model, and how that fits a small context."""

import json
import re

import pytest

from evolution.agents.chat import Overflow, Reply
from evolution.core.replies import fenced
from evolution.queries.search.story import chapter_of
from evolution.workflows.search.outcomes import outcome_of
from tests.support.diagnoses import cases_on, diagnosis, teaching
from tests.support.quiz import SEED_PROMPT, TOPICS, problems
from tests.support.scenarios import outcomes, search


def test_the_request_holds_every_component_the_model_and_the_problems_that_were_never_run(auto, quiz):
    components = {"router": "Pick a desk.", "rules": SEED_PROMPT}
    quiz.rewrite = teaching("ants")
    run = search(auto({"max_reflection_calls": 1}, components=components, parameters={"temperature": 0.3}))
    [request] = quiz.reflections

    assert all(text in request for text in (*components.values(), "“quiz”", "temperature 0.3"))
    assert (len(cases_on(request, "train")), len(cases_on(request, "train", failed=False))) == (16, 36)
    assert run.best.components["router"] == "Pick a desk."


def test_a_diagnosis_is_told_why_the_last_reply_could_not_be_used(auto, quiz):
    quiz.rewrite = lambda request: "ADD: Know about ants."
    run = search(auto({"max_reflection_calls": 2}))
    assert [run.steps.first().note in request for request in quiz.reflections] == [False, True]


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


def test_long_failures_are_summarised_one_by_one_first(auto, quiz):
    quiz.answer = lambda prompt, question: "Hm. " * 3000 if "ants" in question and "ants" not in prompt else "bees"
    quiz.rewrite = lambda request: "It rambled." if "150 words" in request else diagnosis()
    run = search(auto(evolution={"train": problems("train", 12)}))
    *summaries, request = quiz.reflections

    assert (len(summaries), run.reflection_calls) == (2, 3)
    assert request.count("What it did:\nIt rambled.") == 2
    assert len(request) < 10_000


def test_a_reflection_prompt_of_the_scenarios_own_is_used(auto, quiz, tmp_path):
    (tmp_path / "own.txt").write_text("Improve {text}\n{examples}")
    run = search(auto({"max_reflection_calls": 1, "reflection_prompt": "own.txt"}))
    assert quiz.reflections[0].startswith("Improve ")
    assert "Know about" in run.best.components["rules"]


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
    step = run.steps.first()
    assert chapter_of(step).heading.endswith(f"read {len(cases_on(step.request, 'train'))} of them")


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
