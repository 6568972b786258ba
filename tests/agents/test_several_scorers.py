import json

import pytest
from pydantic import ValidationError

from evolution.agents.chat import Reply
from evolution.agents.evaluator import Evaluator, describe_setup
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.settings.scenario import Settings
from tests.agents.fakes import Scripted

MODELS = {role: {"url": "http://model.invalid/v1", "model": role} for role in ("task", "judge")}
INVOICE = Example("Acme bills 5.", '{"vendor": "Acme", "total": 5}')
BOTH = ["json", {"name": "judge", "as": "tone", "weight": 0.5, "min": 0.8}]


def settings_for(scorers, folder=""):
    return Settings(evolution={"models": MODELS, "evaluate": scorers}, folder=str(folder))


def evaluate(scorers, reply, *, judge=None, example=INVOICE, folder=""):
    models = {"task": Scripted(reply), "judge": judge or Scripted(Reply('{"score": 0.2}', tokens=3))}
    evaluator = Evaluator(settings_for(scorers, folder), lambda endpoint: models[endpoint.model])
    return evaluator.evaluate(Content({"rules": "Extract."}), example)


def test_scorers_give_a_weighted_score_and_keep_their_own():
    result = evaluate(BOTH, Reply('{"vendor": "Acme", "total": 6}', tokens=10))
    assert (result.score, result.tokens) == (pytest.approx(0.4), 13)
    assert result.scores == {"json": 0.5, "tone": 0.2, "json.vendor": 1, "json.total": 0}
    assert result.feedback == "json (0.5): Wrong: total should be 5, not 6.\ntone (0.2): The judge gave it 0.2."


def test_an_empty_reply_fails_every_scorer_and_field():
    assert evaluate(BOTH, "").scores == {"json": 0, "tone": 0, "json.vendor": 0, "json.total": 0}


def test_one_scorers_error_leaves_no_score_at_all():
    result = evaluate(BOTH, INVOICE.expected, judge=Scripted("Hmm."))
    assert (result.score, result.scores, "cannot be read" in result.error) == (None, {}, True)


def test_an_empty_reply_lists_nothing_unless_it_was_cut_off():
    scores = [evaluate("set", Reply("", cut_off=cut), example=Example("Hi", "[]")).score for cut in (False, True)]
    assert scores == [1, None]


@pytest.mark.parametrize("sees", [[], ["transcript"]])
def test_the_judge_sees_the_transcript_on_request(sees):
    judge = Scripted('{"score": 1}')
    evaluate({"name": "judge", "sees": sees}, "Acme", judge=judge)
    assert ("[system] Extract." in judge.asked[0][0][1]["content"]) == bool(sees)


@pytest.mark.parametrize(
    ("returned", "score", "named"),
    [
        ({"score": 1, "scores": {"brief": 0.5}, "safe": 0, "note": "x"}, 1, {"brief": 0.5, "safe": 0}),
        ({"scores": {"brief": 0.5, "safe": 0}}, 0.25, {"brief": 0.5, "safe": 0}),
    ],
)
def test_a_hook_may_name_scores(tmp_path, returned, score, named):
    (tmp_path / "hooks.py").write_text(f"def grade(task, output):\n    return {returned}\n")
    result = evaluate({"name": "hooks:grade", "as": "own"}, "Acme", folder=tmp_path)
    assert (result.score, result.scores) == (score, {"own": score} | named)


@pytest.mark.parametrize(
    ("scorers", "words"),
    [
        ([], "at least one"),
        ([{"name": "json", "weight": 0}], "weight above 0"),
        (["judge", "judge"], "Two scorers are called judge"),
        (["json", {"name": "exact", "min": 80}], "0 to 1"),
        ([{"name": "exact", "sees": ["transcript"]}], "belongs to the judge"),
    ],
)
def test_a_list_that_makes_no_sense_is_refused_once(scorers, words):
    with pytest.raises(ValidationError, match=words) as raised:
        settings_for(scorers)
    assert raised.value.error_count() == 1


def test_a_list_survives_being_stored():
    settings = settings_for(BOTH)
    assert Settings.model_validate(json.loads(settings.model_dump_json())) == settings


def test_only_a_corrected_scorer_has_a_new_setup():
    assert describe_setup(settings_for({"name": "regex", "pattern": "a"}))["scorer"] == {
        "name": "regex",
        "pattern": "a",
    }
    assert describe_setup(settings_for("label"))["scorer"] == {"name": "label", "version": 2}


def test_a_weight_is_part_of_the_setup_and_a_minimum_is_not():
    plain, held, weighted = (
        describe_setup(settings_for(["json", {"name": "exact"} | more])) for more in ({}, {"min": 1}, {"weight": 2})
    )
    assert plain == held != weighted
