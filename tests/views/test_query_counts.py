"""A page's queries must not grow with its scenario."""

from unittest.mock import patch

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from evolution.agents import connections
from evolution.models import SYSTEM
from evolution.workflows.ratings.pairs import draw_pairs
from evolution.workflows.ratings.ratings import rate
from evolution.workflows.review.comments import add_comment
from evolution.workflows.traffic.traces import record_traces
from tests.support.audits import Auditor, conversations, diagnose
from tests.support.pairs import rate_next
from tests.support.quiz import problems
from tests.support.scenarios import approve, finish, propose, search

MOST_QUERIES = {
    "/": 33,
    "/failures/": 20,
    "/proposals/": 15,
    "/runs/": 17,
    "/variants/": 30,
    "/lineage/": 30,
    "/heat-map/": 25,
    "/blame/": 20,
    "/problems/": 20,
    "/scorers/": 25,
    "/traffic/": 35,
    "/traffic/sessions/": 20,
    "/rate/": 35,
    "/ratings/": 20,
    "/ratings/?of=pairs": 20,
    "/rollouts/": 15,
    "/history/": 20,
    "/history/live/": 25,
    "/audit/": 20,
    "/settings/": 20,
    "/people/": 20,
    "Run": 38,
    "Proposal": 77,
    "pairs": 55,
    "Rollout": 25,
    "Variant": 45,
    "Problem": 20,
    "Session": 17,
    "FailureMode": 20,
    "inbox": 10,
    "inbox row": 15,
    "log": 15,
}


@pytest.mark.once
def test_a_pages_queries_stay_under_a_ceiling_and_do_not_grow_with_the_data(apply, pages, admin, reviewer):
    counts = []
    for name, size in (("small", 2), ("large", 6)):
        scenario = apply(
            name=name, gepa={"max_reflection_calls": size}, evolution={"tasks": problems("validation", 6 * size)}
        ).scenario
        run = search(scenario)
        rollout = approve(run.proposal, reviewer).rollout
        for number in range(size):
            proposal = finish(propose(scenario, f"Know about ants, take {number}.").evidence_run).proposal
            thread = add_comment(actor=reviewer, proposal=proposal, text="Why?").pk
            add_comment(actor=admin, proposal=proposal, text="Because.", thread=thread)
            traces = [{"session": f"{number}-{n}", "variant": f"outside-{number}", "passed": True} for n in range(size)]
            record_traces(actor=SYSTEM, scenario=scenario, reports=traces)
            for evaluation in run.evaluations.filter(problem__in_train=True)[: size * 2]:
                rate(actor=reviewer, output=evaluation, passed=False, expected="ants")
        rate_next(reviewer, proposal, size // 2, live=True)
        draw_pairs(actor=admin, proposal=proposal, count=1)
        record_traces(actor=SYSTEM, scenario=scenario, reports=conversations(late=size, invented=size // 3))
        with patch.object(connections, "connect", lambda endpoint, stop: Auditor()):
            diagnose(scenario)
        parts = [
            "",
            "failures/",
            "proposals/",
            "runs/",
            "variants/",
            "lineage/",
            "heat-map/",
            "blame/",
            "problems/",
            "scorers/",
            "settings/",
            "traffic/",
            "traffic/sessions/",
            "rate/",
            "ratings/",
            "ratings/?of=pairs",
        ]
        addresses = {
            f"/{part}": f"/scenarios/{name}/{part}"
            for part in [*parts, "rollouts/", "history/", "history/live/", "audit/", "people/"]
        }
        things = (
            run,
            proposal,
            rollout,
            run.best,
            scenario.problems.in_split("validation").first(),
            scenario.sessions.first(),
            scenario.failure_modes.first(),
        )
        addresses |= {type(each).__name__: each.get_absolute_url() for each in things} | {
            "pairs": f"{proposal.get_absolute_url()}pairs/",
            "log": "/audit/",
        }
        counts.append({label: queries_for(pages(admin), address) for label, address in addresses.items()})
    assert counts[0] == counts[1]
    assert {page: count for page, count in counts[0].items() if count > MOST_QUERIES[page]} == {}


def test_the_inbox_has_a_ceiling_for_each_row_and_no_more_rows_than_a_page(scenario, pages, reviewer, monkeypatch):
    monkeypatch.setattr("evolution.views.review.proposals.INBOX_ROWS", 2)
    client, counts = pages(reviewer), []
    for number in range(3):
        finish(propose(scenario, f"Know about ants, take {number}.").evidence_run)
        counts.append(queries_for(client, "/"))
    one, two, three = counts
    assert two - one <= MOST_QUERIES["inbox row"]
    assert three == two <= MOST_QUERIES["inbox"] + 2 * MOST_QUERIES["inbox row"]


def queries_for(client, address):
    with CaptureQueriesContext(connection) as queries:
        assert client.get(address).status_code == 200
    return len(queries)
