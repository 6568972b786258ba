import json
import uuid
from datetime import timedelta

import pytest
from django.db.models.functions import Now

from evolution.agents import connections, simulated
from evolution.agents.chat import Outage
from evolution.agents.simulated_tickets import route
from evolution.core.problems import Example
from evolution.models import SYSTEM, Call, Evaluation, Lease, Run
from evolution.workflows.engine.driver import drive
from evolution.workflows.engine.leases import break_dead_leases, runs_to_join
from evolution.workflows.search.measurements import try_input
from evolution.workflows.search.runs import resume_run, start_search
from evolution.workflows.traffic.traces import record_traces
from tests.support.audits import diagnose
from tests.support.diagnoses import diagnosis
from tests.support.markup import marked
from tests.support.quiz import TOPICS, answer
from tests.support.scenarios import propose


def work():
    """Does a worker's part, until every run has ended or waits for a remote process."""
    while run := runs_to_join().first():
        drive(run, keep_going=lambda run=run: not run.calls.filter(is_remote=True) or run.calls.filter(is_remote=False))


def quiz_report(call):
    return {"answer": answer(call["components"]["rules"], call["input"])}


class Process:
    def __init__(self, api, user, *, agent="v1", scorer=""):
        self.api, self.user, self.code, self.id = api, user, {"agent": agent, "scorer": scorer}, str(uuid.uuid4())
        self.hello, self.given = api(user, "scenarios/quiz/runner", self.code), []

    def post(self, reports=(), *, holding=(), wanted=100):
        body = {"process": self.id, "code": self.code, "reports": reports, "holding": holding, "wanted": wanted}
        return self.api(self.user, "scenarios/quiz/runner/calls", body)

    def take(self, *reports, **more):
        calls = self.post(reports, **more).json()["calls"]
        self.given += calls
        return calls

    def serve(self, report=quiz_report):
        work()
        while Call.objects.filter(is_remote=True, run__status__in=["queued", "running"]):
            calls = self.take()
            while calls:
                calls = self.take(*({"call": call["id"]} | report(call) for call in calls))
            work()


@pytest.fixture
def remote(apply):
    return lambda gepa=None, **evolution: apply(evolution={"runner": "remote"} | evolution, gepa=gepa).scenario


@pytest.fixture
def process(api, reviewer):
    return lambda user=reviewer, **code: Process(api, user, **code)


def queued(scenario):
    run = start_search(actor=SYSTEM, scenario=scenario)
    work()
    return run


def test_a_search_runs_its_agent_remotely_and_reflects_on_the_server(remote, process, quiz, api, pages, reviewer):
    scenario, laptop = remote(), process()
    run = queued(scenario)
    laptop.serve()

    run.refresh_from_db()
    assert (run.status, run.start_score, run.best_score) == ("succeeded", 0, 1)
    assert (bool(quiz.reflections), quiz.questions) == (True, [])
    assert len(laptop.given) == run.metric_calls + run.test_calls
    assert {call["expected"] for call in laptop.given} == {None}
    proposal = api(reviewer, f"proposals/{run.proposal_id}").json()
    assert proposal["ran_by"] == proposal["coauthors"] == ["reviewer"]
    [concern] = marked(pages(reviewer).get(run.proposal.get_absolute_url()), "remote")
    assert reviewer.username in concern
    approval = {"deployment": proposal["deployment"], "override": "Fine."}
    assert api(reviewer, f"proposals/{run.proposal_id}/approve", approval).status_code == 403


def test_someone_who_works_alone_is_told_how_to_approve(remote, process, api, admin):
    scenario, laptop = remote(), process(admin)
    run = queued(scenario)
    laptop.serve()
    assert "self_approval" in api(admin, f"runs/{run.pk}").json()["advice"][-1]


def test_a_run_with_no_process_says_that_it_waits_and_is_taken_by_the_first(remote, process, api, reviewer):
    run = queued(remote())
    assert "waiting for a remote runner" in api(reviewer, f"runs/{run.pk}").json()["summary"]
    assert not Evaluation.objects.exists()

    laptop = process()
    laptop.take()
    laptop.serve()

    run.refresh_from_db()
    assert (run.status, run.setup.description["runner_version"], Run.objects.count()) == ("succeeded", "v1", 1)


def test_a_killed_process_costs_its_calls_in_flight_and_its_late_reports_are_dropped(remote, process):
    scenario, killed, other = remote(), process(), process()
    run = queued(scenario)
    lost = killed.take(wanted=2)
    shared = other.take()
    assert not {call["id"] for call in lost} & {call["id"] for call in shared}

    Lease.objects.filter(calls=lost[0]["id"]).update(expires_at=Now() - timedelta(seconds=1))
    killed.take({"call": lost[0]["id"], "failure": "The laptop was shut."}, holding=[lost[1]["id"]], wanted=0)
    Lease.objects.filter(calls=lost[1]["id"]).update(expires_at=Now() - timedelta(seconds=1))
    break_dead_leases()
    other.serve()

    run.refresh_from_db()
    assert run.status == "succeeded"
    assert not Evaluation.objects.filter(feedback__contains="laptop").exists()


def test_a_process_keeps_up_only_the_leases_that_it_needs(remote, process):
    scenario, laptop = remote(), process()
    propose(scenario)
    laptop.serve()
    run = propose(scenario, "Know about bees.").evidence_run
    work()
    held = [call["id"] for call in laptop.take()]
    Lease.objects.update(expires_at=Now() - timedelta(seconds=1))

    laptop.take(holding=held)
    break_dead_leases()
    assert [lease.run for lease in Lease.objects.all()] == [run]


def test_a_lost_or_repeated_request_loses_and_doubles_nothing(remote, process):
    scenario, laptop = remote(), process()
    run = queued(scenario)
    unheard = laptop.take()
    assert laptop.take() == unheard

    reports = [{"call": call["id"], "answer": {"output": "no", "cost": 1}} for call in unheard]
    laptop.take(*reports)
    laptop.take(*reports)
    work()

    run.refresh_from_db()
    assert run.metric_calls == run.evaluations.count() == run.cost == len(unheard)


def test_nobody_reports_a_call_that_another_holds(remote, process, second_reviewer):
    scenario, laptop, other = remote(), process(), process(second_reviewer)
    queued(scenario)
    [call], other.id = laptop.take(wanted=1), laptop.id
    other.take({"call": call["id"], "answer": "forged"}, wanted=0)
    assert Call.objects.filter(pk=call["id"], is_remote=True, lease__isnull=False).exists()


def test_only_those_who_may_start_runs_get_calls(remote, process, viewer, proposer, agent, outsider):
    queued(remote())
    for user, status in ((viewer, 403), (proposer, 403), (agent, 403), (outsider, 404)):
        refused = process(user)
        assert (refused.hello.status_code, refused.post().status_code) == (status, status)


def test_a_scenario_that_the_server_runs_has_no_calls_to_give(scenario, process):
    assert process().hello.status_code == 422


def test_changed_code_reuses_no_score_and_outdates_the_evidence(remote, process, api, reviewer):
    scenario, old = remote(), process()
    proposal = propose(scenario)
    old.serve()
    new = process(agent="v2")

    assert "old_evidence" in [each["kind"] for each in api(reviewer, f"proposals/{proposal.pk}").json()["blockers"]]
    assert old.post().status_code == 409
    propose(scenario, "Know about bees.")
    new.serve()
    assert len(new.given) == len(old.given) > 0


def test_a_search_keeps_its_code_while_that_is_served_and_is_replaced_afterwards(remote, process):
    scenario, old = remote(), process()
    run = queued(scenario)
    old.take(wanted=1)
    new = process(agent="v2")
    assert new.take() == []
    assert Run.objects.get().is_active

    old.take(wanted=0)
    new.take()
    new.serve()

    successor, first = Run.objects.all()
    assert (first, first.status, successor.status) == (run, "cancelled", "succeeded")
    assert successor.setup.description["runner_version"] == "v2"


def test_an_outage_pauses_the_run_and_scores_nothing(remote, process):
    scenario, laptop = remote(), process()
    run = queued(scenario)
    laptop.take(*({"call": call["id"], "outage": "No network."} for call in laptop.take()))

    run.refresh_from_db()
    assert (run.status, run.cause, run.evaluations.count()) == ("paused", "No network.", 0)
    resume_run(actor=SYSTEM, run=run)
    laptop.serve()
    assert Run.objects.get().status == "succeeded"


def test_a_crash_scores_zero_and_what_cannot_be_read_is_an_error(remote, process):
    scenario, laptop = remote(), process()
    queued(scenario)
    given = [{"failure": "It raised."}, {"error": "Too slow."}, {"answer": 7}, {"answer": "a\0b"}, {}]
    laptop.take(*({"call": call["id"]} | each for call, each in zip(laptop.take(), given, strict=False)), wanted=0)
    work()
    assert list(Evaluation.objects.order_by("problem").values_list("score", flat=True)) == [0, None, None, 0, None]


def test_a_process_may_score_with_its_own_function(remote, process):
    propose(remote())
    laptop = process(scorer="s1")
    laptop.serve(lambda call: {"answer": "x", "grade": [len(call["expected"]) / 8, "Mine."]})

    assert set(Evaluation.objects.values_list("score", "feedback")) == {(0.5, "Mine.")}
    assert Run.objects.get().setup.description["scorer_version"] == "s1"


def test_scores_above_the_perfect_one_fail_the_search_and_do_not_pass_for_perfect(remote, process):
    scenario, laptop = remote(gepa={"strategy": "auto"}), process(scorer="s1")
    run = queued(scenario)
    laptop.serve(lambda call: {"answer": "x", "grade": 3})
    run.refresh_from_db()
    assert (run.status, run.end) == ("failed", "")


def test_the_answer_to_a_pass_holds_the_next_one_with_no_worker_between(remote, process):
    scenario, laptop = remote(), process()
    run = queued(scenario)
    baseline = laptop.take()
    following = laptop.take(*({"call": call["id"]} | quiz_report(call) for call in baseline))
    assert following
    assert run.evaluations.count() == len(baseline)


def test_an_answer_that_could_not_be_scored_is_still_paid_for(remote, process):
    scenario, laptop = remote(), process(scorer="s1")
    run = queued(scenario)
    [call] = laptop.take(wanted=1)
    laptop.take({"call": call["id"], "answer": {"output": "x", "cost": 2}, "error": "The scorer raised."}, wanted=0)
    assert (run.cost, run.evaluations.get().score) == (2, None)


def test_a_process_must_fit_the_scenarios_scorer(remote, process):
    remote(evaluate="remote")
    assert process().hello.status_code == 422
    remote(evaluate={"name": "exact", "min": 0.5})
    assert process(scorer="s1").hello.status_code == 422


def test_the_server_judges_a_remote_episode_and_keeps_it_through_the_judges_outage(remote, process, quiz):
    scenario, laptop = remote(evaluate={"name": "judge", "rubric": "Be right."}), process()
    run = propose(scenario).evidence_run
    quiz.answer = quiz.rewrite = lambda *_: (_ for _ in ()).throw(Outage("The judge is down."))
    laptop.serve()
    run.refresh_from_db()
    assert (run.status, run.evaluations.count()) == ("paused", 0)

    quiz.answer = quiz.rewrite = lambda *_: json.dumps({"feedback": "Good.", "score": 1})
    resume_run(actor=SYSTEM, run=run)
    laptop.serve()
    assert list(run.evaluations.values_list("score", flat=True)) == [1] * len(laptop.given)


def test_two_runs_do_not_pay_for_one_evaluation(remote, process):
    scenario, laptop = remote(), process()
    propose(scenario)
    propose(scenario, "Know about bees.")
    laptop.serve()
    assert len(laptop.given) == Evaluation.objects.count()


def test_checks_and_trials_run_remotely(remote, process, api, reviewer):
    scenario, laptop = remote(), process()
    check = api(reviewer, "scenarios/quiz/checks", {"components": {"rules": " ".join(TOPICS)}}).json()["id"]
    trial = try_input(actor=reviewer, proposal=propose(scenario), example=Example("New on ants", "ants"))
    work()
    assert api(reviewer, f"checks/{check}").json()["waiting"]
    laptop.serve()

    assert api(reviewer, f"checks/{check}").json()["verdict"] == "pass"
    assert sorted(trial.evaluations.values_list("output", flat=True)) == ["ants", "no idea"]


def test_a_failure_mode_is_fixed_through_a_process_that_connects_later(remote, process, api, reviewer, monkeypatch):
    scenario = remote(gepa={"max_metric_calls": 200})
    monkeypatch.setattr(connections, "connect", lambda endpoint, stop: simulated.SimulatedModel())
    mistake = {"output": "billing", "feedback": "The right queue is trust."}
    rows = [("chargeback", mistake), ("invoice", {"output": "billing"})] * 15
    reports = [{"session": n, "input": f"My {topic}, {n}"} | row for n, (topic, row) in enumerate(rows)]
    record_traces(actor=SYSTEM, scenario=scenario, reports=reports)
    diagnose(scenario)
    started = api(reviewer, "scenarios/quiz/runs", {"fix": scenario.failure_modes.first().pk}).json()

    laptop = process(scorer="s1")
    laptop.serve(lambda call: {"answer": route(call["components"]["rules"], call["input"])})

    run = Run.objects.get(pk=started["id"])
    assert "self_approval" in api(reviewer, f"runs/{run.pk}").json()["advice"][-1]
    assert "trust" in run.proposal.variant.components["rules"]
    assert api(reviewer, f"proposals/{run.proposal_id}").json()["blockers"] == []


def test_the_diagnosis_reads_a_pipelines_steps(remote, process, quiz):
    scenario, laptop = remote(gepa={"strategy": "auto"}), process()
    quiz.rewrite = lambda request: diagnosis()
    queued(scenario)
    steps = [{"name": "route", "component": "rules", "output": "to the wrong desk"}]
    laptop.serve(lambda call: {"answer": {"output": "no", "steps": steps}})
    assert 'route, using the part "rules"\noutput: to the wrong desk' in quiz.reflections[0]
