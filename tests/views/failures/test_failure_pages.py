import re
from html import unescape

from evolution.core.errors import Invalid, Stale
from evolution.queries.failures.fixes import ShippedFix
from evolution.workflows.rollouts.deployments import roll_back
from tests.support.audits import (
    diagnose,
    mode_named,
)
from tests.support.scenarios import approve, finish, propose
from tests.support.traffic import report

SEEN = re.compile(r'name="seen" value="(.*?)"')


def test_the_pages_start_a_diagnosis_and_review_its_modes(shop, reviewer, pages):
    client = pages(reviewer)
    assert len(client.get("/scenarios/quiz/failures/diagnose/?sessions=4").context["plan"].sessions) == 4
    assert client.post("/scenarios/quiz/failures/diagnose/", {"sessions": "many"}).status_code == Invalid.status
    started = client.post("/scenarios/quiz/failures/diagnose/", {"sessions": 10})
    finish(shop.runs.get())
    assert client.get(started.url).context["diagnosis"].failing == 5
    late, invented = (mode_named(name).get_absolute_url() for name in ("Refunds too late", "Invents a carrier"))
    form = {"name": "<b>Late</b>", "test": "It is late.", "seen": unescape(SEEN.search(client.get(late).text)[1])}

    client.post(f"{late}rename/", form)
    client.post(f"{invented}merge/", {"into": mode_named("<b>Late</b>").pk})

    assert client.post(f"{late}rename/", form | {"name": "From an old tab"}).status_code == Stale.status
    assert client.get(invented).url == late
    assert len(client.get(late).context["page"]) == 5
    assert "<b>Late" not in client.get("/scenarios/quiz/failures/").text


def test_a_failed_session_is_listed_with_its_reason(scenario, reviewer, pages):
    report(scenario, {"session": "a", "passed": False, "feedback": "Too slow."}, {"session": "b", "error": "It broke."})
    report(scenario, {"session": "c", "passed": True, "feedback": "Lovely."})

    reasons = pages(reviewer).get("/scenarios/quiz/traffic/sessions/").context["reasons"]

    assert sorted(reasons.values()) == ["It ended in an error. It broke.", "Too slow."]


def test_the_rate_page_offers_the_sessions_that_were_read_at_random(shop, reviewer, pages):
    run, client = diagnose(shop, sessions=2), pages(reviewer)

    draw = client.get("/scenarios/quiz/rate/?from=diagnosed").context["draw"]

    assert run.readings.filter(trace=draw.trace).exists()
    assert client.post(f"/draws/{draw.pk}/", {"passed": "true", "from": "diagnosed"}).url.endswith("from=diagnosed")


def test_a_fix_that_was_rolled_back_is_not_said_to_await_its_figure(shop, reviewer):
    diagnose(shop)
    rollout = approve(propose(shop, None, temperature=0.5), reviewer).rollout
    roll_back(actor=reviewer, scenario=shop, deployment=2, reason="Too slow.")
    rollout.refresh_from_db()

    assert "rolled back" in str(ShippedFix(mode_named("Refunds too late"), rollout))
