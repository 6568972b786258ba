import json

from evolution.core.problems import Split
from evolution.models import SYSTEM, FailureMode, Occurrence, Reading, Trace
from evolution.queries.failures.modes import Failures, reasons_for
from evolution.queries.search.seal import seen_sessions
from evolution.workflows.failures.diagnoses import start_diagnosis
from evolution.workflows.scenarios.curation import problems_from_traces
from evolution.workflows.traffic.erasure import drop_old_texts, erase_session
from tests.support.audits import (
    conversation,
    diagnose,
    mode_named,
    rates,
)
from tests.support.scenarios import finish
from tests.support.traffic import report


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
