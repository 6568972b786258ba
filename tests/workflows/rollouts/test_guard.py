from datetime import timedelta

from django.utils import timezone

from evolution.core.errors import Stale
from evolution.core.traffic.metrics import Metric
from evolution.models import Heartbeat, Scenario
from evolution.queries.rollouts.deployments import current_deployment, live_variant
from evolution.queries.rollouts.track_record import track_record
from evolution.schemas.rollouts import guard_document
from evolution.workflows.review.revisions import propose_again
from evolution.workflows.rollouts import checkpoints
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.rollouts.guard import guard_rollout
from evolution.workflows.rollouts.mutes import mute_guard
from evolution.workflows.traffic.tuning import start_cycle
from tests.support.markup import marked
from tests.support.races import race
from tests.support.scenarios import approve, propose, search
from tests.support.traffic import guard, report, score, serve, sessions

FLOOR = {Metric.PASS_RATE: 0.8}


def canary_traffic(scenario, variant, live, control, *, each=100):
    tags = {"deployment": current_deployment(scenario).number}
    ours, theirs = (
        sessions(each, live, variant=variant.name, **tags),
        sessions(each, control, variant="baseline", **tags),
    )
    report(scenario, *ours, *theirs)


def test_it_is_idle_then_collecting_and_silence_is_never_healthy(scenario, reviewer, later):
    assert guard(scenario).state == "idle"
    variant = approve(propose(scenario), reviewer, floors=FLOOR).variant
    waiting = guard(scenario)
    assert (waiting.state, "0 so far" in waiting.waiting) == ("collecting", True)
    serve(scenario, variant, 100, 0.95)
    assert guard(scenario).state == "healthy"
    later(hours=1)
    assert "Waiting for traffic" in guard(scenario).summary


def test_below_its_floor_it_alerts_once_and_stays_live(scenario, variant):
    for _ in range(2):
        serve(scenario, variant, 50, 0.4)
        assert guard(scenario).state == "below_projection"
    assert live_variant(scenario) == variant
    assert scenario.events.filter(action="guard.below_projection").count() == 1


def test_a_regression_is_rolled_back_by_the_system_with_its_evidence(scenario, reviewer):
    report(scenario, *sessions(300, 0.85))
    variant = approve(propose(scenario), reviewer).variant
    serve(scenario, variant, 100, 0.4)
    assert guard(scenario).state == "idle"

    event = scenario.events.first()
    assert (event.action, event.actor, event.after["variant"]) == ("deployment.rolled_back", "system", "baseline-v0")
    assert event.after["evidence"]["findings"][0]["alarms"]
    record = track_record(scenario.rollouts.get(), current_deployment(scenario))
    assert (record.fate, record.outcomes[0].realised.value) == ("rolled back", 0.4)


def test_a_projected_rise_in_latency_is_a_regression_only_beyond_its_ceiling(scenario, reviewer):
    report(scenario, *sessions(300, 0.7, latency_ms=1000))
    variant = approve(start_cycle(actor=reviewer, scenario=scenario).proposal, reviewer).variant
    serve(scenario, variant, 300, 0.8, latency_ms=1300)
    assert guard(scenario).state == "healthy"
    serve(scenario, variant, 300, 0.8, latency_ms=3000)
    assert guard(scenario).state == "idle"


def test_a_scenario_chooses_what_each_alarm_does(apply, reviewer):
    scenario = apply(guard={"regressed": "alert"}).scenario
    variant = approve(propose(scenario), reviewer, traffic=50, floors=FLOOR).variant
    canary_traffic(scenario, variant, 0.3, 0.9)
    assert guard(scenario).state == "regressed"
    apply(guard={"regressed": "alert", "below_projection": "rollback"})
    assert guard(scenario).state == "idle"


def test_an_outage_that_hits_both_sides_is_no_regression(scenario, reviewer):
    report(scenario, *sessions(300, 0.9))
    variant = approve(propose(scenario), reviewer, traffic=50).variant
    canary_traffic(scenario, variant, 0.2, 0.2)
    assert guard(scenario).state == "healthy"


def test_failures_that_are_reported_first_do_not_fool_it(scenario, variant):
    traces = sorted(sessions(200, 0.9, variant=variant.name), key=lambda trace: trace["passed"])
    report(scenario, *traces)
    report(scenario, *traces[:20])
    found = guard(scenario)
    assert (found.state, found.live_sessions) == ("healthy", 200)


def test_late_traces_are_counted_in_their_place(scenario, variant, later):
    start = timezone.now()
    traces = sessions(300, 0.9, variant=variant.name)
    for number, trace in enumerate(traces):
        trace["at"] = start + timedelta(milliseconds=number)
    for part in (traces[200:], traces[:100], traces[100:200]):
        report(scenario, *part)
        piecemeal = guard(scenario)
    checkpoints.recount(scenario, since=None)
    at_once = guard(scenario)
    assert (piecemeal.live_sessions, piecemeal.findings) == (300, at_once.findings)


def test_sessions_that_are_still_retrying_wait(scenario, variant, later):
    serve(scenario, variant, 50)
    serve(scenario, variant, 40, 0, iteration=1)
    found = guard(scenario)
    assert (found.state, found.live_sessions, found.unsettled_sessions) == ("collecting", 50, 40)
    later(seconds=61)
    found = guard(scenario)
    assert (found.state, found.live_sessions) == ("below_projection", 90)


def test_complaints_that_are_scored_first_do_not_fool_it(scenario, variant):
    traces = serve(scenario, variant, 200, passed=None)
    score(scenario, *({"session": each["session"], "passed": False} for each in traces[:20]))
    assert guard(scenario).state == "collecting"
    score(scenario, *({"session": each["session"], "passed": True} for each in traces[20:]))
    assert guard(scenario).state == "healthy"


def test_only_this_rollouts_own_production_sessions_count(scenario, reviewer, variant):
    earlier = timezone.now()
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="An outage.")
    approve(propose(scenario), reviewer, floors=FLOOR)
    serve(scenario, variant, 20, 0, deployment=2)
    serve(scenario, variant, 20, 0, deployment=None, at=earlier)
    serve(scenario, variant, 20, 0, environment="staging")
    mixed = serve(scenario, variant, 20, 0, iteration=1, final=True)
    assert guard(scenario).live_sessions == 20
    report(scenario, *(each | {"iteration": 2, "variant": "baseline"} for each in mixed))
    serve(scenario, variant, 5, deployment=None)
    found = guard(scenario)
    assert (found.live_sessions, found.left_out) == (25, {"before_rollout": 20, "other_deployment": 20})


def test_a_check_reads_only_what_is_new(scenario, variant, monkeypatch):
    serve(scenario, variant, 1000, 0.9)
    guard(scenario)
    observed, observe = [], checkpoints.observe
    monkeypatch.setattr(checkpoints, "observe", lambda watch, new: observed.extend(new) or observe(watch, new))
    serve(scenario, variant, 10)
    assert guard(scenario).live_sessions == 1010
    assert len(observed) < 70


def test_a_backlog_is_taken_in_parts(scenario, variant, monkeypatch):
    monkeypatch.setattr(checkpoints, "SESSIONS_AT_ONCE", 100)
    serve(scenario, variant, 250, 0.9)
    assert [(each.live_sessions, each.behind, each.state) for each in map(guard, [scenario] * 3)] == [
        (100, 150, "collecting"),
        (200, 50, "collecting"),
        (250, 0, "healthy"),
    ]


def test_stages_are_taken_one_at_a_time_on_evidence(scenario, reviewer):
    variant = approve(propose(scenario), reviewer, stages=[50, 60, 100], margin=0.2).variant
    canary_traffic(scenario, variant, 0.9, 0.9, each=10)
    assert guard(scenario).traffic == 50
    canary_traffic(scenario, variant, 0.9, 0.9, each=400)
    assert [guard(scenario).traffic for _ in range(2)] == [60, 60]
    assert current_deployment(scenario).actor == "system"


def test_a_canary_that_reports_too_little_raises_a_warning(scenario, reviewer):
    approve(propose(scenario), reviewer, traffic=50)
    serve(scenario, "baseline-v0", 100)
    assert "may be crashing" in guard(scenario).warnings[0]
    assert scenario.events.first().action == "guard.warned"


def test_a_change_of_model_is_said(scenario, variant):
    serve(scenario, variant, 5, model="old")
    assert guard(scenario).warnings == []
    serve(scenario, variant, 5, model="new")
    assert "from old to new" in guard(scenario).warnings[0]


def test_a_dead_worker_shows(scenario, variant, pages, viewer):
    serve(scenario, variant, 100)
    guard(scenario)
    assert not marked(pages(viewer).get(scenario.get_absolute_url()), "unguarded")
    Heartbeat.objects.update(at=timezone.now() - timedelta(minutes=1))
    assert marked(pages(viewer).get(scenario.get_absolute_url()), "unguarded")
    assert guard_document(scenario).state == "collecting"


def test_a_mute_leaves_an_outage_out_for_good(scenario, reviewer, variant, later):
    serve(scenario, variant, 50, 0)
    assert guard(scenario).state == "below_projection"
    mute_guard(actor=reviewer, scenario=scenario, minutes=10, minutes_back=5, reason="The provider is down.")
    serve(scenario, variant, 50, 0)
    assert "mute" in guard(scenario).waiting
    later(minutes=11)
    serve(scenario, variant, 50)
    found = guard(scenario)
    assert (found.state, found.live_sessions) == ("healthy", 50)


def test_an_alarm_after_a_mute_is_raised_afresh(scenario, reviewer, variant, later):
    serve(scenario, variant, 50, 0)
    guard(scenario)
    mute_guard(actor=reviewer, scenario=scenario, minutes=10, minutes_back=5, reason="The provider is down.")
    later(minutes=11)
    serve(scenario, variant, 50, 0)
    assert guard(scenario).state == "below_projection"
    assert scenario.events.filter(action="guard.below_projection").count() == 2


def test_one_action_mutes_and_proposes_a_rolled_back_variant_again(scenario, reviewer, variant):
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="It failed.")
    again = propose_again(actor=reviewer, proposal=scenario.proposals.get(), reason="An outage.", mute_minutes=30)
    assert (again.variant, again.status, guard(scenario).muted_until is None) == (variant, "open", False)
    assert {"guard.muted", "proposal.proposed_again"} <= set(scenario.events.values_list("action", flat=True))


def test_a_rolled_back_variants_failures_reach_the_next_run_but_no_test_problem(scenario, reviewer, variant, quiz):
    serve(scenario, variant, 3, 0, input="test question 0 on ants")
    serve(scenario, variant, 1, 0, input="Where is my parcel?", output="Ants.")
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="It talks of ants.")
    search(scenario)
    assert all(words in quiz.reflections[0] for words in ("It talks of ants.", "Where is my parcel?"))
    assert not any("test question" in request for request in quiz.reflections)


def test_a_guard_that_races_a_reviewer_gives_one_deployment(committed, apply, reviewer):
    scenario = apply(guard={"below_projection": "rollback"}).scenario
    approve(propose(scenario, "First."), reviewer)
    serve(scenario, approve(propose(scenario), reviewer, floors=FLOOR).variant, 50, 0)
    results = race(
        *(lambda: guard_rollout(Scenario.objects.get().rollouts.first()) for _ in range(2)),
        lambda: roll_back(actor=reviewer, scenario=Scenario.objects.get(), deployment=3, reason="Bad."),
    )
    assert scenario.deployments.count() == 4
    assert isinstance(results[-1], Stale) == (current_deployment(scenario).actor == "system")
