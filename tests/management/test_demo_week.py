from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from evolution.formats.scenarios.scenario_file import read_scenario_file
from evolution.management.demo_traffic import TicketTraffic
from evolution.management.demo_week import LOG_IN_USE, Week, set_up_tickets
from evolution.models import AuditEvent, Proposal, Scenario, User
from evolution.queries.failures.fixes import result_of_fix, shipped_fixes
from evolution.queries.people.audit import verify_chain
from evolution.queries.review.blockers import Findings

pytestmark = pytest.mark.django_db


@pytest.fixture
def file():
    return read_scenario_file(Path(__file__).parents[2] / "evolution/demo/tickets/scenario.yaml")


@pytest.fixture
def little_traffic(monkeypatch):
    monkeypatch.setattr(TicketTraffic, "sessions_per_hour", 0.2)


@pytest.mark.slow
def test_the_week_tells_its_whole_story_once_and_leaves_a_clear_fix_to_review(file):
    scenario = set_up_tickets(file, print)

    assert scenario.settings.is_simulated
    assert list(scenario.deployments.order_by("number").values_list("kind", "actor")) == [
        ("baseline", "system"),
        ("promotion", "simulated-reviewer"),
        ("widening", "system"),
        ("promotion", "simulated-reviewer"),
        ("rollback", "system"),
    ]
    shipped, slow = scenario.rollouts.order_by("id")
    assert (shipped.raised, slow.raised) == ([], ["regressed"])
    assert shipped.report["left_out"].keys() == {"muted"}
    proposal = scenario.proposals.get(status=Proposal.Status.OPEN)
    assert Findings(proposal).blockers == []
    for each in (shipped.proposal, proposal):
        assert result_of_fix(each, Findings(each).evidence).is_clear
    [fix] = shipped_fixes(scenario.rollouts.all())
    assert (fix.mode.status, fix.after.high < fix.before.low) == ("closed", True)
    assert scenario.failure_modes.count() == 4
    assert not any(user.has_usable_password() for user in User.objects.all())

    times = list(AuditEvent.objects.order_by("number").values_list("at", flat=True))
    assert times == sorted(times)
    assert times[0] < timezone.now() - timedelta(days=7) < times[-1] < timezone.now()
    assert not verify_chain().fault

    set_up_tickets(file, print)
    assert AuditEvent.objects.count() == len(times)


def test_an_interrupted_week_leaves_nothing_and_gives_the_clock_back(file, little_traffic, monkeypatch):
    def interrupt(week):
        assert week.scenario.sessions.exists()
        raise KeyboardInterrupt

    now = timezone.now
    monkeypatch.setattr(Week, "find_and_fix", interrupt)
    with pytest.raises(KeyboardInterrupt):
        set_up_tickets(file, print)

    assert timezone.now is now
    assert not any(table.objects.exists() for table in (Scenario, User, AuditEvent))


def test_nothing_is_backdated_in_an_audit_log_that_is_in_use(file, little_traffic, admin):
    began, notes = timezone.now(), []
    scenario = set_up_tickets(file, notes.append)

    assert notes == [LOG_IN_USE]
    assert not AuditEvent.objects.filter(scenario=scenario, at__lt=began).exists()
    assert scenario.sessions.filter(variant="baseline-v0", started_at__lt=began - timedelta(days=5)).exists()
