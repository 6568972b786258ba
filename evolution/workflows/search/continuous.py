"""The continuous loop. Each round diagnoses new traffic, fixes the largest failure mode, and reports what it did.

Its state is its runs and its last report, so any worker can take the next step. Nothing ships unapproved.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.settings.notices import Occasion
from evolution.core.spending import money
from evolution.core.text import counted
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import SYSTEM, FailureMode, LedgerEntry, Proposal, Run, Scenario
from evolution.queries.failures.fixes import SESSIONS_TO_TELL
from evolution.queries.failures.modes import DiagnosisProgress, Failures
from evolution.queries.ledger import is_out_of_money, this_month
from evolution.workflows.audit import record_event
from evolution.workflows.failures.diagnoses import start_diagnosis, unfinished_diagnosis
from evolution.workflows.rollouts.notices import notify
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.plans import plan_search
from evolution.workflows.search.runs import queue_search, unfinished_search
from evolution.workflows.transactions import locked

MODES_NAMED = 5


def advance_loop(scenario: Scenario) -> Run | None:
    """Takes the loop's next step, if one is due. Returns the run that this started."""
    if scenario.settings.evolution.gepa.continuous is None or scenario.archived_at:
        return None
    if _open_round(scenario) is None and round_obstacle(scenario):
        return None
    with locked(scenario):
        # Another worker may have got there first.
        if diagnosis := _open_round(scenario):
            return _go_on(scenario, diagnosis)
        return None if round_obstacle(scenario) else _begin(scenario)


def round_obstacle(scenario: Scenario) -> str:
    """Says what the next round waits for, or nothing if it may begin."""
    last, arrived = _diagnoses(scenario).first(), scenario.sessions.filter(environment=PRODUCTION)
    if scenario.archived_at:
        return "It waits for the scenario to be restored."
    if scenario.settings.evolution.models is None:
        return "It waits for a model to be chosen in Settings."
    if last and (due := last.created_at + _period(scenario)) > timezone.now():
        return f"The next round is due on {timezone.localtime(due):%Y-%m-%d}."
    if is_out_of_money(scenario):
        return "It waits for next month's budget."
    if under_way := unfinished_diagnosis(scenario):
        return f"It waits for {under_way} to end."
    arrived = arrived.filter(received_at__gt=last.created_at) if last else arrived
    return "" if arrived.exists() else "It waits for new traffic."


def _begin(scenario: Scenario) -> Run | None:
    # A log may arrive days after its sessions, so each round looks back over the last one's period too.
    since = last.created_at - _period(scenario) if (last := _diagnoses(scenario).first()) else None
    with suppress(Invalid, Stale):
        run = start_diagnosis(actor=SYSTEM, scenario=scenario, since=since)
        run.is_continuous = True
        run.save(update_fields=["is_continuous"])
        return run
    return None


def _go_on(scenario: Scenario, diagnosis: Run) -> Run | None:
    fix = scenario.runs.filter(is_continuous=True, kind=Run.Kind.REFLECT, pk__gt=diagnosis.pk).first()
    if (fix or diagnosis).is_active:
        return None
    outcome = _how_it_ended(fix) if fix else _start_fix(scenario, diagnosis)
    if isinstance(outcome, Run):
        return outcome
    runs = [diagnosis, *([fix] if fix else [])]
    record_event(SYSTEM, AuditAction.ROUND_REPORTED, diagnosis, after={"runs": [each.pk for each in runs]})
    text = "\n".join([*_found(scenario, diagnosis), outcome, _spent(scenario, runs)])
    link = reverse("failures", args=[scenario.name])
    notify(scenario, Occasion.PROPOSAL, title=f"What {scenario} found, fixed and spent", text=text, link=link)
    return None


def _start_fix(scenario: Scenario, diagnosis: Run) -> Run | str:
    """Starts a fix for the largest mode that can have one, or says why there is none."""
    if diagnosis.status != Run.Status.SUCCEEDED:
        return f"No fix was tried, since {diagnosis} is {diagnosis.status}."
    waiting = scenario.proposals.filter(status=Proposal.Status.OPEN, evidence_run__fixes__isnull=False).first()
    if busy := waiting or unfinished_search(scenario):
        return f"No fix was tried, since {busy} is still open."
    for mode in _worth_fixing(scenario):
        with suppress(Invalid):
            return queue_search(SYSTEM, plan_search(scenario, options=SearchOptions(fix=mode.pk)), is_continuous=True)
    return "No failure mode is ready for a fix."


def _worth_fixing(scenario: Scenario) -> list[FailureMode]:
    """Lists the largest first. The last round's goes last, so that one which resists cannot hold up the others."""
    ranked = Failures(scenario).modes
    unproven = [it.mode for it in ranked if it.fix and it.fix.is_in_force and it.fix.sessions_read < SESSIONS_TO_TELL]
    fixable = set(scenario.failure_modes.unresolved().filter(fixable=FailureMode.Fixable.PROMPT)).difference(unproven)
    last = scenario.runs.filter(is_continuous=True).exclude(fixes=None).values_list("fixes", flat=True).first()
    return sorted((each.mode for each in ranked if each.mode in fixable), key=lambda mode: mode.pk == last)


def _how_it_ended(fix: Run) -> str:
    assert fix.fixes is not None
    if fix.proposal:
        return f"A fix for {fix.fixes} is {fix.proposal}, which ships only if it is approved."
    ending = "found none" if fix.status == Run.Status.SUCCEEDED else f"is {fix.status}"
    return f"The search for a fix to {fix.fixes}, {fix}, {ending}."


def _found(scenario: Scenario, diagnosis: Run) -> Iterator[str]:
    """Names modes by their numbers. Their words may quote a customer, and no erasure reaches a notice."""
    if diagnosis.status == Run.Status.SUCCEEDED:
        progress = DiagnosisProgress.of(diagnosis)
        yield progress.summary + (
            f" It could not read {counted(progress.unread, 'more', 'more')}." * bool(progress.unread)
        )
    failures, unresolved = Failures(scenario), set(scenario.failure_modes.unresolved())
    for fix in failures.fixes[:MODES_NAMED]:
        yield f"- {str(fix.mode).capitalize()} is {fix.mode.status}. {fix}"
    for each in [each for each in failures.modes if each.mode in unresolved and not each.fix][:MODES_NAMED]:
        if rate := each.rate:
            yield f"- {str(each.mode).capitalize()}: {rate.value:.0%} of {counted(rate.n, 'session')}. {each.basis}"


def _spent(scenario: Scenario, runs: list[Run]) -> str:
    own, month = LedgerEntry.objects.of(scenario).filter(run__in=runs).spent(), this_month(scenario).spent()
    if own.money is None or month.money is None:
        return f"The round made {counted(own.calls, 'call')}, at an unknown price."
    cost, total = (money(each, scenario.settings.currency) for each in (own.money, month.money))
    return f"The round cost {cost}, of {total} so far this month."


def _open_round(scenario: Scenario) -> Run | None:
    """Returns the diagnosis of the round that has not been reported yet."""
    last = _diagnoses(scenario).first()
    return None if scenario.events.filter(action=AuditAction.ROUND_REPORTED, subject=str(last)).exists() else last


def _diagnoses(scenario: Scenario) -> QuerySet[Run]:
    return scenario.runs.filter(is_continuous=True, kind=Run.Kind.DIAGNOSE)


def _period(scenario: Scenario) -> timedelta:
    continuous = scenario.settings.evolution.gepa.continuous
    assert continuous is not None
    return timedelta(days=continuous.every_days)
