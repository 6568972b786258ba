import json
from datetime import timedelta

import pytest
from django.apps import apps
from django.db import IntegrityError, transaction
from django.template.loader import render_to_string
from django.utils import timezone

from evolution.core.errors import Forbidden
from evolution.core.problems import Example, Split
from evolution.core.quotations import Quotations
from evolution.models import SYSTEM, Evaluation, Notice, Problem, Run, Step, Trace
from evolution.queries.review.blockers import Findings
from evolution.queries.scenarios.exports import archive_of
from evolution.queries.search.reflection import rejected_changes
from evolution.queries.traffic.derived import DERIVED
from evolution.workflows.engine import leases
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.scenarios.curation import correct_problem, problems_from_traces
from evolution.workflows.search.measurements import measure_variant
from evolution.workflows.search.runs import end_run
from evolution.workflows.traffic.erasure import drop_old_texts, erase_session
from evolution.workflows.traffic.traces import record_traces
from tests.support.diagnoses import teaching
from tests.support.quiz import problems
from tests.support.scenarios import UNUSED_URL, approve, finish, propose, search

NAME = "Quillfeather"
SERVED = problems("served", 1)[0]
WORDS = f"{SERVED['input']} This is {NAME}, of 12 Mill Lane."


def report(scenario, key="private", **changes):
    trace = SERVED | {"session": key, "input": WORDS, "output": f"Hello {NAME}", "passed": False} | changes
    record_traces(actor=SYSTEM, scenario=scenario, reports=[trace])
    return scenario.sessions.get(key=key)


def make_problem(session, split=Split.VALIDATION):
    problems_from_traces(actor=SYSTEM, scenario=session.scenario, traces=session.traces.all(), split=split)
    return Problem.objects.get(source__session=session)


def erase(session):
    return erase_session(actor=SYSTEM, session=session, reason="They asked.").after


def tables_with(word):
    tables = apps.get_app_config("evolution").get_models()
    return {table.__name__ for table in tables if word in str(list(table.objects.values()))}


def test_the_words_leave_every_table_and_export_and_the_scores_stay(apply, tmp_path, command):
    scenario = apply(gepa={"max_reflection_calls": 2, "archive": "copies"}).scenario
    session = report(scenario)
    search(scenario)
    made = make_problem(session)
    correction = correct_problem(actor=SYSTEM, problem=made, example=Example(f"{NAME} asks.", "a"), reason="Shorter.")
    finish(propose(scenario, "Know about ants.").evidence_run)
    copy, scores = tmp_path / "copies/quiz.json", list(Evaluation.objects.values_list("pk", "score", "tokens"))
    assert (tables_with(NAME), NAME in copy.read_text()) == ({"Trace", "Problem", "Evaluation", "Step"}, True)

    assert erase(session)["problems"] == [made.pk, correction.pk]
    assert tables_with(NAME) == set()
    assert NAME not in copy.read_text() + archive_of(scenario).model_dump_json()
    assert list(Evaluation.objects.values_list("pk", "score", "tokens")) == scores
    assert not Problem.objects.in_use().filter(pk=correction.pk).exists()
    assert "is whole" in command("verify_audit")
    assert json.loads(command("optimize", "quiz", "--json"))["status"] == "succeeded"


def test_a_title_that_a_search_wrote_leaves_later_versions_and_was_never_logged_or_sent(apply, quiz, api, reviewer):
    quiz.rewrite = lambda request: teaching("ants")(request).replace("Misses ants", f"Misses {NAME}")
    notices = {"webhooks": [{"url": UNUSED_URL}]}
    scenario = apply(gepa={"strategy": "auto", "max_reflection_calls": 1}, notices=notices).scenario
    session, pk = report(scenario), search(scenario).proposal.pk
    for rules in ("Know ants.", "Know ants!"):
        edited = api(reviewer, f"proposals/{pk}/edit", {"components": {"rules": rules}}).json()
        pk = edited["id"]
    api(reviewer, "scenarios/quiz/proposals", {"components": {"rules": "Know bees."}, "title": "Mine"})
    assert (NAME in edited["title"], Notice.objects.count()) == (True, 4)

    erase(session)
    assert tables_with(NAME) == set()
    assert tables_with("Mine") == {"Proposal", "AuditEvent", "Notice"}


def test_a_later_search_is_not_told_of_changes_that_held_the_words(apply, quiz, reviewer):
    quiz.rewrite = lambda request: teaching("ants")(request).replace("Know about ants.", f"Greet {NAME}.")
    scenario = apply(gepa={"strategy": "auto", "max_reflection_calls": 1}).scenario
    session = report(scenario)
    assert search(scenario).steps.filter(outcome="lost").exists()
    reject_proposal(actor=reviewer, proposal=propose(scenario, f"Answer. {WORDS}"), reason="It quotes a customer.")

    erase(session)
    request = search(scenario).steps.first().request
    assert ("## Case" in request, NAME in request) == (True, False)


def test_a_failure_that_explained_a_rollback_leaves_later_reflections(apply, reviewer):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    session = report(scenario, variant=approve(propose(scenario, "Be rude."), reviewer).variant.name)
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="It fails.")
    search(scenario)
    assert "Step" in tables_with(NAME)
    erase(session)
    assert tables_with(NAME) == set()


def test_the_page_names_what_still_holds_the_words(apply, pages, admin):
    scenario = apply(evolution={"train": [*problems("train", 12), {"input": WORDS, "expected": "a"}]}).scenario
    session, kept = report(scenario), Problem.objects.get(input=WORDS)
    quoting = propose(scenario, f"When this is {NAME} of 12 Mill Lane, be kind.").variant
    other = propose(scenario, "Be kind.").variant
    for _ in range(2):
        page = pages(admin).post(f"/sessions/{session.pk}/erase/", {"reason": "They asked."}, follow=True).text
    assert [each.get_absolute_url() in page for each in (quoting, kept, other)] == [True, True, False]
    assert scenario.events.filter(action="session.erased").count() == 1


def test_a_providers_error_that_repeats_the_words_is_erased_and_never_audited(scenario):
    session = report(scenario)
    make_problem(session)
    run = measure_variant(actor=SYSTEM, variant=scenario.variants.get(), split=Split.VALIDATION)
    end_run(SYSTEM, run, Run.Status.FAILED, cause=f"The model answered 400: “Flagged: {WORDS}”")
    assert tables_with(NAME) == {"Trace", "Problem", "Run"}
    erase(session)
    assert tables_with(NAME) == set()


def test_a_proposal_that_keeps_the_erased_words_is_blocked(scenario):
    session, quote = report(scenario), f"When this is {NAME} of 12 Mill Lane, be kind."
    earlier = propose(scenario, quote)
    erase(session)
    proposals = [earlier, propose(scenario, f"{quote} Be brief."), propose(scenario, "Be kind.")]
    kinds = [[blocker.kind for blocker in Findings(each).blockers] for each in proposals]
    assert ["quotes_erased" in each for each in kinds] == [True, True, False]


def test_reflection_is_not_told_of_a_change_that_removes_erased_words(scenario, reviewer):
    session = report(scenario)
    approve(propose(scenario, f"Remember: {WORDS}"), reviewer)
    reject_proposal(actor=reviewer, proposal=propose(scenario, "Be brief."), reason="Too short.")
    approve(propose(scenario, "Be kind."), reviewer)
    assert NAME in str(rejected_changes(scenario, "rules"))
    erase(session)
    assert NAME not in str(rejected_changes(scenario, "rules"))


def test_only_an_admin_may_erase(scenario, reviewer):
    with pytest.raises(Forbidden):
        erase_session(actor=reviewer, session=report(scenario), reason="They asked.")


CHAT = [{"role": "user", "content": WORDS}, {"role": "assistant", "content": f"Hello {NAME}"}]


@pytest.mark.parametrize("given", [WORDS, CHAT])
def test_a_problem_is_found_after_the_sessions_texts_have_aged_out(apply, given):
    scenario = apply(traces={"keep_days": 30}).scenario
    session = report(scenario, input=given, at=(timezone.now() - timedelta(days=31)).isoformat())
    make_problem(session)
    drop_old_texts(scenario)
    assert tables_with(NAME) == {"Problem"}
    erase(session)
    assert tables_with(NAME) == set()


def test_another_sessions_problem_with_the_same_input_stays(apply):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    kept = make_problem(report(scenario, "another"), Split.TRAIN)
    session = report(scenario)
    search(scenario)
    done = erase(session)
    assert (done["problems"], done["problems_alike"]) == ([], [kept.pk])
    assert Problem.objects.in_use().get(pk=kept.pk).input == WORDS


def test_served_inputs_that_stood_in_for_a_training_split_are_erased(apply):
    scenario = apply(evolution={"train": None}, gepa={"max_reflection_calls": 1}).scenario
    session = report(scenario, passed=None)
    search(scenario)
    assert "Problem" in tables_with(NAME)
    erase(session)
    assert tables_with(NAME) == set()


@pytest.mark.parametrize("strategy", ["auto", "classic"])
def test_a_search_can_be_read_and_followed_after_its_steps_are_erased(apply, pages, admin, strategy):
    scenario = apply(gepa={"strategy": strategy, "max_reflection_calls": 4}).scenario
    session = report(scenario)
    make_problem(session, Split.TRAIN)
    run = search(scenario)
    assert erase(session)["reflections"]
    for page in filter(None, [run, *run.steps.all(), run.proposal]):
        assert pages(admin).get(page.get_absolute_url()).status_code == 200
    assert (search(scenario).status, tables_with(NAME)) == (Run.Status.SUCCEEDED, set())


def test_the_page_shows_what_will_go_and_erases_no_more_than_it_showed(scenario, pages, admin):
    session, client = report(scenario), pages(admin)
    path = f"/sessions/{session.pk}/erase/"
    assert client.get(path).context["done"]["problems"] == []
    made = make_problem(session)
    client.post(path, {"reason": "They asked.", "seen": '{"problems": []}'})
    assert tables_with(NAME) == {"Trace", "Problem"}
    assert client.get(path).context["done"]["problems"] == [made.pk]
    client.post(path, {"reason": "They asked.", "seen": f'{{"problems": [{made.pk}]}}'})
    assert tables_with(NAME) == set()


def test_an_answer_in_flight_does_not_bring_the_words_back(scenario, monkeypatch):
    session, record = report(scenario), leases.record
    make_problem(session)
    run = measure_variant(actor=SYSTEM, variant=scenario.variants.get(), split=Split.VALIDATION)

    def erase_first(run, lease, answers, *others, **options):
        if any(NAME in call.problem.input for call, _ in answers):
            erase(session)
            run.refresh_from_db()
        record(run, lease, answers, *others, **options)

    monkeypatch.setattr(leases, "record", erase_first)
    assert (finish(run).status, tables_with(NAME)) == (Run.Status.CANCELLED, set())


def test_an_erasure_from_before_copies_were_erased_can_be_finished(apply):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    session = report(scenario)
    search(scenario)
    session.traces.update(**Trace.no_body())
    scenario.sessions.update(erased_at=timezone.now())
    erase(session)
    assert tables_with(NAME) == set()


def test_the_same_words_in_another_session_never_revive_the_erased_problem(apply):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    erased = make_problem(report(scenario))
    erase(scenario.sessions.get())
    again = report(scenario, "another")
    conversion = problems_from_traces(actor=SYSTEM, scenario=scenario, traces=again.traces.all(), split=Split.TRAIN)
    assert (conversion.added, search(scenario).status) == (0, Run.Status.SUCCEEDED)
    assert not Problem.objects.in_use().filter(pk=erased.pk).exists()
    assert not any(erased.pk in step.minibatch for step in Step.objects.all())


def test_the_database_allows_an_audited_blanking_and_nothing_else(scenario):
    session = report(scenario)
    made = make_problem(session)
    finish(propose(scenario, "Know about ants.").evidence_run)
    erase(session)
    erased, others = Evaluation.objects.filter(problem=made), Evaluation.objects.exclude(problem=made)

    def under_anothers_erasure():
        Problem.objects.update(erasure=scenario.events.get(action="session.erased"))
        others.update(**Evaluation.BLANKS)

    assert erased.update(**Evaluation.BLANKS) == 2
    for change in (
        lambda: erased.update(score=0.5),
        lambda: erased.update(tokens=None),
        lambda: erased.update(output="Other words."),
        lambda: erased.update(score=None, error="[Erased.]"),
        lambda: erased._raw_delete("default"),
        lambda: others.update(**Evaluation.BLANKS),
        under_anothers_erasure,
    ):
        with pytest.raises(IntegrityError, match="history"), transaction.atomic():
            change()


@pytest.mark.parametrize(
    ("prompt", "is_quoting"),
    [
        ("If MY  parcel never reached Mill lane, refund it.", True),
        ("Write to ada@example.org.", True),
        ("Order 44172 is special.", True),
        ("Never charge 4111 1111 1111 1234 again.", True),
        ("Never charge 4111-1111-1111-1234 again.", True),
        ("如果我的包裹没有到，就退款。", True),
        (json.dumps({"input": "Write to\nada@example.org", "output": "Yes"}) + "\n{}", True),
        (json.dumps([{"description": "我的包裹没有到"}], indent=1), True),
        ("A parcel that never came gets a refund.", False),
        ("Always say: thank you for writing to us.", False),
    ],
)
def test_a_quotation_is_a_phrase_or_an_identifier_that_the_prompt_did_not_supply(prompt, is_quoting):
    texts = [
        "My parcel never reached Mill Lane. Order 44172, ada@example.org",
        "My card is 4111 1111 1111 1234, and I want it refunded",
        "我的包裹没有到",
        "Thank you for writing to us",
    ]
    quotations = Quotations(texts, public=["Begin with “Thank you for writing to us”."])
    assert bool(quotations.found_in(prompt)) == is_quoting


CONTEXT = {"variables": {"name": NAME}, "transcript": [{"role": "tool", "name": "crm", "content": NAME}]}


def test_the_context_is_erased_with_its_copies(apply):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    session = report(scenario, **SERVED | CONTEXT, output="Hello", user=NAME, tags=[NAME])
    search(scenario)
    assert tables_with(NAME) >= {"Trace", "Problem", "Step"}
    erase(session)
    report(scenario, iteration=2, **CONTEXT, user=NAME, tags=[NAME])
    assert tables_with(NAME) == set()


def test_the_context_is_trimmed(apply):
    scenario = apply(traces={"keep_days": 1}).scenario
    report(scenario, **CONTEXT, user=NAME, tags=[NAME], at=timezone.now() - timedelta(days=2))
    drop_old_texts(scenario)
    assert tables_with(NAME) == set()


@pytest.mark.parametrize("name", [each.name for each in DERIVED if each.name not in ("problems", "occurrences")])
def test_the_page_tells_of_every_table_that_an_erasure_changes(name):
    without, with_rows = (render_to_string("traffic/_erasure.html", {"done": {name: count}}) for count in (0, 7))
    assert without != with_rows
