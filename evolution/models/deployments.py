from django.db import models
from django.db.models import Q
from django.urls import reverse

from evolution.models.fields import NAME_LENGTH
from evolution.models.history import History


class Deployment(History):
    """What serves from this moment on. A scenario's highest number is the one in force."""

    class Kind(models.TextChoices):
        BASELINE = "baseline"
        PROMOTION = "promotion"
        ROLLBACK = "rollback"

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="deployments")
    number = models.PositiveIntegerField()
    kind = models.CharField(max_length=20, choices=Kind)
    variant = models.ForeignKey("Variant", models.PROTECT, related_name="deployments")
    proposal = models.ForeignKey("Proposal", models.PROTECT, null=True, related_name="deployments")
    actor = models.CharField(max_length=NAME_LENGTH)
    reason = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-number"]
        constraints = [
            # Two decisions made against the same deployment would both want the next number.
            models.UniqueConstraint(fields=["scenario", "number"], name="deployment_number_is_unique"),
            models.CheckConstraint(
                condition=Q(kind="baseline", number=1)
                | Q(kind="promotion", proposal__isnull=False)
                | (Q(kind="rollback") & ~Q(reason="")),
                name="deployment_is_accounted_for",
            ),
        ]

    def __str__(self) -> str:
        return f"deployment {self.number}"

    def get_absolute_url(self) -> str:
        return f"{reverse('history', args=[self.scenario.name])}#deployment-{self.number}"
