"""From a diagnosed failure mode to a fix, its rate afterwards, and the loop that does this every week."""

import json
from datetime import timedelta
from itertools import count

import pytest
from django.core.management import CommandError
from django.utils import timezone
from pytest_django.asserts import assertContains

from evolution.agents import connections, simulated
from evolution.core.content import Content
from evolution.core.inputs import turns_of
from evolution.core.problems import Example, Split
from evolution.core.requests import request_for
from evolution.core.search.fixes import MISTAKE, MISTAKEN_REPLY, SOUND_REPLY, WHY_WRONG
from evolution.core.settings.evolution import Evolution
from evolution.models import SYSTEM, Evaluation, Problem, Run, Session, Step, Trace
from evolution.queries.failures.fixes import result_of_fix, shipped_fixes
from evolution.queries.failures.modes import Failures
from evolution.queries.failures.problems import problems_for
from evolution.queries.review.blockers import Findings
from evolution.queries.review.edits import EditReview
from evolution.queries.traffic.chat import conversation_of
from evolution.workflows.failures.diagnoses import start_diagnosis
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.review.revisions import edit_proposal
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.scenarios.curation import add_problems, set_must_pass
from evolution.workflows.search.continuous import advance_loop, round_obstacle
from evolution.workflows.search.measurements import measure_edits, measure_variant, score_proposal
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.runs import pause_run, resume_run, start_search
from evolution.workflows.traffic.erasure import erase_session
from evolution.workflows.traffic.traces import record_traces
from tests.support.markup import marked
from tests.support.scenarios import approve, finish
from tests.support.traffic import report

numbers = count()


@pytest.fixture
def router(apply, monkeypatch):
    """The quiz's scenario with the ticket router for its models, so that its own problems are not about the failure."""
    monkeypatch.setattr(simulated, "SECONDS_PER_CALL", 0)
    monkeypatch.setattr("evolution.agents.simulated_tickets.chance_of_a_slip", lambda prompt: 0)
    monkeypatch.setattr(connections, "connect", lambda endpoint, stop: simulated.SimulatedModel())
    notices = {"email": ["team@example.com"]}
    return apply(gepa={"max_metric_calls": 200, "continuous": {"every_days": 7}}, notices=notices).scenario


def serve(scenario, *, wrong, right, **fields):
    mistake = {"output": "billing", "feedback": "The right queue is trust."}
    rows = [("chargeback", mistake)] * wrong + [("invoice", {"output": "billing"})] * right
    reports = [{"session": (n := next(numbers)), "input": f"My {topic}, {n}"} | row | fields for topic, row in rows]
    record_traces(actor=SYSTEM, scenario=scenario, reports=reports)


def diagnosed(scenario, **traffic):
    serve(scenario, **traffic)
    finish(start_diagnosis(actor=SYSTEM, scenario=scenario))
    return scenario.failure_modes.first()


def fix(mode):
    return start_search(actor=SYSTEM, scenario=mode.scenario, options=SearchOptions(fix=mode.pk))


@pytest.fixture
def mode(router):
    return diagnosed(router, wrong=15, right=15)


def test_a_fix_is_tested_on_unread_sessions_and_leaves_the_scenario_as_it_was(mode, command, pages, reviewer):
    scenario = mode.scenario
    before = scenario.settings, list(scenario.problems.in_use()), scenario.problems.count()
    assertContains(pages(reviewer).get(mode.get_absolute_url()), f"?fix={mode.pk}")
    assert pages(reviewer).get(f"/scenarios/quiz/runs/new/?fix={mode.pk}").context["plan"].fixes == mode
    command("optimize", "quiz", "--fix", mode.pk, "--dry-run")
    assert scenario.problems.count() == before[2]
    run = Run.objects.get(pk=json.loads(command("optimize", "quiz", "--fix", mode.pk, "--json"))["id"])
    findings = Findings(proposal := run.proposal)
    result = result_of_fix(proposal, findings.evidence)
    assert (proposal.title, findings.blockers, findings.projection) == (f"Fix “{mode.name}”", [], {})
    assert (result.rate.value, result.replayed, result.before, result.after, result.harmed) == (0.5, 6, 6, 0, 0)
    assert (result.is_clear, result.is_sealed) == (True, True)
    requests = "".join(Step.objects.values_list("request", flat=True))
    assert not any(f"{each.input}\n" in requests for each in Problem.objects.filter(pk__in=run.problems(Split.TEST)))
    assert (run.scenario.settings, list(scenario.problems.in_use())) == before[:2]
    assert pages(reviewer).get(proposal.get_absolute_url()).context["conclusion"].tone == "success"


def test_a_fix_has_one_verdict_on_its_page_in_the_command_and_in_the_api(mode, command, pages, api, reviewer):
    said, run = command("optimize", "quiz", "--fix", mode.pk), Run.objects.latest("pk")
    shown = pages(reviewer).get(run.proposal.get_absolute_url()).context["conclusion"]
    conclusion = api(reviewer, f"runs/{run.pk}").json()["conclusion"]
    assert all(part in conclusion for part in (shown.figure, shown.words, shown.basis))
    assert (conclusion in said, said.count("→")) == (True, 1)


@pytest.mark.parametrize(("answer", "blockers", "tone"), [("right", set(), "success"), ("wrong", {"loss"}, "warning")])
def test_a_fix_answers_for_the_scenarios_own_problems_once_it_is_measured_on_them(
    mode, monkeypatch, pages, reviewer, answer, blockers, tone
):
    proposal, scenario = finish(fix(mode)).proposal, mode.scenario
    rows = [Example(f"Ticket {number}", "right") for number in range(30)]
    add_problems(actor=SYSTEM, scenario=scenario, examples=rows, split=Split.VALIDATION)
    assert len(marked(pages(reviewer).get(proposal.get_absolute_url()), "own_problems_unscored")) == 1

    answers = {True: answer, False: "right"}
    monkeypatch.setattr("evolution.agents.simulated_tickets.route", lambda prompt, text: answers["trust" in prompt])
    sides = {"variant": proposal.variant, "beside": proposal.replaces}
    finish(measure_variant(actor=SYSTEM, **sides, split=Split.VALIDATION, samples=1))
    page = pages(reviewer).get(proposal.get_absolute_url())
    assert (marked(page, "own_problems_unscored"), len(marked(page, "own_problems"))) == ([], 1)
    assert (page.context["findings"].blocker_kinds, page.context["conclusion"].tone) == (blockers, tone)


def test_a_mistake_that_no_replay_repeats_is_fixed_from_the_log_and_claims_no_gain(mode, monkeypatch):
    routes = {True: "trust", False: "billing"}
    monkeypatch.setattr("evolution.agents.simulated_tickets.route", lambda prompt, text: routes["chargeback" in text])
    run = finish(fix(mode))
    assert mode.occurrences.first().description in run.steps.first().request
    assert '"chargeback" goes to trust' in run.proposal.variant.components["rules"]
    result = result_of_fix(run.proposal, Findings(run.proposal).evidence)
    assert (result.replayed, result.before, result.after, result.is_clear) == (6, 0, 0, False)
    assert run.best_score == run.start_score


def test_mistakes_logged_before_a_shipped_fix_are_not_held_against_it(mode, reviewer):
    approve(finish(fix(mode)).proposal, reviewer)
    again = finish(fix(mode))
    assert (again.proposal, again.end, again.reflection_calls) == (None, Run.End.NO_FAILURES, 0)


def test_a_conversation_is_cut_before_its_mistake_and_no_later_result_is_replayed(mode):
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    opening = [{"role": "system", "content": "Refund within 30 days."}, {"role": "user", "content": "Refund it"}]
    action = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "done"}]
    transcript = [*opening, *action, {"role": "assistant", "content": "Refunded."}]
    record_traces(actor=SYSTEM, scenario=mode.scenario, reports=[{"session": "chat", "transcript": transcript}])
    trace = Session.objects.get(key="chat").traces.get()
    mode.occurrences.filter(pk=mode.occurrences.first().pk).update(trace=trace, message=3)
    examples = [each for group in problems_for(mode, calls=600).values() for each in group]
    [cut] = [each for each in examples if each.source.trace == trace.pk]
    assert (cut.input, cut.expected, cut.extra.pop(MISTAKE).startswith(mode.name)) == ("Refund it", "", True)
    assert cut.extra.pop(WHY_WRONG) == mode.occurrences.first().description
    logged = '[{"name": "refund", "arguments": {}}]'
    assert cut.extra == {"agent_instructions": "Refund within 30 days.", MISTAKEN_REPLY: logged}
    own_agent = mode.scenario.settings.model_copy(
        update={"evolution": Evolution(runner={"name": "command", "command": "x"})}
    )
    assert request_for(own_agent, Content(), examples[1 if examples[0] is cut else 0])["extra"] == {}
    assert len({each.source.session for each in examples}) == len(examples) == 30
    assert sum(SOUND_REPLY in each.extra for each in examples) == 15


def test_resuming_rescoring_and_editing_keep_the_fixs_problems_and_judges(mode, reviewer):
    run = pause_run(actor=SYSTEM, run=fix(mode))
    assert resume_run(actor=SYSTEM, run=run) == run
    proposal = finish(run).proposal
    again = finish(score_proposal(actor=reviewer, proposal=proposal))
    ablation = finish(measure_edits(actor=reviewer, proposal=proposal, budget=100))
    assert [each.result.change.value < 0 for each in EditReview(proposal).effects.values()] == [True]
    changes = Content(dict.fromkeys(proposal.variant.components, "Pick a queue."))
    edited = edit_proposal(actor=reviewer, proposal=proposal, changes=changes, note="Shorter.")
    for later in (again, finish(edited.evidence_run)):
        assert (later.splits, later.setup, later.fixes) == (run.splits, run.setup, mode)
    assert (ablation.setup, edited.earlier_tries) == (run.setup, 1)
    edited.refresh_from_db()
    assert result_of_fix(edited, Findings(edited).evidence).after == 6


def test_a_second_fix_is_never_tested_on_what_the_first_one_read(mode):
    first = finish(fix(mode))
    diagnosed(mode.scenario, wrong=5, right=5)
    read = {*first.problems(Split.TRAIN), *first.problems(Split.VALIDATION)}
    assert len(test := fix(mode).problems(Split.TEST)) == 16
    assert read.isdisjoint(test)


def test_a_must_pass_problem_is_scored_by_the_scenarios_own_scorer(mode, reviewer):
    problem = set_must_pass(actor=reviewer, problem=mode.scenario.problems.in_use().first(), must_pass=True)
    proposal = finish(fix(mode)).proposal
    finish(proposal.runs.get(purpose="must_pass"))
    assert Evaluation.objects.get(problem=problem).setup.description["scorer"]["name"] == "exact"
    assert Findings(proposal).must_pass.failed == [problem.pk]


def test_a_fix_is_refused_with_no_such_mode_or_too_few_sessions(router, command, api, reviewer):
    mode = diagnosed(router, wrong=1, right=3)
    for arguments, cause in (([mode.pk + 1], "no failure mode"), ([mode.pk], "1 session"), ([1, "--cheaper"], "apart")):
        with pytest.raises(CommandError, match=cause):
            command("optimize", "quiz", "--fix", *arguments)
    diagnosed(router, wrong=1, right=0)
    assert Run.objects.get(pk=api(reviewer, "scenarios/quiz/runs", {"fix": mode.pk}).json()["id"]).fixes == mode


def test_an_erasure_takes_the_modes_words_out_of_its_fix(mode, admin):
    run = finish(fix(mode))
    erase_session(actor=admin, session=mode.sources.first(), reason="Asked.")
    run.proposal.refresh_from_db()
    stored = [*Problem.objects.values("extra"), *Step.objects.values(), *Run.objects.values(), run.setup.description]
    assert mode.name not in str([stored, run.proposal.title])
    assert mode.scenario.problems.erased().count() == 1
    assert result_of_fix(run.proposal, Findings(run.proposal).evidence).replayed == 0


def test_a_mode_closes_when_it_is_clearly_rarer_and_reopens_when_it_returns(mode, reviewer, pages):
    scenario, proposal = mode.scenario, finish(fix(mode)).proposal
    approve(proposal, reviewer)
    served = {"variant": proposal.variant.name}
    assert diagnosed(scenario, wrong=0, right=2, **served).status == "open"
    assert diagnosed(scenario, wrong=1, right=27, **served).status == "closed"
    [shipped] = shipped_fixes(scenario.rollouts.all())
    assert (shipped.before.value, shipped.after.value) == (0.5, 1 / 30)
    assert pages(reviewer).get(mode.get_absolute_url()).context["fix"].after == shipped.after
    assert [each.mode for each in pages(reviewer).get(scenario.get_absolute_url()).context["fixes"]] == [mode]
    assert Failures(scenario).ranked(mode).rate == shipped.after
    assert diagnosed(scenario, wrong=1, right=9, **served).status == "closed"
    assert diagnosed(scenario, wrong=8, right=2, **served).status == "open"
    assert diagnosed(scenario, wrong=1, right=1, **served).status == "open"


def test_the_command_says_what_a_shipped_fix_did(mode, reviewer, command):
    approve(proposal := finish(fix(mode)).proposal, reviewer)
    serve(mode.scenario, wrong=1, right=29, variant=proposal.variant.name)
    said = command("diagnose", "quiz")
    [shipped] = shipped_fixes(mode.scenario.rollouts.all())
    assert (shipped.after.n, f"Closed. {shipped}" in said) == (30, True)
    assert "3.3% (0.6% to 16.7%)" in said


def test_the_overall_rate_leaves_out_the_time_before_a_fix_once_enough_of_its_sessions_are_read(mode, reviewer):
    served = {"variant": approve(finish(fix(mode)).proposal, reviewer).variant.name}
    diagnosed(mode.scenario, wrong=1, right=9, **served)
    assert Failures(mode.scenario).rate.value == 16 / 40
    diagnosed(mode.scenario, wrong=0, right=40, **served)
    assert Failures(mode.scenario).rate.value == 1 / 50


def test_an_edit_by_someone_who_read_a_fixs_test_sessions_is_not_sealed(mode, reviewer, api):
    run = finish(fix(mode))
    api(reviewer, f"runs/{run.pk}/results?problem={run.problems(Split.TEST)[0]}")
    changes = Content({"rules": run.proposal.variant.components["rules"] + "\nBe brief."})
    assert result_of_fix(run.proposal, Findings(run.proposal).evidence).is_sealed
    edited = edit_proposal(actor=reviewer, proposal=run.proposal, changes=changes, note="Brief.")
    finish(edited.evidence_run)
    edited.refresh_from_db()
    assert not result_of_fix(edited, Findings(edited).evidence).is_sealed


def test_a_diagnosis_reads_the_sessions_since_a_fix_before_a_long_history(mode, reviewer):
    serve(mode.scenario, wrong=0, right=100)
    serve(mode.scenario, wrong=0, right=10, variant=approve(finish(fix(mode)).proposal, reviewer).variant.name)
    finish(start_diagnosis(actor=SYSTEM, scenario=mode.scenario, sessions=12))
    assert Failures(mode.scenario).ranked(mode).fix.sessions_read == 10


def test_a_fix_is_held_to_a_floor_a_margin_below_todays_pass_rate(router):
    serve(router, wrong=0, right=30, passed=True)
    findings = Findings(finish(fix(diagnosed(router, wrong=6, right=0, passed=False))).proposal)
    assert findings.floors == {"pass_rate": pytest.approx(findings.live["pass_rate"].low - 0.05, abs=1e-3)}


def test_a_rollback_reopens_the_mode_that_it_had_fixed(mode, reviewer):
    proposal = approve(finish(fix(mode)).proposal, reviewer)
    assert diagnosed(mode.scenario, wrong=0, right=20, variant=proposal.variant.name).status == "closed"
    roll_back(actor=reviewer, scenario=mode.scenario, deployment=2, reason="Too slow.")
    mode.refresh_from_db()
    assert mode.status == "open"


def test_the_loop_diagnoses_fixes_reports_once_and_waits_for_review(router, reviewer):
    def a_week_passes():
        router.runs.update(created_at=timezone.now() - timedelta(days=8))

    assert (advance_loop(router), round_obstacle(router)) == (None, "It waits for new traffic.")
    serve(router, wrong=10, right=10)
    diagnosis = advance_loop(router)
    assert advance_loop(router) is None
    finish(diagnosis)
    proposal = finish(advance_loop(router)).proposal
    assert [advance_loop(router), advance_loop(router)] == [None, None]
    notice = router.notices.get(title__contains="found, fixed and spent")
    assert ("50% of 20 sessions" in notice.text, str(proposal) in notice.text) == (True, True)
    assert router.deployments.count() == 1

    serve(router, wrong=1, right=1)
    assert advance_loop(router) is None
    a_week_passes()
    finish(advance_loop(router))
    assert advance_loop(router) is None
    assert f"{proposal} is still open" in router.notices.order_by("id").last().text

    reject_proposal(actor=reviewer, proposal=proposal, reason="No.")
    a_week_passes()
    finish(advance_loop(router))
    assert advance_loop(router).fixes == proposal.evidence_run.fixes


def problem_from(mode, trace, *, message):
    """Moves one of the mode's mistakes to this message, and returns the input of the problem that is made from it."""
    mode.occurrences.filter(pk=mode.occurrences.first().pk).update(trace=trace, message=message)
    examples = (each for group in problems_for(mode, calls=600).values() for each in group)
    [text] = [each.input for each in examples if each.source.trace == trace.pk]
    return [each["content"] for each in turns] if (turns := turns_of(text)) else text


@pytest.mark.parametrize("earlier", [[], ["Hello.", "Good day."]])
def test_a_replay_leaves_out_the_examples_and_the_template_that_its_variant_will_add_again(mode, apply, earlier):
    messages = [{"role": "system", "content": "{rules}"}, {"role": "user", "content": "Ticket: {input}"}]
    components = {"rules": "Help.", "shots": '{"input": "Shot?", "output": "Shot."}'}
    runner = {"name": "chat", "messages": messages}
    applied = apply(components=components, kinds={"shots": "examples"}, evolution={"runner": runner})
    scenario, variant = applied.scenario, applied.proposal.variant
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate([*earlier, "Refund it"])]
    asked = json.dumps(turns) if earlier else "Refund it"
    sent = request_for(scenario.settings, variant.content, Example(asked))["messages"]
    report(scenario, {"session": "chat", "variant": variant.name, "input": asked, "transcript": sent, "output": "No."})
    trace, mode = Trace.objects.get(session__key="chat"), scenario.failure_modes.get(pk=mode.pk)
    said = [line.words for line in conversation_of(trace)]
    assert problem_from(mode, trace, message=said.index("No.")) == ([*earlier, "Refund it"] if earlier else "Refund it")
    if earlier:
        assert problem_from(mode, trace, message=said.index("Good day.")) == "Hello."


def test_a_replay_has_the_last_attempt_at_each_earlier_turn_even_one_numbered_zero(mode):
    attempts = [(0, 1, "Eh?"), (0, 2, "Good day."), (1, 1, "No.")]
    rows = ({"turn": turn, "iteration": n, "input": f"q{turn}", "output": said} for turn, n, said in attempts)
    report(mode.scenario, *(row | {"session": "chat"} for row in rows))
    assert problem_from(mode, Trace.objects.get(output="No."), message=1) == ["q0", "Good day.", "q1"]


def test_a_replay_does_not_repeat_a_history_that_is_a_variable(mode):
    history = [{"role": "user", "content": "q1"}, {"role": "assistant", "content": "a1"}]
    later = {"session": "chat", "turn": 2, "input": "q2", "output": "No.", "variables": {"history": history}}
    report(mode.scenario, {"session": "chat", "turn": 1, "input": "q1", "output": "a1"}, later)
    assert problem_from(mode, Trace.objects.get(output="No."), message=1) == "q2"


def test_a_replay_keeps_the_parts_of_a_question_apart(mode):
    parts = [{"type": "text", "text": text} for text in ("Order 12", "34 items")]
    report(mode.scenario, {"session": "chat", "input": [{"role": "user", "content": parts}], "output": "No."})
    assert problem_from(mode, Trace.objects.get(output="No."), message=1) == "Order 12\n34 items"
