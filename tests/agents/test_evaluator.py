import pytest

from evolution.agents.chat import Outage, Reply, RequestFailed
from evolution.agents.evaluator import Evaluator, Unanswered, describe_setup, load_hooks
from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.settings.scenario import Settings
from tests.agents.fakes import Scripted

MODELS = {role: {"url": "http://model.invalid/v1", "model": role} for role in ("task", "judge")}
CONTENT = Content({"rules": "Be brief.", "style": "No jokes."})
FRANCE = Example("Capital of France?", "Paris", {"level": 2})


def settings_for(folder="", **evolution):
    return Settings(evolution={"models": MODELS, **evolution}, folder=str(folder))


def evaluate(settings, reply, *, judge=None, content=CONTENT):
    models = {"task": reply if isinstance(reply, Scripted) else Scripted(reply), "judge": judge}
    return Evaluator(settings, lambda endpoint: models[endpoint.model]).evaluate(content, FRANCE)


def with_scorer(folder, body):
    folder.mkdir(exist_ok=True)
    (folder / "hooks.py").write_text(f"import numpy, sys\ndef score(task, output):\n    {body}\n")
    return settings_for(folder, evaluate="hooks:score")


def test_the_components_are_the_system_message_and_the_input_is_the_users():
    result = evaluate(settings_for(), Reply("Paris", tokens=9, latency_ms=5))
    assert result.transcript == [
        {"role": "system", "content": "Be brief.\n\nNo jokes."},
        {"role": "user", "content": "Capital of France?"},
        {"role": "assistant", "content": "Paris"},
    ]
    assert (result.score, result.output, result.tokens, result.latency_ms) == (1, "Paris", 9, 5)


def test_only_the_parameters_that_a_model_knows_are_passed_on():
    model = Scripted("Paris")
    evaluate(settings_for(), model, content=Content({}, {"temperature": 0.2, "max_steps": 5}))
    assert model.asked[0][1] == {"temperature": 0.2}


def test_reasoning_is_not_scored():
    assert evaluate(settings_for(evaluate="contains"), "<think>Paris?</think>Rome").score == 0


@pytest.mark.parametrize("scorer", ["exact", "set"])
@pytest.mark.parametrize("text", ["", "<think>Well"])
def test_a_reply_that_was_cut_off_before_any_answer_is_an_error_and_not_a_zero(scorer, text):
    result = evaluate(settings_for(evaluate=scorer), Reply(text, cut_off=True))
    assert (result.score, "max_tokens" in result.error) == (None, True)


def test_feedback_says_that_a_reply_was_empty_or_cut_off():
    empty, cut = (evaluate(settings_for(), reply) for reply in ("", Reply("Par", cut_off=True)))
    assert (empty.score, "empty" in empty.feedback, cut.score, "cut off" in cut.feedback) == (0, True, 0, True)


def test_a_request_that_the_model_cannot_take_is_an_error_and_not_a_zero():
    result = evaluate(settings_for(), RequestFailed("Too long."))
    assert (result.score, result.error) == (None, "Too long.")


@pytest.mark.parametrize(
    ("reply", "verdict", "words"),
    [
        (Reply("Par", refusal="Withheld."), "", "The task model refused: “Withheld.”"),
        ("Paris", Reply("", refusal="No."), "The judge refused: “No.”"),
        ("Paris", "I cannot grade this.", "The judge refused: “I cannot grade this.”"),
    ],
)
def test_a_refusal_is_quoted_and_has_no_score(reply, verdict, words):
    with pytest.raises(Unanswered) as raised:
        evaluate(settings_for(evaluate="judge"), reply, judge=Scripted(verdict))
    assert (raised.value.result.score, raised.value.result.error) == (None, words)


def test_an_outage_of_the_model_or_the_judge_is_not_a_result():
    with pytest.raises(Outage):
        evaluate(settings_for(), Outage("Down."))
    with pytest.raises(Outage):
        evaluate(settings_for(evaluate="judge"), "Paris", judge=Scripted(Outage("Down.")))


@pytest.mark.parametrize(
    "said",
    [
        '{"score": 0.5, "feedback": "Terse."}',
        'By rule [2]:\n{"score": "0.5", "feedback": "Terse."} Done.',
        '<think>{"score": 1}</think>```json\n{"score": 0.5, "feedback": "Terse."}\n```',
    ],
)
def test_the_judge_applies_the_rubric_and_its_tokens_count(said):
    judge = Scripted(Reply(said, tokens=30))
    result = evaluate(
        settings_for(evaluate={"name": "judge", "rubric": "Be {kind}."}), Reply("Oui", tokens=9), judge=judge
    )
    assert (result.score, result.feedback, result.tokens) == (0.5, "Terse.", 39)
    system, user = (message["content"] for message in judge.asked[0][0])
    assert "Be {kind}." in system
    assert all(part in user for part in ("Capital of France?", "Paris", "Oui"))


@pytest.mark.parametrize("said", ["", "Looks fine", '{"score": 7}', '{"score": NaN}', '{"feedback": "Fine"}', "[1]"])
def test_a_verdict_that_cannot_be_read_is_an_error_and_not_a_zero(said):
    result = evaluate(settings_for(evaluate="judge"), "Paris", judge=Scripted(said))
    assert (result.score, result.output) == (None, "Paris")
    assert "verdict cannot be read" in result.error


@pytest.mark.parametrize(
    ("body", "score", "feedback"),
    [
        ("return output == task.expected", 1, "It scored 1."),
        ("return numpy.bool_(False)", 0, "It scored 0."),
        ("return task.extra['level'] / 4, task.upper()", 0.5, "CAPITAL OF FRANCE?"),
        ("return {'score': -2, 'feedback': 'Slow.'}", -2, "Slow."),
    ],
)
def test_a_hook_returns_a_score_with_or_without_feedback(tmp_path, body, score, feedback):
    result = evaluate(with_scorer(tmp_path, body), "Paris")
    assert (result.score, result.feedback) == (score, feedback)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1 / 0", "ZeroDivisionError"),
        ("sys.exit(3)", "SystemExit"),
        ("return float('nan')", "returned nan"),
        ("return float('inf'), 'Great'", "returned (inf"),
        ("return '1'", "returned '1'"),
        ("pass", "returned None"),
    ],
)
def test_a_hook_that_gives_no_score_is_an_error_and_not_a_zero(tmp_path, body, cause):
    result = evaluate(with_scorer(tmp_path, body), "Paris")
    assert result.score is None
    assert cause in result.error


def test_a_feedback_hook_replaces_the_scorers_sentence(tmp_path):
    (tmp_path / "hooks.py").write_text("def explain(task, output, score): return f'{output} got {score}'")
    assert evaluate(settings_for(tmp_path, feedback="hooks:explain"), "Rome").feedback == "Rome got 0"


def test_two_scenarios_keep_their_own_hooks_of_the_same_name(tmp_path):
    first, second = with_scorer(tmp_path / "a", "return 0.1"), with_scorer(tmp_path / "b", "return 0.2")
    assert [evaluate(settings, "Paris").score for settings in (first, second, first)] == [0.1, 0.2, 0.1]


def test_an_edited_hook_in_a_package_is_read_again_and_makes_another_setup(tmp_path):
    (tmp_path / "marking").mkdir()
    (tmp_path / "marking/weights.py").write_text("HALF = 0.5")
    settings, seen = settings_for(tmp_path, evaluate="marking.rules:score"), []
    for value in ("HALF", "HALF / 2"):
        (tmp_path / "marking/rules.py").write_text(f"from .weights import HALF\nscore = lambda task, output: {value}")
        seen.append((evaluate(settings, "Paris").score, describe_setup(settings)))
    assert [score for score, _ in seen] == [0.5, 0.25]
    assert seen[0][1] != seen[1][1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def other(): pass", "has no attribute 'score'"),
        ("def score(:", "SyntaxError"),
        ("raise SystemExit", "SystemExit"),
        ("def score(output): pass", r"must take \(task, output\)"),
    ],
)
def test_a_hook_that_cannot_be_used_says_why(tmp_path, source, cause):
    (tmp_path / "hooks.py").write_text(source)
    with pytest.raises(Invalid, match=cause):
        load_hooks(settings_for(tmp_path, evaluate="hooks:score"))


def test_the_setup_changes_with_what_decides_a_score_and_with_nothing_else():
    def setup(task=None, **evolution):
        return describe_setup(settings_for(models={"task": MODELS["task"] | (task or {})}, **evolution))

    assert setup({"timeout": 5, "api_key_env": "KEY"}, gepa={"seed": 3}) == setup()
    assert setup({"temperature": 1}) != setup()
    assert setup(evaluate={"name": "number", "tolerance": 1}) != setup(evaluate="number")
