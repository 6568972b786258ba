import csv
import io
import json

import pytest
from django.core.management import CommandError
from django.db import DatabaseError, connection
from django.utils import timezone
from pytest_django.asserts import assertContains

from evolution.core.audit import AuditAction
from evolution.models import SYSTEM, AuditEvent, AuditHead, history
from evolution.workflows.audit import record_event
from evolution.workflows.rollouts.deployments import roll_back
from tests.support.markup import figures_on, marked
from tests.support.scenarios import approve, finish, propose, search


@pytest.fixture
def log(committed, scenario, reviewer):
    approve(finish(propose(scenario).evidence_run).proposal, reviewer, override="", reason='=HYPERLINK("x")')
    return AuditEvent.objects.order_by("number")


def exported(response):
    return b"".join(response.streaming_content).decode("utf-8-sig")


def test_a_whole_chain_prints_its_head_and_accepts_an_earlier_one(log, command):
    assert command("verify_audit", "--head", log[2].hash).split()[-1] == log.last().hash


def swap_two(log):
    for old, new in ((3, 999), (4, 3), (999, 4)):
        log.filter(number=old).update(number=new)


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda log: log.filter(number=3).update(actor="another"), "Event 3 does not match"),
        (lambda log: log.filter(number=3).update(after={"role": "admin"}), "Event 3 does not match"),
        (lambda log: log.filter(number=3).delete(), "Event 3 is missing"),
        (swap_two, "Event 3 does not match"),
        (lambda log: log.filter(number__gt=3).delete(), "cut off"),
    ],
)
def test_tampering_is_found(log, command, tamper, message):
    history.drop_triggers(using="default")
    tamper(log)
    with pytest.raises(CommandError, match=message):
        command("verify_audit")


def test_a_tail_cut_with_care_is_found_by_a_kept_head(log, command):
    kept = log.last().hash
    history.drop_triggers(using="default")
    log.filter(number__gt=3).delete()
    AuditHead.objects.update(number=3, hash=log.last().hash)
    assert json.loads(command("verify_audit", "--json"))["ok"]
    with pytest.raises(CommandError, match="cut off"):
        command("verify_audit", "--head", kept)


def test_the_database_refuses_to_empty_the_log(log):
    history.create_triggers(using="default")
    statement = "TRUNCATE {} CASCADE" if connection.vendor == "postgresql" else "DELETE FROM {}"
    with pytest.raises(DatabaseError, match="history"), connection.cursor() as cursor:
        cursor.execute(statement.format("evolution_auditevent"))


def test_filters_hold_on_the_page_in_exports_and_in_the_api(log, pages, api, viewer):
    wanted = {"actor": "reviewer", "action": "proposal", "scenario": "quiz", "since": timezone.localdate()}
    assert [event.action for event in pages(viewer).get("/audit/", wanted).context["page"]] == ["proposal.approved"]
    [event] = json.loads(exported(pages(viewer).get("/audit/export.json", wanted)))["events"]
    assert (event["after"]["approvers"], event["scenario"]) == (["reviewer"], "quiz")
    [listed] = api(viewer, "scenarios/quiz/audit?actor=reviewer&action=proposal").json()["events"]
    assert listed["hash"] == event["hash"]
    assert not pages(viewer).get("/audit/", {"until": "2020-01-01"}).context["page"]
    assert pages(viewer).get("/audit/export.csv", {"since": "last week"}).status_code == 422


def test_csv_holds_no_formula_and_no_hidden_scenario(log, pages, viewer, outsider):
    rows = list(csv.DictReader(io.StringIO(exported(pages(viewer).get("/scenarios/quiz/audit/export.csv")))))
    assert rows[-1]["reason"] == '\'=HYPERLINK("x")'
    assert "/scenarios/quiz/" not in exported(pages(outsider).get("/audit/export.csv"))


def test_one_page_says_what_was_live_who_approved_it_and_on_what_evidence(scenario, pages, reviewer, admin):
    approve(search(scenario).proposal, reviewer, reason="Clear gain.")
    approve(propose(scenario, "Worse."), admin, traffic=10)
    roll_back(actor=admin, scenario=scenario, deployment=3, reason="Complaints.")

    def at(number):
        moment = scenario.deployments.get(number=number).created_at
        return pages(admin).get("/scenarios/quiz/history/live/", {"at": moment.isoformat()})

    assert at(1).context["deployment"].stable.name == "baseline-v0"
    assert [each["share"] for each in at(3).context["served"]] == [90, 10]
    for part in ("Complaints.", "<strong>reviewer</strong> approved", "Clear gain."):
        assertContains(at(4), part)
    assert ["6", "0"] in figures_on(at(4), "better_and_worse")
    assert pages(admin).get("/scenarios/quiz/history/live/?at=2020-01-01T10:00").context["deployment"] is None


def test_an_action_that_is_not_registered_is_refused(scenario):
    with pytest.raises(ValueError, match="not a valid AuditAction"):
        record_event(SYSTEM, "scenario.misspelt", scenario)


def test_a_row_names_the_environment_and_the_settings_that_changed(apply, pages, reviewer):
    scenario = apply(environments=["staging"]).scenario
    record_event(
        reviewer, AuditAction.ENVIRONMENT_DEPLOYED, scenario, after={"environment": "staging", "variant": "manual-v1"}
    )
    record_event(reviewer, AuditAction.SETTINGS_CHANGED, scenario, after={"pass_threshold": 0.5})
    settings, environment, *_ = marked(pages(reviewer).get("/scenarios/quiz/audit/"), "event")
    assert ("pass_threshold" in settings, "staging" in environment, "manual-v1" in environment) == (True, True, True)
