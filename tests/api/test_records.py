from base64 import b64encode

from evolution.models import Doubt, Rating, TestExposure
from tests.support.scenarios import propose, search

PROBLEMS, TRACES = "scenarios/quiz/problems", "scenarios/quiz/traces"


def test_test_problems_are_listed_only_by_name_and_that_unseals_the_readers_proposals(scenario, api, proposer):
    assert {each["split"] for each in api(proposer, PROBLEMS).json()["problems"]} == {"train", "validation"}
    assert api(proposer, f"{PROBLEMS}?text=test+question").json()["problems"] == []
    assert not TestExposure.objects.exists()
    page = api(proposer, f"{PROBLEMS}?split=test&limit=4").json()
    assert (len(page["problems"]), page["next_page"]) == (4, 2)
    assert propose(scenario, actor=proposer).unsealed_by == {"proposer": 4}


def test_every_problem_sent_is_added_or_accounted_for(scenario, api, reviewer):
    chat = [{"role": "user", "content": "Hello"}]
    rows = [
        {"input": "new", "expected": "a", "split": "train"},
        {"input": "New", "expected": "a", "split": "test"},
        {"input": "train question 0 on ants", "expected": "ants"},
        {"input": chat, "expected": 4, "variables": {"plan": "pro"}, "split": "validation"},
    ]
    answer = api(reviewer, PROBLEMS, {"problems": rows}).json()
    assert (answer["added"], [each["index"] for each in answer["skipped"]]) == (2, [0, 2])
    assert TestExposure.objects.get().problem.input == "New"
    [newest] = api(reviewer, f"{PROBLEMS}?limit=1").json()["problems"]
    assert (newest["expected"], newest["variables"]) == ("4", {"plan": "pro"})
    assert api(reviewer, PROBLEMS, {"problems": rows}).json()["added"] == 0
    refused = api(reviewer, PROBLEMS, {"problems": [{"input": "fine", "expected": "a"}, {"input": " "}]})
    assert refused.json()["detail"].startswith("problems[1]")
    assert scenario.problems.count() == 26


def test_a_data_file_is_added_once_and_a_bad_one_adds_nothing(scenario, api, reviewer):
    def send(content, **more):
        body = {"name": "more.csv", "content": b64encode(content).decode(), "split": "train"} | more
        return api(reviewer, "scenarios/quiz/problems/file", body)

    rows, before = "Question;expected\nOn émus;emus\nOn owls;owls\n".encode("utf-8-sig"), scenario.problems.count()
    for columns in ({}, {"inputs": "Question"}):
        assert send(rows, columns=columns).status_code == 422
    assert [send(rows, columns={"input": "Question"}).json()["added"] for _ in range(2)] == [2, 0]
    assert scenario.problems.count() == before + 2
    assert scenario.problems.get(input="On émus").in_train


def test_a_problem_is_marked_corrected_retired_and_revived(scenario, api, reviewer, proposer, outsider):
    old = scenario.problems.filter(in_test=True).first()
    route = f"problems/{old.pk}"
    assert api(outsider, route).status_code == 404
    assert api(proposer, f"{route}/retire", {"reason": "No."}).status_code == 403
    assert not TestExposure.objects.exists()
    assert api(reviewer, f"{route}/must-pass", {"must_pass": True}).json()["must_pass"] is True
    assert TestExposure.objects.get().user == reviewer
    assert api(reviewer, f"{route}/correct", {"expected": 7, "reason": " "}).status_code == 422
    new = api(reviewer, f"{route}/correct", {"expected": 7, "reason": "Mislabelled."}).json()
    assert (new["input"], new["expected"], new["split"], new["must_pass"]) == (old.input, "7", "test", True)
    assert api(reviewer, f"{route}/correct", {"expected": 8, "reason": "Late."}).status_code == 409
    assert api(reviewer, f"problems/{new['id']}/retire", {"reason": "Unclear."}).json()["split"] is None
    again = {"problems": [{"input": old.input, "expected": 7}]}
    assert [api(reviewer, PROBLEMS, again | {"revive": revive}).json()["added"] for revive in (False, True)] == [0, 1]


def test_doubts_are_listed_and_settled_once(scenario, api, reviewer, viewer):
    step, (first, second, third) = search(scenario).steps.first(), scenario.problems.filter(in_train=True)[:3]
    Doubt.objects.bulk_create(Doubt(problem=each, step=step, answer="wasps") for each in (first, second))
    listed = api(viewer, "scenarios/quiz/doubts").json()["doubts"]
    assert [(each["problem"], each["answer"]) for each in listed] == [(first.pk, "wasps"), (second.pk, "wasps")]

    def settle(user, problem, **body):
        return api(user, f"problems/{problem.pk}/doubt", body)

    assert (settle(viewer, first, confirm=True).status_code, settle(reviewer, first).status_code) == (403, 422)
    assert settle(reviewer, first, answer="wasps").json()["expected"] == "wasps"
    assert settle(reviewer, second, confirm=True).json()["expected"] == second.expected
    assert [settle(reviewer, each, confirm=True).status_code for each in (first, second, third)] == [409, 409, 404]
    assert api(viewer, "scenarios/quiz/doubts").json()["doubts"] == []


def test_problems_are_made_of_production_traces_and_of_a_correction(scenario, api, agent, reviewer):
    traces = [
        {"session": "a", "input": "Answered", "expected": "yes"},
        {"session": "b", "input": "Open", "output": "no"},
        {"session": "c", "input": "Staged", "expected": "yes", "environment": "staging"},
    ]
    api(agent, TRACES, {"traces": traces})
    plan = api(reviewer, f"{PROBLEMS}/from-traces", {"dry_run": True}).json()
    assert (plan["added"], plan["ready"], len(plan["unanswered"]), scenario.problems.count()) == (0, 1, 1, 24)
    assert [api(reviewer, f"{PROBLEMS}/from-traces?session=a", {}).json()["added"] for _ in range(2)] == [1, 0]
    api(reviewer, "scenarios/quiz/ratings", {"ratings": [{"session": "b", "passed": False, "expected": "maybe"}]})
    made = api(reviewer, f"ratings/{Rating.objects.get().pk}/problem", {}).json()
    assert (made["input"], made["expected"], made["split"]) == ("Open", "maybe", "train")


def test_traces_are_filtered_and_one_with_a_test_input_counts_as_a_look(scenario, api, agent, viewer, proposer, pages):
    traces = [
        {"session": "a", "input": "Test question 0 on ants", "passed": False, "at": "2024-01-01T00:00:00Z"},
        {"session": "b", "input": "Refund", "passed": True, "environment": "staging", "tags": ["vip"]},
        {"session": "c", "transcript": [{"role": "user", "content": "Hi"}], "issues": ["slow"]},
    ]
    api(agent, TRACES, {"traces": traces})

    def listed(query):
        return "".join(each["session"] for each in api(viewer, f"{TRACES}?{query}").json()["traces"])

    queries = ["environment=staging", "tag=vip", "text=refund", "outcome=unscored", "since=2025-01-01", "user=%00"]
    assert list(map(listed, queries)) == ["b", "b", "b", "c", "cb", ""]
    assert not TestExposure.objects.exists()
    assert (listed("passed=false"), listed("")) == ("a", "cba")
    assert TestExposure.objects.get().user == viewer
    pages(proposer).get(scenario.sessions.get(key="a").get_absolute_url())
    assert TestExposure.objects.filter(user=proposer).exists()
    assert "Did you mean 'variant'?" in api(viewer, f"{TRACES}?varient=x").json()["detail"]


def test_variants_come_with_their_status_and_parents(scenario, api, viewer):
    name = propose(scenario).variant.name
    listed = api(viewer, "scenarios/quiz/variants").json()["variants"]
    assert [(each["id"], each["status"], each["parents"]) for each in listed] == [
        (name, "proposed", ["baseline-v0"]),
        ("baseline-v0", "live", []),
    ]
    assert api(viewer, "scenarios/quiz/variants?status=live").json()["variants"] == listed[1:]
