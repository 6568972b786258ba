from threading import Event
from types import SimpleNamespace

import pytest

from evolution.agents.chat import Outage
from evolution.agents.evaluator import Result
from evolution.agents.runners.episodes import report_overrun
from evolution.agents.triage import Triage
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.settings.runners import RunnerSettings

LIVE, CHILD = Content({"rules": "Be quick."}), Content({"rules": "Think for ever."})


def triage(*, hangs):
    def evaluate(content, example, reported=None):
        return Result(score=0, feedback=report_overrun(5)) if hangs(content) else Result(output="Yes.", score=1)

    evaluator = SimpleNamespace(evaluate=evaluate, runner=SimpleNamespace(options=RunnerSettings()))
    return Triage(evaluator, LIVE, [Example(f"Probe {n}") for n in range(5)], Event())


def test_an_agent_that_always_overruns_is_an_outage_and_leaves_no_zeros():
    with pytest.raises(Outage, match="did not finish within 5 seconds"):
        triage(hangs=lambda content: True).evaluate(LIVE, Example("A question"))


def test_a_variant_that_overruns_while_the_live_one_answers_scores_zero():
    result = triage(hangs=lambda content: content == CHILD).evaluate(CHILD, Example("A question"))
    assert (result.score, result.error) == (0, "")
