"""What was live when, and what a rollout's page says of its past."""

from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from django.utils import timezone

from evolution.core.content import Content
from evolution.models import SYSTEM
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.rollouts.guard import NO_TRAFFIC, NO_VERDICT
from evolution.workflows.ratings.judges import prepare_judge
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.rollouts.mutes import mute_guard, unmute_guard
from tests.support.judges import LENIENT, play_the_judge, rate_all, replies
from tests.support.markup import marked
from tests.support.scenarios import approve, propose
from tests.support.traffic import report

LIVE_AT = "/scenarios/quiz/history/live/"


def clock_at(moment):
    return patch.object(timezone, "now", lambda: moment)


@pytest.fixture
def night_the_clocks_went_back(apply, reviewer, settings):
    """A variant goes live in Berlin at 02:10:05.5, between the first 02:30 and the second."""
    settings.TIME_ZONE = "Europe/Berlin"
    with clock_at(datetime(2025, 1, 1, tzinfo=UTC)):
        scenario = apply().scenario
        reviewer.memberships.update(since=timezone.now())
    with clock_at(datetime(2025, 10, 26, 1, 10, 5, 500_000, tzinfo=UTC)):
        approve(propose(scenario), reviewer)


@pytest.mark.parametrize(
    ("at", "heading"),
    [
        ("2025-10-26T01:10:04Z", "baseline-v0 was live at 2025-10-26 02:10:04 CET"),
        ("2025-10-26T01:10:05Z", "manual-v1 was live at 2025-10-26 02:10:05 CET"),
        ("2025-10-26T01:10:05.499999Z", "baseline-v0 was live at"),
        ("2025-10-26T02:30", "baseline-v0 was live at 2025-10-26 02:30:00 CEST"),
        ("2025-10-26T02:30+01:00", "manual-v1 was live at 2025-10-26 02:30:00 CET"),
        ("9999-12-31T23:59:59-12:00", "manual-v1 is live now"),
        ("1970-01-01", "Nothing was live"),
    ],
)
def test_what_was_live_at_a_time(at, heading, night_the_clocks_went_back, pages, viewer):
    assert f"<h1>{heading}" in pages(viewer).get(LIVE_AT, {"at": at}).text


def test_a_repeated_hour_links_to_its_other_reading(night_the_clocks_went_back, pages, viewer):
    assert "?at=2025-10-26T02%3A30%3A00%2B01%3A00" in pages(viewer).get(LIVE_AT, {"at": "2025-10-26T02:30"}).text
    assert "2025-10-26 02:10:05 CET" in pages(viewer).get("/scenarios/quiz/history/").text


@pytest.mark.parametrize(
    ("at", "error"), [("2025-03-30T02:30", "clocks skipped"), ("0001-01-01T00:00", "1900"), ("noon", "valid date")]
)
def test_an_impossible_time_is_explained_beside_the_form(at, error, night_the_clocks_went_back, pages, viewer):
    page = pages(viewer).get(LIVE_AT, {"at": at})
    assert (page.status_code, error in page.text, f'value="{at}"' in page.text) == (422, True, True)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Los_Angeles"])
def test_no_date_input_fails_at_the_ends_of_the_calendar(zone, scenario, pages, api, admin, settings):
    settings.TIME_ZONE = zone
    report(scenario, {"session": "one", "passed": True})
    client, statuses = pages(admin), set()
    for day, time in (("0001-01-01", "T00:00:00"), ("9999-12-31", "T23:59:59")):
        query = f"?since={day}&until={day}&at={day}{time}"
        for page in (
            "audit/",
            "audit/export.csv",
            "traffic/",
            "traffic/sessions/",
            "traffic/problems/",
            "history/live/",
        ):
            statuses.add(client.get(f"/scenarios/quiz/{page}{query}").status_code)
        statuses.add(api(admin, f"scenarios/quiz/audit{query}").status_code)
        statuses.add(api(admin, f"scenarios/quiz/traces?since={day}{time}&until={day}{time}").status_code)
    assert statuses == {200, 422}


def test_a_rollouts_history_has_the_mutes_that_covered_it(scenario, reviewer, pages):
    def mute(reason, **options):
        mute_guard(actor=reviewer, scenario=scenario, minutes=60, reason=reason, **options)

    mute("Lifted before it began.")
    unmute_guard(actor=reviewer, scenario=scenario)
    mute("In force when it began.")
    rollout = approve(propose(scenario), reviewer).rollout
    mute("For another variant.", variant=rollout.control)
    unmute_guard(actor=reviewer, scenario=scenario)
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="No.")
    with clock_at(timezone.now() + timedelta(minutes=1)):
        mute("After it ended.")
        mute("Backdated into it.", minutes_back=5)

    events = pages(reviewer).get(rollout.get_absolute_url()).context["events"]
    assert [(event.action, event.reason) for event in events if event.action.startswith("guard")] == [
        ("guard.muted", "In force when it began."),
        ("guard.unmuted", ""),
        ("guard.muted", "Backdated into it."),
    ]


def test_an_ended_rollout_is_not_collecting(scenario, reviewer, pages):
    rollout = approve(propose(scenario), reviewer).rollout
    assert pages(reviewer).get(rollout.get_absolute_url()).context["report"].state == "collecting"
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="No.")
    report = pages(reviewer).get(rollout.get_absolute_url()).context["report"]
    assert (report.state, report.headline) == ("idle", NO_VERDICT)


def test_a_rubrics_rollout_waits_for_no_traffic(apply, quiz, reviewer, pages):
    play_the_judge(quiz)
    scenario = apply(evolution={"evaluate": {"name": "judge", "rubric": LENIENT}}).scenario
    rate_all(scenario, reviewer, replies(scenario, 30))
    own = prepare_judge(actor=SYSTEM, scenario=scenario).scenario
    approve(propose_change(actor=SYSTEM, scenario=own, changes=Content({"rubric": "Be fair."}), note=""), reviewer)
    for address in (current_deployment(own).rollout.get_absolute_url(), own.get_absolute_url()):
        page = pages(reviewer).get(address)
        assert (NO_TRAFFIC in page.text, page.context["report"].headline) == (True, NO_TRAFFIC)
        assert [marked(page, kind) for kind in ("unguarded", "share", "latest_trace", "connect")] == [[]] * 4
        assert [name for name in ("first-trace", "mute-reason") if f'id="{name}"' in page.text] == []
        assert "rollouts/_guard.html" not in {each.name for each in page.templates}
