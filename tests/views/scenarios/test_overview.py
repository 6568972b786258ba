import re
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.html import strip_tags

from evolution.core.traffic.metrics import Metric
from evolution.models import SYSTEM, Run
from evolution.workflows.people.tokens import issue_token
from evolution.workflows.review.revisions import request_changes
from evolution.workflows.rollouts.deployments import roll_back, widen
from evolution.workflows.rollouts.mutes import mute_guard
from evolution.workflows.search.runs import end_run
from tests.support.judges import LENIENT, judge_all, play_the_judge, replies
from tests.support.markup import badges_on, figures_in, links_on, marked
from tests.support.scenarios import approve, finish, propose
from tests.support.traffic import guard, report, serve, sessions

OVERVIEW, TRAFFIC = "/scenarios/quiz/", "/scenarios/quiz/traffic/"


def words(page):
    assert page.status_code == 200
    return " ".join(strip_tags(page.text).split())


def days_ago(days):
    return timezone.now() - timedelta(days=days)


def figures(page):
    """Gives each card's title, value, sample and verdict."""
    return [
        (chart.title, figure and round(figure.value, 3), figure and figure.n, change and change.verdict)
        for chart, figure, change in page.context["cards"]
    ]


def listed_rate(client):
    [(_, trend, _)] = client.get("/scenarios/").context["rows"]
    return trend.pass_rate and trend.pass_rate.value


def test_the_overview_gives_each_figure_with_its_sample_and_its_change(scenario, viewer, pages):
    report(scenario, *sessions(100, 0.5, at=days_ago(10), latency_ms=400))
    report(scenario, *sessions(60, 0.9, at=days_ago(3), latency_ms=400, cost=0.02), *sessions(40, passed=None))
    report(scenario, *sessions(5, 0, environment="staging"))
    assert figures(pages(viewer).get(OVERVIEW))[0] == ("Pass rate", 0.9, 60, None), "The week before is not whole."
    report(scenario, *sessions(1, passed=None, at=days_ago(15)))
    page = pages(viewer).get(OVERVIEW)
    assert figures(page) == [
        ("Pass rate", 0.9, 60, "better"),
        ("Mean latency", 400, 60, "no change"),
        ("Mean cost ($)", 0.02, 60, None),
    ]
    assert figures_in(marked(page, "figure")[0]) == ["90.0%", "+40.0", "79.9%", "95.3%", "60", "100"]
    assert "better" in badges_on(page)
    assert figures(pages(viewer).get(OVERVIEW, {"period": "30d"}))[0][1] == 0.65


def test_the_pass_rate_is_the_live_variants_and_never_that_of_one_which_is_gone(scenario, reviewer, pages):
    serve(scenario, "baseline-v0", 40, 0.25)
    variant, client = approve(propose(scenario), reviewer, floors={}).variant, pages(reviewer)
    assert (figures(client.get(OVERVIEW))[0][1], listed_rate(client)) == (None, None)
    serve(scenario, variant, 10, 0.9)
    assert (figures(client.get(OVERVIEW))[0][1], listed_rate(client)) == (0.9, 0.9)


def test_an_agent_that_reports_its_own_ids_is_shown_by_the_latest(scenario, viewer, pages):
    report(scenario, *sessions(8, 0.25, variant="old", at=days_ago(2)), *sessions(4, 0.75, variant="new"))
    page = pages(viewer).get(OVERVIEW)
    assert (page.context["leader"], figures(page)[0][1], listed_rate(pages(viewer))) == ("new", 0.75, 0.75)


@pytest.mark.parametrize("traffic", [50, 100])
def test_what_a_change_brought_includes_its_cost_though_the_guard_does_not_watch_it(scenario, reviewer, pages, traffic):
    report(scenario, *sessions(40, cost=0.002, at=days_ago(2)))
    variant = approve(propose(scenario), reviewer, traffic=traffic, floors={}).variant
    serve(scenario, "baseline-v0", 40 if traffic < 100 else 0, cost=0.001)
    serve(scenario, variant, 40, cost=0.003)
    guard(scenario)
    [result] = pages(reviewer).get(OVERVIEW).context["results"]
    cost = result.changes[Metric.COST]
    assert (cost.amount, cost.verdict) == ("+200%" if traffic < 100 else "+50%", "worse")


def test_a_line_breaks_at_a_gap_and_a_small_sample_is_hollow(scenario, viewer, pages):
    report(scenario, *sessions(30, at=days_ago(5)), *sessions(30, at=days_ago(4)), *sessions(29, at=days_ago(2)))
    page = pages(viewer).get(OVERVIEW, {"period": "30d"})
    [line] = page.context["cards"][0][0].lines
    assert [[point.is_hollow for point in run] for run in line.runs] == [[False, False], [True]]
    assert "cost" in marked(page, "empty_chart")[-1]


def test_the_judges_pass_rate_is_never_shown_as_a_reported_one(apply, quiz, viewer, pages):
    play_the_judge(quiz)
    scenario = apply(traces={"judge": {"share": 1, "rubric": LENIENT}}, settle_seconds=0).scenario
    replies(scenario, 3)
    judge_all(scenario)
    assert figures(pages(viewer).get(OVERVIEW))[0] == ("Judged pass rate", 1, 3, None)
    assert "100.0% judged" in words(pages(viewer).get("/scenarios/"))
    report(scenario, *sessions(2, 0.5))
    assert figures(pages(viewer).get(OVERVIEW))[0] == ("Pass rate", 0.5, 2, None)
    [(_, reading, *_)] = pages(viewer).get(TRAFFIC).context["variants"]
    assert (reading.figures["reported"].n, reading.figures["judged"].n) == (2, 3)


def test_a_change_is_marked_on_the_charts_and_listed_with_what_it_brought(scenario, reviewer, pages):
    variant = approve(propose(scenario), reviewer, traffic=50, floors={}).variant
    serve(scenario, "baseline-v0", 40, 0.5)
    serve(scenario, variant, 40, 0.9)
    guard(scenario)
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="Not yet.")
    mute_guard(actor=reviewer, scenario=scenario, minutes=5, reason="An outage.")
    page = pages(reviewer).get(OVERVIEW)
    assert (figures_in(marked(page, "sample")[0])[-2:], marked(page, "uncontrolled")) == (["40", "40"], [])
    assert (figures_in(marked(page, "change")[0]), "better" in badges_on(page)) == (["+40.0"], True)
    for each in (page, pages(reviewer).get(TRAFFIC)):
        assert [mark.kind for mark in each.context["time"].marks] == ["mute", "deployment", "rollback"]
    events = "".join(row.events for row in pages(reviewer).get(TRAFFIC).context["table"])
    assert all(text in events for text in (f"{variant} deployed at 50%", "rolled back to baseline-v0", "muted"))


def test_what_the_guard_rolled_back_is_called_worse_and_what_serves_again_is_called_live(scenario, reviewer, pages):
    kept = approve(propose(scenario), reviewer, floors={}).variant
    broken = approve(propose(scenario, "Know nothing."), reviewer, traffic=50, floors={}).variant
    serve(scenario, kept, 60)
    serve(scenario, broken, 25, 0)
    guard(scenario)
    page = pages(reviewer).get(OVERVIEW)
    assert [each.fate for each in page.context["results"]] == ["rolled back", "live"]
    assert (figures_in(marked(page, "change")[0]), "worse" in badges_on(page)) == (["−100.0"], True)
    records = pages(reviewer).get("/scenarios/quiz/rollouts/").context["records"]
    assert [(each.rollout.variant, each.fate) for each in records] == [(broken, "rolled back"), (kept, "live")]
    assert marked(pages(reviewer).get(kept.rollouts.get().get_absolute_url()), "live_again")
    listed = pages(reviewer).get("/scenarios/")
    assert (marked(listed, "live"), badges_on(listed)) == ([kept.name], ["rolled-back"])


def test_sessions_after_a_canary_are_not_said_to_have_had_a_control(scenario, reviewer, pages):
    variant = approve(propose(scenario), reviewer, traffic=50, floors={}).variant
    serve(scenario, "baseline-v0", 4)
    serve(scenario, variant, 4)
    widen(actor=reviewer, scenario=scenario, deployment=2, traffic=100)
    serve(scenario, variant, 6)
    guard(scenario)
    page = pages(reviewer).get(OVERVIEW)
    assert figures_in(marked(page, "sample")[0])[-2:] == ["10", "4"]
    assert marked(page, "uncontrolled")


def test_the_guards_verdict_is_polled_and_a_new_one_refreshes_the_page(scenario, reviewer, pages):
    variant = approve(propose(scenario), reviewer, traffic=50, floors={}).variant
    [address] = re.findall(r'id="verdict" data-live hx-get="([^"]+)"', pages(reviewer).get(OVERVIEW).text)

    def poll():
        return pages(reviewer).get(address, headers={"HX-Request": "true", "HX-Target": "verdict"})

    page = pages(reviewer).get(OVERVIEW)
    for shown, kind, name in (
        (page, "deployment", variant.name),
        (page, "share", "baseline-v0"),
        (poll(), "rollout", variant.name),
    ):
        [text] = marked(shown, kind)
        assert (name in text, "50%" in figures_in(text)) == (True, True), kind
    assert "<html" not in poll().text
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="Not yet.")
    assert poll().headers["HX-Refresh"] == "true"


def test_the_overview_and_the_inbox_agree_on_what_waits_for_me(scenario, reviewer, second_reviewer, pages):
    def waits_for(user):
        return bool(marked(pages(user).get(OVERVIEW), "to_review")), "open" in badges_on(pages(user).get("/"))

    proposal = finish(propose(scenario).evidence_run).proposal
    run = request_changes(actor=reviewer, proposal=proposal, reason="Mention bees.")
    assert waits_for(second_reviewer) == (False, False)
    end_run(SYSTEM, run, Run.Status.FAILED, cause="The model is down.")
    assert waits_for(reviewer) == (True, True)


def test_a_proposal_needs_those_who_may_still_decide_on_it(apply, reviewer, second_reviewer, admin, viewer, pages):
    proposal = propose(apply(review={"approvals": 2}).scenario, actor=reviewer)
    approve(proposal, admin)
    needed = [marked(pages(each).get(OVERVIEW), "to_review") for each in (reviewer, admin, viewer, second_reviewer)]
    assert [figures_in("".join(each)) for each in needed] == [[], [], [], ["1"]]


def test_an_empty_scenario_polls_until_its_first_trace_arrives(scenario, viewer, pages):
    def poll():
        return pages(viewer).get(OVERVIEW, headers={"HX-Request": "true", "HX-Target": "first-trace"})

    assert marked(pages(viewer).get(OVERVIEW), "connect")
    assert [each in poll().text for each in ("hx-trigger", "data-live", "<html")] == [True, True, False]
    report(scenario, *sessions(1, environment="development"))
    assert ("hx-trigger" in poll().text, links_on(poll())) == (False, [scenario.sessions.get().get_absolute_url()])
    assert marked(pages(viewer).get(OVERVIEW), "awaits_production")
    report(scenario, *sessions(50))
    assert OVERVIEW in links_on(poll())
    assert 'id="first-trace"' not in pages(viewer).get(OVERVIEW).text


def test_old_traffic_is_shown_in_the_local_time_zone(scenario, viewer, pages, settings):
    settings.TIME_ZONE = "America/New_York"
    report(scenario, *sessions(7, at=datetime(2025, 3, 5, 3, tzinfo=UTC)))
    assert pages(viewer).get(OVERVIEW).context["whole"].session_count == 7
    assert marked(pages(viewer).get(OVERVIEW, {"period": "7d"}), "empty_period")
    text = words(pages(viewer).get(TRAFFIC, {"since": "2025-03-04", "until": "2025-03-04"}))
    assert ("Mar 4, 22:00 ESTbaseline-v0 7" in text, "America/New_York" in text) == (True, True)


@pytest.mark.parametrize(
    "query", ["period=x", "since=x", "since=2025-03-02&until=2025-03-01", "until=9999-12-31", "since=0001-01-01"]
)
def test_a_period_that_cannot_be_shown_is_refused_in_words(scenario, viewer, pages, query):
    report(scenario, *sessions(1))
    assert all(marked(pages(viewer).get(f"{address}?{query}"), "bad_period") for address in (OVERVIEW, TRAFFIC))


def test_the_count_under_a_model_filter_is_that_of_the_sessions_it_links_to(scenario, viewer, pages):
    report(scenario, *sessions(2, model="a"), *sessions(3, model="b"), *sessions(4))
    context = pages(viewer).get(TRAFFIC, {"model": "a"}).context
    listed = pages(viewer).get(f"{TRAFFIC}sessions/", {"model": "a"}).text.count('href="/sessions/')
    assert (context["page"][0].sessions, context["variants"][0][1].session_count, listed) == (2, 2, 2)


def test_traffic_draws_the_live_variant_and_the_busiest_and_pools_the_rest(scenario, viewer, pages):
    report(scenario, *sessions(1), *(each for n in range(2, 8) for each in sessions(n, variant=f"<v{n}>")))
    page = pages(viewer).get(TRAFFIC)
    drawn = [(name, reading.session_count) for name, reading, *_ in page.context["variants"]]
    assert drawn == [("baseline-v0", 1), ("<v7>", 7), ("<v6>", 6), ("<v5>", 5), ("(3 other variants)", 9)]
    assert "<v7>" not in page.text


def test_the_list_and_prometheus_take_no_more_queries_for_more_scenarios(apply, admin, pages):
    clients = {
        "/scenarios/": pages(admin),
        "/metrics": Client(headers={"Authorization": f"Bearer {issue_token(user=admin, name='test')}"}),
    }
    counts, answers = {address: set() for address in clients}, {}
    for name in "ab":
        scenario = apply(name=name).scenario
        variant = approve(propose(scenario), admin, traffic=20, floors={}).variant
        serve(scenario, "baseline-v0", 4, 0.75)
        serve(scenario, variant, 4, 0.25)
        serve(scenario, "elsewhere", 4, 0.5)
        for address, client in clients.items():
            with CaptureQueriesContext(connection) as queries:
                answers[address] = client.get(address)
            counts[address].add(len(queries))
    assert [len(each) for each in counts.values()] == [1, 1]
    listed, metrics = answers["/scenarios/"], answers["/metrics"].text
    assert (marked(listed, "live"), badges_on(listed)[:2]) == (["baseline-v0"] * 2, ["canary", "collecting"])
    assert {"20%", "75.0%"} <= set(figures_in(words(listed)))
    rates = re.findall(r'pass_rate{scenario="b",source="reported",variant="(\S+)"} (\S+)', metrics)
    assert rates == [("baseline-v0", "0.75"), (variant.name, "0.25")]
    assert 'gepa_guard_state{scenario="b",state="collecting"} 1.0' in metrics
    assert 'gepa_deployment{scenario="b"} 2.0' in metrics
