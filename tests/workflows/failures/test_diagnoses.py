import json
import re
from html import unescape

import pytest
from django.core.management import CommandError

from evolution.agents import connections
from evolution.agents.chat import Outage, Overflow
from evolution.core.errors import Forbidden, Invalid, Stale
from evolution.core.problems import Split
from evolution.models import SYSTEM, FailureMode, Occurrence, Purpose, Reading, Trace
from evolution.queries.failures.modes import Failures, reasons_for
from evolution.queries.failures.plans import plan_diagnosis
from evolution.queries.search.seal import seen_sessions
from evolution.queries.traffic.chat import conversation_of
from evolution.workflows.failures.diagnoses import start_diagnosis
from evolution.workflows.failures.modes import confirm_mode, dismiss_mode, merge_mode, rename_mode
from evolution.workflows.ratings.imports import record_ratings
from evolution.workflows.ratings.ratings import rate
from evolution.workflows.scenarios.curation import problems_from_traces
from evolution.workflows.search.runs import cancel_run, resume_run
from evolution.workflows.traffic.erasure import drop_old_texts, erase_session
from tests.support.audits import POLICY, REPLIES, Auditor, conversation, conversations, diagnose, findings_in, groups_in
from tests.support.scenarios import UNUSED_URL, finish
from tests.support.traffic import report

SEEN = re.compile(r'name="seen" value="(.*?)"')
PRICED = {"models": {"task": {"url": UNUSED_URL, "model": "quiz", "price": {"input": 1000, "output": 1000}}}}


@pytest.fixture
def auditor(quiz, monkeypatch):
    model = Auditor()
    monkeypatch.setattr(connections, "connect", lambda endpoint, stop: model)
    return model


@pytest.fixture
def shop(scenario, auditor):
    report(scenario, *conversations(fine=3, late=3, invented=2, curt=1, misled=1))
    return scenario


def rates(scenario):
    return {each.mode.name: each.rate.value for each in Failures(scenario).modes}


def mode_named(name):
    return FailureMode.objects.get(name=name)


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
    assert conversation_of(occurrence.trace)[occurrence.message]["content"] == occurrence.quote == REPLIES["late"]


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
    assert conversation_of(occurrence.trace)[occurrence.message]["content"] == REPLIES["late"]


def test_an_empty_result_of_a_tool_is_read_too(scenario, auditor):
    logged = conversation("empty", "late")
    logged["transcript"][3]["content"] = ""
    report(scenario, logged)

    diagnose(scenario)

    assert "## Message 3, tool" in auditor.readings[0]
    assert conversation_of(Trace.objects.get())[3]["role"] == "tool"


def test_a_failed_session_is_listed_with_its_reason(scenario, reviewer, pages):
    report(scenario, {"session": "a", "passed": False, "feedback": "Too slow."}, {"session": "b", "error": "It broke."})
    report(scenario, {"session": "c", "passed": True, "feedback": "Lovely."})

    reasons = pages(reviewer).get("/scenarios/quiz/traffic/sessions/").context["reasons"]

    assert sorted(reasons.values()) == ["It ended in an error. It broke.", "Too slow."]


def test_complaints_are_read_first_and_do_not_raise_the_rate(scenario, auditor):
    report(scenario, *conversations(fine=90), *(each | {"passed": False} for each in conversations(late=10)))

    run = diagnose(scenario, sessions=30)

    [ranked] = Failures(scenario).modes
    assert (run.readings.count(), ranked.sessions) == (30, 10)
    assert "refunded" in auditor.readings[0]
    assert ranked.rate.low < 0.1 < ranked.rate.high < 10 / 30

    diagnose(scenario)

    assert rates(scenario) == {"Refunds too late": 0.1}


def test_a_later_diagnosis_reads_only_what_is_new_and_adds_no_twin(shop, auditor):
    diagnose(shop)
    assert diagnose(shop).readings.count() == 0
    report(shop, *conversations("new-", late=2), {"session": "fine-0", "iteration": 2, "output": REPLIES["late"]})
    # It forgets the known modes' numbers, and writes a name a little differently.
    loose = {"existing": None, "name": "refunds too late.", "fixable": ""}
    auditor.group = lambda request: json.dumps({"failure_modes": [each | loose for each in groups_in(request)]})

    assert diagnose(shop).readings.count() == 3
    assert rates(shop) == {"Refunds too late": 6 / 12, "Invents a carrier": 2 / 12}


def test_a_dismissed_mode_stays_dismissed_and_a_merged_one_merged(shop, reviewer, auditor):
    diagnose(shop)
    late, invented = mode_named("Refunds too late"), mode_named("Invents a carrier")
    merge_mode(actor=reviewer, mode=invented, into=late.pk)
    dismiss_mode(actor=reviewer, mode=late)
    report(shop, *conversations("new-", late=1, invented=1))

    diagnose(shop)

    [ranked] = Failures(shop).modes
    assert (ranked.mode, ranked.mode.status, ranked.sessions) == (late, "dismissed", 7)
    assert Failures(shop).rate.value == 0
    with pytest.raises(Stale):
        confirm_mode(actor=reviewer, mode=invented)
    with pytest.raises(Invalid):
        merge_mode(actor=reviewer, mode=late, into=invented.pk)


def test_reviewing_takes_a_role_and_is_logged_once_without_the_modes_words(shop, reviewer, viewer):
    diagnose(shop)
    mode = mode_named("Refunds too late")
    with pytest.raises(Forbidden):
        confirm_mode(actor=viewer, mode=mode)
    with pytest.raises(Forbidden):
        start_diagnosis(actor=viewer, scenario=shop)
    for _ in range(2):
        confirm_mode(actor=reviewer, mode=mode)
        rename_mode(actor=reviewer, mode=mode, name=" Late\nrefunds ")
    with pytest.raises(Invalid):
        rename_mode(actor=reviewer, mode=mode, name=" ")

    events = shop.events.filter(actor="reviewer", subject=str(mode)).order_by("number")
    assert [each.action for each in events] == ["failure_mode.confirmed", "failure_mode.renamed"]
    assert "efunds" not in str(list(events.values()))
    assert mode_named("Late refunds").status == "confirmed"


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


def test_a_session_behind_a_held_out_problem_is_neither_read_nor_quoted(shop, auditor):
    diagnose(shop, sessions=10)
    report(shop, conversation("sealed", "late"))
    traces = Trace.objects.filter(session__key__in=["sealed", "late-0"])
    answers = dict.fromkeys(traces.values_list("pk", flat=True), "No.")
    problems_from_traces(actor=SYSTEM, scenario=shop, traces=traces, split=Split.TEST, answers=answers)

    run = diagnose(shop)

    assert (run.readings.count(), len(run.warnings)) == (0, 1)
    shown = Failures(shop).examples(mode_named("Refunds too late"))
    assert {each.reading.session.key for each in shown} == {"late-1", "late-2"}
    assert reasons_for([shop.sessions.get(key="late-0")]) == {}
    assert seen_sessions(shop) == set()


def test_erasure_takes_the_words_and_the_names_made_from_them_and_a_later_diagnosis_names_again(shop, auditor):
    diagnose(shop)
    mode, session = mode_named("Refunds too late"), shop.sessions.get(key="late-0")

    erase_session(actor=SYSTEM, session=session, reason="Asked to.")

    assert set(session.readings.values_list("reason", "occurrences__quote", "occurrences__description")) == {("",) * 3}
    assert rates(shop) == {"": 0.3, "Invents a carrier": 0.2}
    report(shop, conversation("new", "late"))
    named = {"existing": mode.pk, "name": "Late refunds", "test": "It is late.", "findings": [1]}
    auditor.group = lambda request: json.dumps({"failure_modes": [named]})
    diagnose(shop)
    assert mode_named("Late refunds") == mode
    assert session not in mode.sources.all()


def test_a_session_that_is_erased_before_its_turn_is_not_sent(shop, auditor):
    run = start_diagnosis(actor=SYSTEM, scenario=shop)
    erase_session(actor=SYSTEM, session=shop.sessions.get(key="late-0"), reason="Asked to.")

    assert finish(run).status == "succeeded"
    assert (len(auditor.readings), Failures(shop).rate.n) == (9, 9)


def test_what_the_model_writes_is_redacted_and_goes_with_the_traces_texts(apply, auditor):
    scenario = apply(traces={"redact": ["email"], "keep_days": 1}).scenario
    report(scenario, conversation("old", "late", at="2019-01-01T00:00:00Z"))
    read, group = auditor.read, auditor.group
    auditor.read = lambda request: read(request).replace("too late", "ann@example.com")
    auditor.group = lambda request: group(request).replace("[email]", "bob@example.com")

    diagnose(scenario)

    assert reasons_for(list(scenario.sessions.all())) == {scenario.sessions.get().pk: "Refunds [email]"}
    assert "@" not in str([list(table.objects.values()) for table in (FailureMode, Reading, Occurrence)])
    drop_old_texts(scenario)
    assert (Occurrence.objects.get().quote, Reading.objects.get().reason) == ("", "")
    assert rates(scenario) == {"Refunds [email]": 1}


def test_ratings_that_were_not_drawn_at_random_correct_no_rate(shop, reviewer):
    report(shop, *conversations("more-", late=20))
    diagnose(shop)
    unrated = Failures(shop)
    before = unrated.rate, unrated.modes[0].rate, unrated.basis
    passed = [{"session": each.key, "passed": True} for each in shop.sessions.all()]
    record_ratings(actor=reviewer, scenario=shop, reports=passed)

    failures = Failures(shop)

    assert (failures.rate, failures.modes[0].rate) == before[:2]
    assert failures.basis != before[2]


def test_random_ratings_take_false_findings_from_a_mode_and_add_missed_ones_to_the_whole(scenario, auditor, reviewer):
    report(scenario, *conversations(late=8, fine=32))
    diagnose(scenario)
    found = Failures(scenario).modes[0].rate
    failed = {"late-0", "late-1", *(f"fine-{n}" for n in range(14))}
    for trace in Trace.objects.all():
        rate(actor=reviewer, output=trace, passed=trace.session.key not in failed, is_random=True)

    failures = Failures(scenario)

    assert (found.value, failures.modes[0].rate.value) == pytest.approx((8 / 40, 2 / 40))
    assert failures.modes[0].rate.low < found.low
    assert (failures.rate.value, failures.rate.n) == pytest.approx((16 / 40, 40))


def test_the_api_starts_a_diagnosis_and_reviews_its_modes(shop, reviewer, api):
    assert api(reviewer, "scenarios/quiz/diagnoses", {"sessions": 0}).status_code == Invalid.status
    assert api(reviewer, "scenarios/quiz/diagnoses/plan?sessions=4").json()["sessions"] == 4
    started = api(reviewer, "scenarios/quiz/diagnoses", {}).json()
    finish(shop.runs.get(pk=started["id"]))

    late, invented = api(reviewer, "scenarios/quiz/failure-modes").json()["failure_modes"]

    assert api(reviewer, f"runs/{started['id']}").json()["status"] == "succeeded"
    assert (late["status"], late["fixable"], late["component"], late["sessions"]) == ("open", "prompt", "rules", 3)
    assert api(reviewer, f"failure-modes/{late['id']}/rename", {"name": "Late"}).json()["name"] == "Late"
    assert api(reviewer, f"failure-modes/{invented['id']}/merge", {"into": late["id"]}).json()["sessions"] == 5
    assert len(api(reviewer, f"failure-modes/{invented['id']}/examples").json()["examples"]) == 5
    assert api(reviewer, f"failure-modes/{late['id']}/dismiss", {}).json()["status"] == "dismissed"
    assert api(reviewer, f"failure-modes/{late['id']}/confirm", {}).json()["status"] == "confirmed"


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


def test_the_rate_page_offers_the_sessions_that_were_read_at_random(shop, reviewer, pages):
    run, client = diagnose(shop, sessions=2), pages(reviewer)

    draw = client.get("/scenarios/quiz/rate/?from=diagnosed").context["draw"]

    assert run.readings.filter(trace=draw.trace).exists()
    assert client.post(f"/draws/{draw.pk}/", {"passed": "true", "from": "diagnosed"}).url.endswith("from=diagnosed")
