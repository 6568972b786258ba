"""Records calls to models in the ledger."""

from collections.abc import Iterable

from django.utils import timezone

from evolution.agents.chat import total
from evolution.core.settings.scenario import Settings
from evolution.core.spending import Charge, Role
from evolution.models import LedgerEntry, Purpose, Run, Scenario
from evolution.models.bulk import insert_rows, update_rows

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
