"""Spending on models as JSON."""

from dataclasses import asdict
from datetime import date

from pydantic import BaseModel

from evolution.models import Scenario
from evolution.queries.ledger import monthly_budget, spending_by_month


class SumsDocument(BaseModel):
    calls: int
    """Every attempt, failed ones included."""
    failed_calls: int
    unpriced_calls: int
    """Calls whose cost is unknown, and so is in no amount here."""
    tokens: int | None
    cost: float | None
    judge_cost: float | None
    """The part of `cost` that went to a judge."""
    assumed_cost: float | None
    """A guess for calls with no price or usage. The budget counts it beside `cost`."""
    currency: str


class PurposeDocument(SumsDocument):
    purpose: str


class MonthDocument(SumsDocument):
    month: str
    """As in 2027-01. A month in which the currency changed is listed once for each."""
    purposes: list[PurposeDocument]


class BudgetDocument(BaseModel):
    monthly: float
    spent: float
    left: float
    renews_on: date


class SpendDocument(BaseModel):
    currency: str
    budget: BudgetDocument | None
    months: list[MonthDocument]
    """The latest first."""


def spend_document(scenario: Scenario) -> SpendDocument:
    budget = monthly_budget(scenario)
    months = [
        MonthDocument(
            month=f"{month.began_at:%Y-%m}",
            currency=month.currency,
            purposes=[
                PurposeDocument(purpose=purpose, currency=month.currency, **asdict(spent))
                for purpose, spent in month.purposes
            ],
            **asdict(month.total),
        )
        for month in spending_by_month(scenario)
    ]
    terms = budget and BudgetDocument(
        monthly=budget.limit, spent=budget.spent, left=budget.left, renews_on=budget.renews_on
    )
    return SpendDocument(currency=scenario.settings.currency, budget=terms, months=months)
