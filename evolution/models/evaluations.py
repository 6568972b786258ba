from django.db import models
from django.db.models import Q
from django.urls import reverse

from evolution.models.fields import OrderedJSONField
from evolution.models.history import History


class Setup(History):
    """The model, runner and scorer behind an evaluation. Scores are compared only within one setup."""

    digest = models.CharField(max_length=64, unique=True)
    description = OrderedJSONField()

    def __str__(self) -> str:
        if source := self.imported_from:
            return f"another system (imported from {source})"
        runner, model = self.description["runner"], self.description.get("model", {}).get("model")
        agent = model if runner == "chat" else f"{runner} with {model}" if model else f"the {runner} runner"
        return f"{agent}, scored by {self.description['scorer']['name']}"

    @property
    def imported_from(self) -> str:
        return str(self.description.get("imported_from", ""))


class Evaluation(History):
    """One variant's score on one problem, or the error that kept it from having one."""

    variant = models.ForeignKey("Variant", models.PROTECT, related_name="evaluations")
    problem = models.ForeignKey("Problem", models.PROTECT, related_name="evaluations")
    # Most evaluations share one setup, so an index on it would only lead SQLite's planner astray.
    setup = models.ForeignKey(Setup, models.PROTECT, related_name="evaluations", db_index=False)
    sample = models.PositiveIntegerField(default=0)
    run = models.ForeignKey("Run", models.PROTECT, related_name="evaluations", help_text="The run that paid.")
    score = models.FloatField(null=True)
    error = models.TextField(blank=True)
    output = models.TextField(blank=True)
    feedback = models.TextField(blank=True)
    transcript = OrderedJSONField(default=list)
    latency_ms = models.FloatField(null=True)
    tokens = models.PositiveBigIntegerField(null=True)
    cost = models.FloatField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]
        constraints = [
            # An error may be tried again by a later run. A score is never paid for twice.
            models.UniqueConstraint(
                fields=["setup", "variant", "problem", "sample"], condition=Q(error=""), name="score_is_unique"
            ),
            models.CheckConstraint(
                condition=Q(score__isnull=False, error="") | (Q(score__isnull=True) & ~Q(error="")),
                name="evaluation_has_score_or_error",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.variant} on {self.problem}"

    def get_absolute_url(self) -> str:
        return reverse("evaluation", args=[self.pk])
