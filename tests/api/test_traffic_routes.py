from evolution.api.base import LARGEST_BATCH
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


def test_an_amendment_replaces_only_the_fields_that_it_gives(scenario, api, agent, viewer):
    first = {"session": "a", "trace_id": "1", "input": "Hi", "output": "Raw", "tokens": 7}
    api(agent, TRACES, {"traces": [first, first | {"trace_id": "2"}]})
    late = {"session": "a", "trace_id": "2", "output": "Tidied", "cost": 0.5, "iteration": 2, "error": "Too late."}
    receipts = [api(agent, f"{TRACES}?amend=true", {"traces": [late]}).json() for _ in range(2)]
    assert [(each["accepted"], each["duplicates"]) for each in receipts] == [(1, 0), (0, 1)]

    names = ("turn", "iteration", "input", "output", "tokens", "cost", "passed")
    assert [[each[name] for name in names] for each in api(viewer, TRACES).json()["traces"]] == [
        [1, 2, "Hi", "Tidied", 7, 0.5, False],
        [1, 1, "Hi", "Raw", 7, None, None],
    ]
    (found,) = api(viewer, METRICS).json()["variants"]
    assert (found["iterations"], found["cost"], found["error_rate"]) == (2, 0.5, 0.5)


def test_an_amendment_with_an_unknown_id_is_a_new_trace(scenario, api, agent):
    receipt = api(agent, f"{TRACES}?amend=true", {"traces": [{"session": "a", "trace_id": "1", "cost": 1}]}).json()
    assert (receipt["accepted"], scenario.sessions.get().traces.get().cost) == (1, 1)


def test_a_phase_that_is_null_was_not_reported(scenario, api, agent):
    api(agent, TRACES, {"traces": [{"session": "a", "phases": {"work": 5, "judge": None}}]})
    assert scenario.sessions.get().traces.get().phases == {"work": 5}


def test_metrics_count_every_model_until_they_are_filtered(scenario, api, reviewer):
    traces = sessions(1, model="a") + sessions(2, model="b", segment="x") + sessions(4) + sessions(8, environment="dev")
    api(reviewer, TRACES, {"traces": traces})
    queries = ["", "model=a", "segment=x", "environment=dev"]
    assert [api(reviewer, f"{METRICS}?{each}").json()["variants"][0]["sessions"] for each in queries] == [7, 1, 2, 8]


def test_a_batch_over_the_limit_stores_nothing(scenario, api, agent):
    assert api(agent, TRACES, {"traces": sessions(LARGEST_BATCH + 1)}).status_code == 413
    assert not scenario.sessions.exists()
