from evolution.api.traffic import LARGEST_BATCH
from tests.support.traffic import sessions

TRACES, METRICS = "scenarios/quiz/traces", "scenarios/quiz/metrics"


def test_traces_and_scores_become_metrics(scenario, api, agent, viewer):
    traces = [{"session": "a", "passed": True, "latency_ms": 10}, {"session": "b"}, 7, {"session": "c", "score": "?"}]
    receipt = api(agent, TRACES, {"traces": traces}).json()
    assert (receipt["accepted"], [each["index"] for each in receipt["rejected"]]) == (2, [2, 3])
    assert api(agent, "scenarios/quiz/scores", {"scores": [{"session": "b", "passed": False}]}).json()["accepted"] == 1

    (found,) = api(viewer, METRICS).json()["variants"]
    expected = {"id": "baseline-v0", "sessions": 2, "pass_rate": 0.5, "avg_latency_ms": 10, "issue_density": None}
    assert {name: found[name] for name in expected} == expected
    assert found["intervals"]["pass_rate"]["low"] < 0.5 < found["intervals"]["pass_rate"]["high"]


def test_metrics_count_every_model_until_they_are_filtered(scenario, api, reviewer):
    traces = sessions(1, model="a") + sessions(2, model="b", segment="x") + sessions(4) + sessions(8, environment="dev")
    api(reviewer, TRACES, {"traces": traces})
    queries = ["", "model=a", "segment=x", "environment=dev"]
    assert [api(reviewer, f"{METRICS}?{each}").json()["variants"][0]["sessions"] for each in queries] == [7, 1, 2, 8]


def test_a_batch_over_the_limit_stores_nothing(scenario, api, agent):
    assert api(agent, TRACES, {"traces": sessions(LARGEST_BATCH + 1)}).status_code == 413
    assert not scenario.sessions.exists()
