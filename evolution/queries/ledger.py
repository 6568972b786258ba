"""What a scenario has spent on models, and what its limits leave."""

import math
from datetime import timedelta
from itertools import accumulate

from django.db.models import F
from django.utils import timezone

from evolution.core.errors import TooFast
from evolution.core.roles import Permission
from evolution.core.spending import Role
from evolution.models import Actor, LedgerEntry, Purpose, Scenario
from evolution.models.ledger import LedgerEntries
from evolution.models.runs import UNFINISHED
from evolution.queries.people.access import permissions_of

DAY = timedelta(days=1)
# A run that has not ended may spend less than it reserved, so there could be room at any time.
SECONDS_WHILE_RESERVED = 60


def last_day(scenario: Scenario) -> LedgerEntries:
    """Returns the entries that a daily limit counts. An hour's calls leave it together, with the last of them."""
    return LedgerEntry.objects.of(scenario).filter(last_call_at__gt=timezone.now() - DAY)


def traffic_calls_today(scenario: Scenario) -> int:
    """Counts the judge's calls on traffic in the last day, with those that a worker is still making."""
    unanswered = scenario.judgements.filter(created_at__gt=timezone.now() - DAY, passed=None, error="")
    return last_day(scenario).filter(purpose=Purpose.TRAFFIC).spent().calls + unanswered.count()


def continuous_calls_today(scenario: Scenario) -> int:
    rounds = last_day(scenario).filter(run__scenario=scenario, run__reports_seen__isnull=False)
    spent = rounds.exclude(role=Role.JUDGE).spent()
    return spent.calls - spent.failed_calls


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
