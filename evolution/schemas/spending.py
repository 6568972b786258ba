"""Spending on models as JSON."""

from datetime import date
from typing import Annotated

from evolution.models import Scenario
from evolution.queries.ledger import Month, monthly_budget, spending_by_month
from evolution.schemas.base import Document, From


class SumsDocument(Document):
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


class BudgetDocument(Document):
    monthly: Annotated[float, From("limit")]
    spent: float
    left: float
    renews_on: date


class SpendDocument(Document):
    currency: str
    budget: BudgetDocument | None
    months: list[MonthDocument]
    """The latest first."""


def spend_document(scenario: Scenario) -> SpendDocument:
    months = list(map(_month_document, spending_by_month(scenario)))
    return SpendDocument.of(scenario.settings, budget=monthly_budget(scenario), months=months)


def _month_document(month: Month) -> MonthDocument:
    purposes = [PurposeDocument.of(spent, purpose=name, currency=month.currency) for name, spent in month.purposes]
    return MonthDocument.of(month.total, month=f"{month.began_at:%Y-%m}", currency=month.currency, purposes=purposes)
