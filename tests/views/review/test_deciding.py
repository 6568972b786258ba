"""The first screen of a proposal: its title, its one verdict, and what Approve will do."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from evolution.core.components import ComponentKind
from evolution.core.content import Content
from evolution.core.review.diffs import fold, word_diff
from evolution.core.review.edit_lists import list_edits
from evolution.core.review.titles import quoting_title
from evolution.models import SYSTEM
from evolution.queries.review.changes import ComponentChange
from evolution.queries.review.edits import EditReview
from evolution.workflows.review.revisions import request_changes
from evolution.workflows.search.measurements import measure_edits
from evolution.workflows.traffic.tuning import start_cycle
from tests.support.page_forms import form_on
from tests.support.quiz import TOPICS
from tests.support.scenarios import finish, propose, search
from tests.support.traffic import report, sessions

KNOWS_ALL = "\n".join(f"Know about {topic}." for topic in TOPICS)
LONG = "When a customer asks about an order that has not arrived after a week, offer {} before anything else."


def scored(scenario, rules):
    return finish(propose(scenario, rules).evidence_run).proposal


@pytest.fixture
def press_approve(pages, reviewer):
    def press(proposal, **changes):
        client, address = pages(reviewer), proposal.get_absolute_url()
        return client.post(f"{address}approve/", form_on(client.get(address), "/approve/") | changes)

    return press


@pytest.mark.parametrize(
    ("old", "new", "title"),
    [
        ("Be brief.", "Be brief.\n## Refunds\n- Never promise one.", "Add “Never promise one”, and 1 more edit"),
        ("Be brief.\nNever guess.", "Be brief.", "Remove “Never guess”"),
        ("Send it to billing.", "Send it to trust.", "Change “Send it to billing” to “Send it to trust”"),
        (
            LONG.format("a refund"),
            LONG.format("a voucher"),
            "Change “…offer a refund before anything else” to “…offer a voucher before anything else”",
        ),
        ("1. Never guess.\n2. Be very kind.", "1. Be very kind.", "Remove “Never guess”, and 1 more edit"),
        ("Never guess at it.\nBe kind.\nAsk.", "Be kind.\nAsk.\nNever guess at it.", ""),
        ("Be brief.", "Be brief.\nWrite to ann@example.com.", ""),
        ("Be brief.", "Be brief.\n" + "要" * 300, f"Add “{'要' * 64}”"),
    ],
)
def test_a_title_quotes_what_changes(old, new, title):
    edits = list_edits(Content({"rules": old}), Content({"rules": new}), {"rules": ComponentKind.RULES}).edits
    assert quoting_title(edits) == title


def test_a_title_quotes_a_description_without_its_json():
    old, new = (Content({"reply": json.dumps({"description": text})}) for text in ("A queue.", 'A queue,\nor "none".'))
    edits = list_edits(old, new, {"reply": ComponentKind.RESPONSE_SCHEMA}).edits
    assert quoting_title(edits) == 'Change “A queue” to “A queue, or "none"”'


def test_a_title_counts_worked_examples_and_quotes_none():
    lines = '{"input": "a", "output": "b"}\n{"input": "c", "output": "d"}\n'
    edits = list_edits(Content({"shots": ""}), Content({"shots": lines}), {"shots": ComponentKind.EXAMPLES}).edits
    assert quoting_title(edits) == "Add 2 worked examples"


def test_a_change_at_the_end_of_a_long_paragraph_is_not_pushed_off_the_screen():
    old = " ".join(LONG.format(f"option {number}") for number in range(40))
    folded, shown = fold(word_diff(old, f"{old} Be kind."))
    assert (folded.folded_lines, shown.folded_lines) == (1, 0)
    assert sum(len(span.text) for span in shown.spans) < 400


def test_a_searchs_proposal_says_which_failures_it_is_for(apply, pages, viewer):
    proposal = search(apply(gepa={"max_reflection_calls": 1}).scenario).proposal
    page = pages(viewer).get(proposal.get_absolute_url())
    why = page.text.partition('aria-label="Why it was proposed"')[2].partition("</section>")[0]
    assert page.context["review"].failures[0].problem.input in why
    assert "tried 1 change" in proposal.note


@pytest.mark.parametrize(
    ("live", "new", "tone", "figure"),
    [
        ("Answer.", KNOWS_ALL, "success", "0.0% → 100.0%"),
        (KNOWS_ALL, "Answer.", "error", "100.0% → 0.0%"),
        ("Answer.", "Know about ants.", "warning", "0.0% → 16.7%"),
    ],
)
def test_the_verdict_has_one_figure(apply, pages, viewer, live, new, tone, figure):
    proposal = scored(apply(components={"rules": live}).scenario, new)
    conclusion = pages(viewer).get(proposal.get_absolute_url()).context["conclusion"]
    assert (conclusion.tone, conclusion.figure) == (tone, figure)


@pytest.mark.parametrize("evolution", [{"test": []}, {"evaluate": "contains"}])
def test_a_gain_that_is_unsealed_or_out_of_date_is_not_good_news(apply, pages, viewer, evolution):
    proposal = scored(apply(evolution={"test": []} if "test" in evolution else {}).scenario, KNOWS_ALL)
    apply(evolution=evolution)
    assert pages(viewer).get(proposal.get_absolute_url()).context["conclusion"].tone == "warning"


def test_a_proposal_has_no_figure_until_it_is_scored(scenario, pages, viewer):
    assert pages(viewer).get(propose(scenario).get_absolute_url()).context["conclusion"].figure == ""


def test_the_page_goes_on_to_a_revision_once_it_is_written(scenario, quiz, pages, reviewer):
    quiz.rewrite = lambda _request: "```\nKnow about ants and bees.\n```"
    proposal, client = scored(scenario, "Know about ants."), pages(reviewer)
    run = request_changes(actor=reviewer, proposal=proposal, reason="Add one more.")
    poll = f"{proposal.get_absolute_url()}revision/?runs={run.pk}"
    assert f'hx-get="{poll}"' in client.get(proposal.get_absolute_url()).text
    assert client.get(poll).status_code == 204
    finish(run)
    assert client.get(poll)["HX-Redirect"] == proposal.successors.get().get_absolute_url()


def test_a_harmful_edit_has_a_negative_figure(apply, reviewer):
    proposal = scored(apply(components={"rules": "Know about ants.\nAnswer."}).scenario, "Answer.")
    finish(measure_edits(actor=reviewer, proposal=proposal, budget=100))
    [effect] = EditReview(proposal).effects.values()
    assert effect.gain.low < effect.gain.value == -effect.result.change.value < 0


@pytest.mark.parametrize(
    ("number", "age", "changes", "shares"),
    [
        (200, 0, {}, [50, 100]),
        (200, 0, {"is_staged": "false"}, [100]),
        (200, 0, {"stages": "5%, 20%"}, [5, 20]),
        (199, 0, {}, [100]),
        (200, 8, {}, [100]),
    ],
)
def test_approve_starts_a_canary_where_traffic_is_enough(scenario, press_approve, number, age, changes, shares):
    report(scenario, *sessions(number, 0.5, at=(timezone.now() - timedelta(days=age)).isoformat()))
    press_approve(scored(scenario, KNOWS_ALL), **changes)
    terms = scenario.rollouts.get().terms
    assert [terms.traffic, *terms.stages] == shares


def test_limits_are_shown_and_typed_as_percentages(scenario, pages, reviewer, press_approve):
    report(scenario, *sessions(60, 0.6, latency_ms=100))
    proposal = start_cycle(actor=SYSTEM, scenario=scenario).proposal
    shown = form_on(pages(reviewer).get(proposal.get_absolute_url()), "/approve/")
    assert float(shown["pass_rate_percent"]) == pytest.approx(100 * proposal.projection["pass_rate"]["low"], abs=0.01)

    for slip in ({"pass_rate_percent": "0.55"}, {"margin_percent": "0.05"}, {"is_staged": "true", "stages": ""}):
        assert press_approve(proposal, **slip).status_code == 422
    press_approve(proposal, pass_rate_percent="55", margin_percent="3", avg_latency_ms="", retries="")
    terms = scenario.rollouts.get().terms
    assert (terms.floors, terms.margin) == ({"pass_rate": 0.55}, 0.03)


@pytest.mark.parametrize(
    ("after", "counts"),
    [
        ("Send refunds to shipping.\nSend parcels to billing.\n", (2, 2)),
        ("Send refunds to trust.\nSend parcels to shipping.\nSend every invoice to billing.\n", (6, 1)),
    ],
)
def test_a_diffs_heading_counts_the_words_that_it_marks(after, counts):
    change = ComponentChange("rules", "Send refunds to billing.\nSend parcels to shipping.\n", after)
    assert (change.words_added, change.words_removed) == counts
