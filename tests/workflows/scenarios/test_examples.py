from pathlib import Path

import pytest

from evolution.core.inputs import fields_of, under_names
from evolution.models import SYSTEM
from evolution.workflows.scenarios.apply import apply_file
from tests.support.diagnoses import add, diagnosis, mode
from tests.support.scenarios import UNUSED_URL, search

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def example(db, quiz, monkeypatch):
    for name, value in {"MODEL_URL": UNUSED_URL, "MODEL": "any", "MODEL_KEY": "none"}.items():
        monkeypatch.setenv(name, value)
    return lambda name: apply_file(actor=SYSTEM, path=EXAMPLES / name / "scenario.yaml").scenario


def answer_once_taught(quiz, scenario, shape):
    answers = dict(scenario.problems.values_list("input", "expected"))
    quiz.answer = lambda prompt, asked: (
        shape.format(answers[asked.removeprefix("Ticket: ")]) if "Taught" in prompt else "1000"
    )
    quiz.rewrite = lambda request: diagnosis(mode("Untaught", [], add("Taught.")))


def test_the_ticket_classifier_runs(example, quiz):
    answer_once_taught(quiz, scenario := example("tickets"), "{}")
    assert search(scenario).best_score == 1
    assert quiz.questions[0][1].startswith("Ticket: ")


def test_the_maths_example_explains_a_miss_and_runs_five_sealed_passes(example, quiz):
    answer_once_taught(quiz, scenario := example("maths"), "\\boxed{{{}}}")
    run = search(scenario)
    assert (run.best_score, run.test_calls) == (1, 2 * 5 * len(run.splits["test"]))
    assert "No final answer is marked" in quiz.reflections[0]


def test_the_extraction_runs_with_no_python(example, quiz):
    scenario = example("extraction")
    answers = {under_names(fields_of(each.input)): each.expected for each in scenario.problems.all()}
    quiz.answer = lambda prompt, asked: answers[asked] if "Taught" in prompt else "{}"
    quiz.rewrite = lambda request: diagnosis(mode("Untaught", [], add("Taught.")))
    run = search(scenario)
    assert (run.start_score < 0.2, run.best_score, list((EXAMPLES / "extraction").glob("*.py"))) == (True, 1, [])
