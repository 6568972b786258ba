"""Records calls in the ledger. Work pauses when the month's budget is used up, and goes on when there is money."""

from collections.abc import Iterable

from django.urls import reverse
from django.utils import timezone

from evolution.agents.chat import total
from evolution.core.settings.notices import Occasion
from evolution.core.settings.scenario import Settings
from evolution.core.spending import Charge, MonthlyBudget, Role, money
from evolution.models import SYSTEM, LedgerEntry, Purpose, Run, Scenario
from evolution.models.bulk import insert_rows, update_rows
from evolution.queries.ledger import is_out_of_money, month_began_at
from evolution.workflows.rollouts.notices import notify
from evolution.workflows.search.runs import pause_run, resume_run
from evolution.workflows.transactions import locked

OUT_OF_MONEY = "This month's budget was used up. The run goes on next month, or when budget.monthly is raised."
SUMS = ("last_call_at", "calls", "failed_calls", "unpriced_calls", "tokens", "cost", "assumed_cost")


def record_charges(scenario: Scenario, charges: Iterable[Charge], *, purpose: Purpose, run: Run | None = None) -> None:
    """Adds calls to this hour's entries. Needs the scenario's lock."""
    now, settings = timezone.localtime(), (run or scenario).settings
    shared = {
        "scenario_id": scenario.parent_id or scenario.pk,
        "run_id": run.pk if run else None,
        "purpose": str(Purpose.JUDGE_TUNING if scenario.parent_id else purpose),
        "currency": settings.currency,
    }
    stored = LedgerEntry.objects.filter(**shared, last_call_at__gte=now.replace(minute=0, second=0, microsecond=0))
    entries, changed = {(each.role, each.model): each for each in stored}, {}
    for charge in charges:
        key, assumed = (str(charge.role), charge.model), _assumed_cost(settings, charge)
        entry = changed[key] = entries[key] = entries.get(key) or LedgerEntry(**shared, role=key[0], model=key[1])
        entry.last_call_at = now
        entry.calls += 1
        entry.failed_calls += charge.has_failed
        entry.unpriced_calls += not charge.has_failed and charge.cost is None and assumed is None
        entry.tokens, entry.cost = total(entry.tokens, charge.tokens), total(entry.cost, charge.cost)
        entry.assumed_cost = total(entry.assumed_cost, assumed)
    update_rows([each for each in changed.values() if each.pk], SUMS)
    insert_rows([each for each in changed.values() if not each.pk])
    if run:
        run.forget_spending()


def _assumed_cost(settings: Settings, charge: Charge) -> float | None:
    """Prices a variant's call to an unpriced model as the task model's, so that caps on money still hold."""
    if charge.cost is None and charge.tokens and charge.role == Role.AGENT:
        task = settings.evolution.endpoints.get("task")
        if task and task.price:
            return task.price.of_call(charge.tokens, read=charge.input_tokens, cached=charge.cached_tokens)
    return charge.assumed_cost


def pause_for_money(run: Run, budget: MonthlyBudget) -> None:
    """Pauses a run until there is money again. Needs the scenario's lock."""
    pause_run(actor=SYSTEM, run=run, cause=OUT_OF_MONEY)
    announce_used_up(run.scenario, budget)


def announce_used_up(scenario: Scenario, budget: MonthlyBudget) -> None:
    """Sends one notice for each month and amount. Needs the scenario's lock."""
    payer = scenario.parent or scenario
    title = f"{payer} has used up its monthly budget of {money(budget.limit, budget.currency)}"
    if not payer.notices.filter(title=title, created_at__gte=month_began_at()).exists():
        blind = (
            " The judge scores no traffic meanwhile, so the guard may be blind." if payer.settings.traces.judge else ""
        )
        notify(payer, Occasion.WARNING, title=title, text=f"{budget}{blind}", link=reverse("runs", args=[payer.name]))


def resume_if_funded(scenario: Scenario) -> None:
    waiting = scenario.runs.filter(status=Run.Status.PAUSED, cause=OUT_OF_MONEY).order_by("id")
    if waiting.exists() and not scenario.archived_at and not is_out_of_money(scenario):
        for run in waiting:
            # Another worker, or a person, may have got there first.
            with locked(scenario, run):
                if (run.status, run.cause) == (Run.Status.PAUSED, OUT_OF_MONEY):
                    resume_run(actor=SYSTEM, run=run)
