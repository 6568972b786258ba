import random
from functools import partial

import pytest
from django.core.cache import cache
from django.db import OperationalError, connection

from evolution.errors import NO_DATABASE
from evolution.workflows.people.tokens import issue_token
from tests.support.scenarios import propose


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("[" * 100_000, 422, "nested too deeply"),
        (b"\x1f\x8b\x08", 422, "not plain JSON"),
        ({"note": "x" * 33 * 2**20}, 413, "32 MB"),
        ({"components": {"rules": "x" * 1_000_001}}, 413, "may have 1,000,000"),
        ({"components": {"rules": "x"}, "note": "x" * 50_001}, 413, "50,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_past_a_limit_the_refusal_names_it_and_nothing_is_stored(scenario, api, reviewer, body, status, words):
    response = api(reviewer, "scenarios/quiz/proposals", body)
    assert (response.status_code, words in response.json()["detail"], scenario.variants.count()) == (status, True, 1)


def test_a_user_over_the_rate_is_told_to_wait_and_can_still_fetch(scenario, api, reviewer, viewer, settings):
    cache.clear()
    settings.RATE_LIMIT = "2/h"
    *_, third = (api(reviewer, "scenarios/quiz/metrics") for _ in range(3))
    assert (third.status_code, third["Retry-After"]) == (429, "1")
    assert [api(reviewer, "scenarios/quiz/variant").status_code, api(viewer, "scenarios/quiz/metrics").status_code] == [
        200
    ] * 2


def test_a_large_upload_from_a_stranger_is_not_read(db, client):
    assert client.post("/login/", {"a": "b"}, CONTENT_LENGTH=str(2**30)).status_code == 413


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite can be told that its disk is full.")
def test_a_full_disk_acknowledges_nothing_and_agents_are_still_served(committed, scenario, agent, client):
    headers = {"Authorization": f"Bearer {issue_token(user=agent, name='agent')}"}
    report = partial(
        client.post,
        "/api/v1/scenarios/quiz/traces",
        {"traces": [{"session": 1, "input": "x" * 10**7}]},
        "application/json",
        headers=headers,
    )
    connection.cursor().execute("PRAGMA max_page_count = 1")
    refused, fetched = report(), client.get("/api/v1/scenarios/quiz/variant", headers=headers)
    connection.cursor().execute("PRAGMA max_page_count = 1000000000")
    assert (refused.status_code, "disk is full" in refused.json()["detail"], fetched.status_code) == (503, True, 200)
    assert report().json()["accepted"] == 1


def test_with_the_database_away_pages_and_probes_say_so(scenario, pages, viewer):
    def fail(*_):
        raise OperationalError("connection refused")

    client = pages(viewer)
    with connection.execute_wrapper(fail):
        assert [(page.status_code, NO_DATABASE in page.text) for page in map(client.get, ("/", "/healthz"))] == [
            (503, True)
        ] * 2


def test_with_no_worker_only_the_stricter_probe_fails(db, client):
    assert [client.get(path).status_code for path in ("/healthz", "/healthz/workers")] == [200, 503]


def test_two_unrelated_texts_at_the_limit_are_diffed(apply, pages, viewer):
    rng = random.Random(0)
    old, new = ("".join(rng.choices(["ant ", "bee ", "cat ", "dog\n"], k=250_000)) for _ in range(2))
    assert (
        pages(viewer).get(propose(apply(components={"rules": old}).scenario, new).get_absolute_url()).status_code == 200
    )
