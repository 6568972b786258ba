"""The monthly budget: work pauses when it is used up, and goes on when there is money again."""

from django.urls import reverse

from evolution.core.settings.notices import Occasion
from evolution.core.spending import MonthlyBudget, money
from evolution.models import SYSTEM, Run, Scenario
from evolution.queries.ledger import is_out_of_money, month_began_at
from evolution.workflows.rollouts.notices import notify
from evolution.workflows.search.runs import pause_run, resume_run
from evolution.workflows.transactions import locked

OUT_OF_MONEY = "This month's budget was used up. The run goes on next month, or when budget.monthly is raised."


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
