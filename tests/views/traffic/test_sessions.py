import pytest
from pytest_django.asserts import assertContains

from evolution.models import Problem, Trace
from tests.support.page_forms import form_with
from tests.support.traffic import report

SESSIONS, MAKE = "/scenarios/quiz/traffic/sessions/", "/scenarios/quiz/traffic/problems/"


@pytest.fixture
def served(scenario):
    report(
        scenario,
        {"session": "a", "input": "Été 100%", "output": "Yes", "passed": True, "tags": ["vip", "eu"]},
        {"session": "b", "input": "Refund?", "passed": False, "tags": ["vip"], "variables": {"firm": 'The "Best"'}},
        {"session": "c", "input": "Other", "expected": "No", "tags": ["vip-2"], "user": "jo"},
    )
    return scenario


def made():
    return {each.input: (each.expected, each.extra) for each in Problem.objects.filter(origin="traffic")}


def test_sessions_are_found_by_any_text_and_by_whole_tags(served, pages, viewer):
    def found(**query):
        return "".join(sorted(each.key for each in pages(viewer).get(SESSIONS, query).context["page"].rows))

    assert [found(text=text) for text in ("éTÉ", "%", "REFUND", 'the "best', "jo", "none")] == [*"aabbc", ""]
    assert [found(tag=tag) for tag in ("vip", "eu", "vi")] == ["ab", "a", ""]


def test_problems_are_counted_first_and_then_made_with_the_typed_answers(served, pages, reviewer):
    client, asked = pages(reviewer), f"answer-{Trace.objects.get(input='Refund?').pk}"
    page = client.get(f"{MAKE}?tag=vip")
    assert (len(page.context["plan"].ready), len(page.context["plan"].unanswered)) == (1, 1)
    assertContains(page, f'name="{asked}"')
    assert made() == {}
    report(served, {"session": "later", "input": "Unseen", "expected": "No", "tags": ["vip"]})
    for _ in range(2):
        client.post(f"{MAKE}?tag=vip", {"newest": page.context["form"]["newest"].value(), asked: "Granted"})
    assert made() == {"Été 100%": ("Yes", {}), "Refund?": ("Granted", {"firm": 'The "Best"'})}


def test_one_trace_with_no_answer_leads_to_the_question(served, pages, reviewer):
    trace = Trace.objects.get(input="Refund?").pk
    page = pages(reviewer).post(MAKE, {"trace": trace}, follow=True)
    assert form_with(f"answer-{trace}", page)
