from datetime import timedelta

from django.utils import timezone

from evolution.models import SYSTEM, Trace
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.traffic.erasure import drop_old_texts
from evolution.workflows.traffic.traces import record_traces
from tests.support.quiz import problems
from tests.support.scenarios import approve, search


def test_old_texts_go_and_metrics_and_evidence_stay(apply, reviewer):
    scenario = apply(traces={"keep_days": 30}, gepa={"max_reflection_calls": 1}).scenario
    texts = {"output": "said", "passed": False}
    record_traces(
        actor=SYSTEM, scenario=scenario, reports=[problems("served", 1)[0] | texts | {"session": "reflected on"}]
    )
    proposal = approve(search(scenario).proposal, reviewer)
    tagged = texts | {"input": "asked", "variant": proposal.variant.name}
    reports = [
        tagged | {"session": "behind the rollback"},
        *(tagged | {"session": key, "passed": True} for key in ("old", "new")),
    ]
    record_traces(actor=SYSTEM, scenario=scenario, reports=reports)
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="It fails.")
    scenario.sessions.exclude(key="new").update(started_at=timezone.now() - timedelta(days=31))
    metrics = list(scenario.totals.values())

    assert [drop_old_texts(scenario) for _ in range(2)] == [1, 0]
    assert list(Trace.objects.filter(input="", output="").values_list("session__key", flat=True)) == ["old"]
    assert (list(scenario.totals.values()), scenario.events.first().action) == (metrics, "traces.trimmed")
