"""What a scenario has spent on models, and what its limits leave."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import reduce
from itertools import accumulate
from operator import add

from django.db.models import F
from django.db.models.functions import TruncMonth
from django.utils import timezone

from evolution.core.errors import TooFast
from evolution.core.roles import Permission
from evolution.core.settings.traces import TrafficJudging
from evolution.core.spending import MonthlyBudget, Role
from evolution.models import Actor, LedgerEntry, Purpose, Scenario
from evolution.models.ledger import LedgerEntries, Spent
from evolution.models.runs import UNFINISHED
from evolution.queries.people.access import permissions_of

DAY = timedelta(days=1)
# A run that has not ended may spend less than it reserved, so there could be room at any time.
SECONDS_WHILE_RESERVED = 60


@dataclass(frozen=True)
class Month:
    began_at: datetime
    currency: str
    purposes: list[tuple[Purpose, Spent]]

    @property
    def total(self) -> Spent:
        return reduce(add, (spent for _, spent in self.purposes))

    @property
    def rows(self) -> list[tuple[Purpose | None, Spent]]:
        return [(None, self.total), *self.purposes]


def spending_by_month(scenario: Scenario) -> list[Month]:
    """Lists the latest month first, and in each the dearest purpose. Currencies are never added together."""
    entries = LedgerEntry.objects.of(scenario)
    entries = entries.filter(run__scenario=scenario) if scenario.parent_id else entries
    groups = entries.values_list(TruncMonth("last_call_at"), "currency", "purpose").annotate(**Spent.sums())
    months = defaultdict(list)
    for began_at, currency, purpose, *sums in groups:
        months[began_at, currency].append((Purpose(purpose), Spent(*sums)))
    return [
        Month(*key, sorted(months[key], key=lambda row: (-(row[1].money or 0), row[0])))
        for key in sorted(months, reverse=True)
    ]


def month_began_at() -> datetime:
    return timezone.localtime().replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def this_month(scenario: Scenario) -> LedgerEntries:
    return LedgerEntry.objects.of(scenario).filter(last_call_at__gte=month_began_at())


def monthly_budget(scenario: Scenario) -> MonthlyBudget | None:
    settings = (scenario.parent or scenario).settings
    if settings.budget.monthly is None:
        return None
    renews_on = (month_began_at().date() + timedelta(days=31)).replace(day=1)
    return MonthlyBudget(settings.budget.monthly, this_month(scenario).spent().money or 0, settings.currency, renews_on)


def is_out_of_money(scenario: Scenario) -> bool:
    budget = monthly_budget(scenario)
    return budget is not None and not budget.left


def affordable_calls(left: float, *, spent: float | None, calls: int) -> float:
    """Returns how many calls may be in flight, so that only the last can pass a cap at the mean so far."""
    if left <= 0:
        return 0
    if not calls:
        return 1
    return math.ceil(round(left / spent * calls, 6)) or 1 if spent else math.inf


def last_day(scenario: Scenario) -> LedgerEntries:
    """Returns the entries that a daily limit counts. An hour's calls leave it together, with the last of them."""
    return LedgerEntry.objects.of(scenario).filter(last_call_at__gt=timezone.now() - DAY)


def traffic_calls_left(scenario: Scenario, wanted: TrafficJudging) -> int:
    """Returns how many calls the judge may start on traffic, by its daily limit and the month's budget."""
    # Another worker may still be making these.
    unanswered = scenario.judgements.filter(created_at__gt=timezone.now() - DAY, passed=None, error="")
    left: float = wanted.daily_calls - traffic_today(scenario).calls - unanswered.count()
    if budget := monthly_budget(scenario):
        so_far = this_month(scenario).filter(purpose=Purpose.TRAFFIC).spent()
        left = min(left, affordable_calls(budget.left, spent=so_far.money, calls=so_far.calls - so_far.failed_calls))
    return max(int(left), 0)


def traffic_today(scenario: Scenario) -> Spent:
    return last_day(scenario).filter(purpose=Purpose.TRAFFIC).spent()


def require_allowance(actor: Actor, scenario: Scenario) -> None:
    """Refuses another run to someone who may not start searches, once their last day's runs have reached the limit."""
    if Permission.RUN in permissions_of(actor, scenario):
        return
    since = timezone.now() - DAY
    # A run that has not ended counts as two variants on each of its problems, or many could be queued at once.
    waiting = scenario.runs.filter(started_by=actor.username, status__in=UNFINISHED, created_at__gte=since)
    reserved = sum(2 * len(ids) for splits in waiting.values_list("splits", flat=True) for ids in splits.values())
    own = last_day(scenario).filter(run__started_by=actor.username, role=Role.AGENT).exclude(run__in=waiting)
    made = list(own.order_by("-last_call_at").values_list("last_call_at", F("calls") - F("failed_calls")))
    spent, limit = reserved + sum(calls for _, calls in made), scenario.settings.evolution.gepa.calls_for_a_proposer
    if spent < limit:
        return
    newer = accumulate(calls for _, calls in made)
    waits = (at - since for (at, _), calls in zip(made, newer, strict=True) if calls >= limit)
    raise TooFast(
        f"The checks and proposals of {actor.username} have used or reserved {spent:,} metric calls in the last "
        f"24 hours, and the limit is {limit:,}. Try again later, or raise evolution.gepa.proposer_daily_calls.",
        retry_after=math.ceil(next(waits, timedelta(seconds=SECONDS_WHILE_RESERVED)).total_seconds()),
    )
