import json

import pytest
from django.core.management import CommandError

from evolution.agents.chat import Outage, Overflow
from evolution.core.errors import Stale
from evolution.models import SYSTEM, Occurrence, Purpose, Trace
from evolution.queries.failures.modes import Failures
from evolution.queries.failures.plans import plan_diagnosis
from evolution.queries.traffic.chat import conversation_of
from evolution.workflows.search.runs import cancel_run, resume_run
from tests.support.audits import (
    MESSAGE,
    POLICY,
    REPLIES,
    conversation,
    conversations,
    diagnose,
    findings_in,
    groups_in,
    rates,
)
from tests.support.scenarios import UNUSED_URL, finish
from tests.support.traffic import report

PRICED = {"models": {"task": {"url": UNUSED_URL, "model": "quiz", "price": {"input": 1000, "output": 1000}}}}


def failing_with(error):
    def fail(request):
        raise error

    return fail


def test_only_material_mistakes_that_are_not_the_customers_form_modes(shop):
    run = diagnose(shop)

    failures = Failures(shop)
    assert run.status == "succeeded"
    assert list(rates(shop).items()) == [("Refunds too late", 0.3), ("Invents a carrier", 0.2)]
    assert (failures.rate.value, failures.counts["breaches"], failures.counts["customers"]) == (0.5, 1, 1)
    assert failures.modes[0].rate.low < 0.3 < failures.modes[0].rate.high
    assert (run.ledger.get().purpose, run.spent.calls) == (Purpose.DIAGNOSIS, 11)


def test_a_session_is_read_whole_beside_its_instructions_and_tools(apply, auditor):
    tools = json.dumps([{"type": "function", "function": {"name": "get_order", "description": "Finds an order."}}])
    scenario = apply(components={"rules": "Today's rules.", "tools": tools}, kinds={"tools": "tools"}).scenario
    report(scenario, conversation("old", "late", at="2019-01-01T00:00:00Z"))

    diagnose(scenario)

    [request] = auditor.readings
    assert all(words in request for words in (POLICY, "Finds an order.", "age_in_days", "Goodbye."))
    assert "Today's rules." not in request
    occurrence = Occurrence.objects.get()
    assert conversation_of(occurrence.trace)[occurrence.message].words == occurrence.quote == REPLIES["late"]


def test_a_live_conversation_is_read_once_and_its_mistake_placed_in_its_turn(apply, auditor):
    scenario = apply(components={"rules": POLICY}, traces={"sessions": "conversation"}).scenario
    history = []
    for turn, (asked, reply) in enumerate([("Hello.", "Good day."), ("Refund?", REPLIES["late"]), ("Bye.", "Bye!")], 1):
        history = [*history, {"role": "user", "content": asked}]
        report(scenario, {"session": "live", "turn": turn, "input": history, "output": reply})
        history = [*history, {"role": "assistant", "content": reply}]

    diagnose(scenario)

    [request] = auditor.readings
    assert (request.count("Good day."), request.count(POLICY), request.count("Bye!")) == (1, 1, 1)
    occurrence = Occurrence.objects.get()
    assert occurrence.trace.turn == 2
    assert conversation_of(occurrence.trace)[occurrence.message].words == REPLIES["late"]


def test_an_empty_result_of_a_tool_is_read_too(scenario, auditor):
    logged = conversation("empty", "late")
    logged["transcript"][3]["content"] = ""
    report(scenario, logged)

    diagnose(scenario)

    assert "## Message 3, tool" in auditor.readings[0]
    assert conversation_of(Trace.objects.get())[3].role == "tool"


def test_a_later_diagnosis_reads_only_what_is_new_and_adds_no_twin(shop, auditor):
    diagnose(shop)
    assert diagnose(shop).readings.count() == 0
    report(shop, *conversations("new-", late=2), {"session": "fine-0", "iteration": 2, "output": REPLIES["late"]})
    # It forgets the known modes' numbers, and writes a name a little differently.
    loose = {"existing": None, "name": "refunds too late.", "fixable": ""}
    auditor.group = lambda request: json.dumps({"failure_modes": [each | loose for each in groups_in(request)]})

    assert diagnose(shop).readings.count() == 3
    assert rates(shop) == {"Refunds too late": 6 / 12, "Invents a carrier": 2 / 12}


@pytest.mark.parametrize("reply", ["All good!", "{}", '{"findings": null}', '{"findings": [{"what": "Late."}]}', ""])
def test_unreadable_replies_never_read_as_no_failures(shop, auditor, command, reply):
    report(shop, *conversations("more-", late=30))
    auditor.read = lambda request: reply

    with pytest.raises(CommandError) as failure:
        command("diagnose", "quiz")

    assert (Failures(shop).rate, Failures(shop).unread) == (None, 40)
    assert len(auditor.readings) < 40
    assert f"tried {len(auditor.readings) // 2} sessions" in str(failure.value)


def test_a_mistake_with_an_invented_quotation_is_unread_until_a_later_diagnosis(shop, auditor, command):
    honest = auditor.read
    auditor.read = lambda request: honest(request).replace(REPLIES["invented"], "I will send it by pigeon post.")

    result = json.loads(command("diagnose", "quiz", "--json"))

    assert (result["sessions"], result["unread"]) == (10, 2)
    assert [(each["name"], each["rate"]["value"]) for each in result["failure_modes"]] == [("Refunds too late", 3 / 8)]
    auditor.read = honest
    assert diagnose(shop).readings.count() == 2
    assert Failures(shop).unread == 0


def test_a_reply_in_other_words_is_read(shop, auditor):
    def reworded(request):
        loose = {"message": "Message 99", "fault": "The Assistant", "severity": "Material mistake"}
        found = [each for each in findings_in(request) if each["what"] == "Refunds too late"]
        findings = [each | loose | {"quote": "“i have **refunded** it … day 39”"} for each in found]
        return f"<think>Hm {{}}.</think>Here it is:\n```json\n{json.dumps({'findings': findings})}\n```\nAnything else?"

    auditor.read = reworded

    diagnose(shop)

    assert set(Occurrence.objects.values_list("quote", "message")) == {("I have refunded it", 4)}


def test_readings_are_kept_and_not_counted_while_they_cannot_be_grouped(shop, auditor):
    honest, auditor.group = auditor.group, lambda request: '{"failure_modes": []}'

    run = diagnose(shop)

    assert (run.status, Failures(shop).rate) == ("paused", None)
    with pytest.raises(Stale):
        diagnose(shop)
    auditor.group = honest
    assert finish(resume_run(actor=SYSTEM, run=run)).status == "succeeded"
    assert (len(auditor.readings), Failures(shop).rate.value) == (10, 0.5)


def test_an_outage_pauses_it_and_a_cancelled_one_counts_for_nothing(shop, auditor):
    auditor.read = failing_with(Outage("It is down."))

    run = diagnose(shop)

    assert (run.status, run.readings.exclude(verdict="").count()) == ("paused", 0)
    cancel_run(actor=SYSTEM, run=run)
    assert not Failures(shop).readings.exists()


def test_findings_that_do_not_fit_one_request_are_grouped_in_several(shop, auditor):
    honest = auditor.group
    auditor.group = lambda request: (failing_with(Overflow("Long.")) if "Finding 3" in request else honest)(request)

    diagnose(shop)

    assert rates(shop) == {"Refunds too late": 0.3, "Invents a carrier": 0.2}


def test_a_session_that_does_not_fit_has_its_tools_results_shortened_or_is_unread(scenario, auditor):
    long_result, long_question = conversation("result", "late"), conversation("question", "late")
    long_result["transcript"][3]["content"] = long_question["transcript"][1]["content"] = "word " * 4000
    report(scenario, long_result, long_question)
    honest = auditor.read
    auditor.read = lambda request: (failing_with(Overflow("Long.")) if len(request) > 10_000 else honest)(request)

    run = diagnose(scenario)

    assert dict(run.readings.values_list("session__key", "verdict")) == {"result": "mistake", "question": "unreadable"}
    assert len(run.warnings) == 1


def test_no_more_than_ten_modes_are_made_of_lone_findings(scenario, auditor):
    report(scenario, *conversations(late=14))
    lone = [{"name": f"Kind {n}", "test": f"It is of kind {n}.", "findings": [n]} for n in range(1, 15)]
    auditor.group = lambda request: json.dumps({"failure_modes": lone})

    diagnose(scenario)

    failures = Failures(scenario)
    assert (len(failures.modes), failures.examples(None).count(), failures.rate.value) == (10, 4, 1)


def test_it_is_estimated_first_and_held_to_the_monthly_budget(apply, auditor, command):
    scenario = apply(evolution=PRICED, budget={"monthly": 3}).scenario
    report(scenario, *conversations(late=10))

    plan = json.loads(command("diagnose", "quiz", "--dry-run", "--json"))

    assert (plan["sessions"], auditor.readings, scenario.runs.count()) == (10, [], 0)
    assert 5 < plan["estimate"]["cost"] < 25
    run = diagnose(scenario)
    assert (run.status, run.cost) == ("paused", 3)


def test_a_later_diagnosis_is_estimated_from_what_the_earlier_cost(apply, auditor):
    scenario = apply(evolution=PRICED).scenario
    report(scenario, *conversations(late=4))
    first = diagnose(scenario)
    report(scenario, *conversations("new-", late=4))
    estimate = plan_diagnosis(scenario).estimate
    assert (estimate.cost, estimate.is_guess) == (pytest.approx(first.cost), False)


@pytest.mark.parametrize("role", ["engineer", "assistant"])
def test_a_reply_that_is_a_record_with_a_role_is_read_as_it_is(scenario, auditor, role):
    record = json.dumps({"name": "Jo", "role": role})
    report(scenario, {"session": "cv", "input": "Extract the name and the job.", "output": record})

    diagnose(scenario)

    assert MESSAGE.findall(auditor.readings[0]) == [("2", record)]


def test_the_parts_of_a_question_are_read_apart(scenario, auditor):
    parts = [{"type": "text", "text": text} for text in ("Order 12", "34 items")]
    report(scenario, {"session": "a", "input": [{"role": "user", "content": parts}], "output": "Done."})

    diagnose(scenario)

    assert "Order 12\n34 items" in auditor.readings[0]


def test_a_session_with_a_broken_tool_is_not_laid_to_the_customer(scenario, auditor):
    report(scenario, conversation("a", "misled"))
    broken = {"what": "The tool gave a wrong age.", "quote": "age_in_days", "fault": "system", "severity": "material"}
    auditor.read = lambda request: json.dumps({"findings": [*findings_in(request), broken]})

    reading = diagnose(scenario).readings.get()

    assert (reading.fault, reading.reason) == ("system", broken["what"])
    assert (Failures(scenario).counts["failing"], Failures(scenario).counts["customers"]) == (1, 0)
