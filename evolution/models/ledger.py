"""The one record of calls to models, from which every total and cap is taken."""

from dataclasses import astuple, dataclass
from typing import Any, Self

from django.db import models
from django.db.models import Q, Sum

from evolution.core.spending import Role
from evolution.models.scenarios import Scenario


class Purpose(models.TextChoices):
    SEARCH = "search", "search"
    CONTINUOUS = "continuous", "continuous search"
    DIAGNOSIS = "diagnosis", "diagnosis"
    REVISION = "revision", "revision"
    TUNING = "tuning", "tuning"
    EVIDENCE = "evidence", "evaluation"
    MUST_PASS = "must_pass", "evaluation of must-pass problems"
    CHECK = "check", "check"
    MEASUREMENT = "measurement", "measurement"
    EDITS = "edits", "measurement of edits"
    TRIAL = "trial", "trial"
    TRAFFIC = "traffic", "judging of traffic"
    JUDGE_TUNING = "judge_tuning", "tuning of a judge"


@dataclass(frozen=True)
class Spent:
    """The sums of some of the ledger's entries. An amount that no call reported is None."""

    calls: int
    failed_calls: int
    unpriced_calls: int
    tokens: int | None
    cost: float | None
    judge_cost: float | None
    assumed_cost: float | None

    @property
    def money(self) -> float | None:
        """What counts against a cap."""
        return (self.cost or 0) + self.assumed_cost if self.assumed_cost else self.cost

    def __add__(self, other: "Spent") -> "Spent":
        sums: list[Any] = [b if a is None else a + (b or 0) for a, b in zip(astuple(self), astuple(other), strict=True)]
        return Spent(*sums)

    @staticmethod
    def sums() -> dict[str, Any]:
        """Returns the aggregates that give its fields, in their order."""
        return {
            **{f"all_{name}": Sum(name, default=0) for name in ("calls", "failed_calls", "unpriced_calls")},
            "all_tokens": Sum("tokens"),
            "all_cost": Sum("cost"),
            "all_judge_cost": Sum("cost", filter=Q(role=Role.JUDGE)),
            "all_assumed_cost": Sum("assumed_cost"),
        }


class LedgerEntries(models.QuerySet["LedgerEntry"]):
    def of(self, scenario: Scenario) -> Self:
        """Selects a scenario's entries. Its judges' scenarios share them, as they do its budget."""
        return self.filter(scenario=scenario.parent_id or scenario.pk)

    def spent(self) -> Spent:
        return Spent(*self.aggregate(**Spent.sums()).values())


class LedgerEntry(models.Model):
    """One clock hour's calls to one model, for one purpose and run. A row for each call would make every cap slow."""

    scenario = models.ForeignKey(
        "Scenario", models.PROTECT, related_name="ledger", db_index=False, help_text="For a judge's, its parent."
    )
    run = models.ForeignKey("Run", models.PROTECT, null=True, related_name="ledger")
    purpose = models.CharField(max_length=20)
    role = models.CharField(max_length=20)
    model = models.TextField(blank=True, help_text="Empty if the agent picks its own.")
    currency = models.CharField(max_length=8, blank=True)
    last_call_at = models.DateTimeField()
    calls = models.PositiveIntegerField(default=0, help_text="Every attempt, failed ones included.")
    failed_calls = models.PositiveIntegerField(default=0)
    unpriced_calls = models.PositiveIntegerField(default=0, help_text="Answered, with no cost known or assumed.")
    tokens = models.PositiveBigIntegerField(null=True)
    cost = models.FloatField(null=True)
    assumed_cost = models.FloatField(null=True, help_text="A guess for calls with no price or usage, so caps hold.")

    objects = LedgerEntries.as_manager()

    class Meta:
        indexes = [models.Index(fields=["scenario", "last_call_at"], name="ledger_by_time")]

    def __str__(self) -> str:
        return f"ledger entry {self.pk}"
