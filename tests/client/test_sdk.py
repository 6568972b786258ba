"""Which search `optimize` follows, when the scenario has one that is unfinished."""

import numpy
import pytest
from gepa_web_client import Scenario
from gepa_web_client.errors import Conflict
from gepa_web_client.runs import FailureMode

MINE, OTHER = {"agent": "v2", "scorer": ""}, {"agent": "v1", "scorer": ""}
BLANK = {
    **{"status": "running", "summary": "", "metric_calls": 0, "max_metric_calls": 200, "proposal": None},
    **{"start_score": None, "best_score": None, "fixes": None, "within": None, "remote_code": MINE},
    **{"first_parent": "baseline-v0", "model": None},
    "best": {"id": "baseline-v0", "components": {}, "parameters": {}},
}


class Runs:
    """A server on which a run succeeds once it is served, and one with other code is replaced."""

    url, scenario = "http://server", "quiz"

    def __init__(self, **first):
        self.runs = [BLANK | {"id": 0} | first]

    def call(self, method, route, body=None, **_):
        last = self.runs[-1]
        match route.split("/"):
            case ["runner"]:
                return {"timeout": 1, "retries": 0, "concurrency": 1}
            case ["runner", "calls"]:
                if body["wanted"] and last["status"] == "running":
                    last["status"] = "succeeded" if last["remote_code"] == MINE else "cancelled"
                    self.runs += [BLANK | {"id": len(self.runs)}] * (last["status"] == "cancelled")
                return {"calls": [], "runs": []}
            case ["runs"]:
                self.runs.append(BLANK | {"id": len(self.runs), "max_metric_calls": body["budget"]})
                return self.runs[-1]
            case ["", "runs", id, *action]:
                self.runs[int(id)] |= (
                    {"status": {"resume": "running", "cancel": "cancelled"}[action[0]]} if action else {}
                )
                return self.runs[int(id)]
        return {"runs": [last]}


def optimize(server, **options):
    return Scenario(server).optimize(lambda variant, task: "", version="v2", progress=False, **options)


@pytest.mark.parametrize(
    ("earlier", "budget", "followed"),
    [
        ({"status": "paused"}, 200, 0),
        ({"status": "paused"}, 50, 1),
        ({}, 200, 0),
        ({"remote_code": OTHER}, 200, 1),
        ({"remote_code": OTHER}, 50, 2),
    ],
)
def test_the_result_has_the_code_and_the_budget_that_were_asked_for(earlier, budget, followed):
    run = optimize(Runs(**earlier), budget=budget)
    assert (run.id, run.budget, run.document["remote_code"]) == (followed, budget, MINE)


def test_a_failure_mode_and_numpys_numbers_may_be_given_as_they_are():
    mode = FailureMode(3, "Is late", "", "open", None, "prompt", 1)
    assert optimize(Runs(status="paused", fixes=3), fix=mode, budget=numpy.int64(200)).id == 0


@pytest.mark.parametrize(
    ("earlier", "asked"),
    [
        ({"status": "paused"}, {"fix": 3}),
        ({"within": 0.02}, {}),
        ({}, {"budget": 50}),
        ({"status": "paused", "within": 0.1}, {"cheaper": True, "within": 0.01}),
        ({"status": "paused"}, {"model": "small"}),
        ({"status": "paused"}, {"from": "reflect-v3"}),
    ],
)
def test_a_search_for_something_else_is_neither_taken_for_this_one_nor_cancelled(earlier, asked):
    server = Runs(**earlier)
    with pytest.raises(Conflict):
        optimize(server, **asked)
    assert server.runs == Runs(**earlier).runs


@pytest.mark.parametrize(
    ("earlier", "asked"),
    [
        ({"within": 0.02}, {"cheaper": True}),
        ({"within": 0.1}, {"cheaper": True, "within": 0.1}),
        ({"first_parent": "reflect-v3"}, {"from": "reflect-v3"}),
        ({"first_parent": "model-v4", "model": "small"}, {"from": "reflect-v3", "model": "small"}),
    ],
)
def test_the_same_options_resume_a_search(earlier, asked):
    assert optimize(Runs(status="paused", **earlier), **asked).id == 0
