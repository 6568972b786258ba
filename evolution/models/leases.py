import uuid

from django.db import models
from django.db.models import Q


class Lease(models.Model):
    """One process's hold on some of a run's calls. Deleting it frees them."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey("Run", models.CASCADE, related_name="leases")
    taken_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return str(self.id)


class Call(models.Model):
    """An evaluation, or a step's reflection, that a run waits for. It is deleted as its result is recorded."""

    run = models.ForeignKey("Run", models.CASCADE, related_name="calls")
    lease = models.ForeignKey(Lease, models.SET_NULL, null=True, related_name="calls")
    variant = models.ForeignKey("Variant", models.CASCADE, related_name="+")
    problem = models.ForeignKey("Problem", models.CASCADE, null=True, related_name="+")
    step = models.OneToOneField("Step", models.CASCADE, null=True)
    sample = models.PositiveIntegerField(default=0)
    sealed = models.BooleanField(default=False, help_text="Part of a test pass, which counts apart from the budget.")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["variant", "problem", "sample", "run"], name="call_is_unique"),
            models.CheckConstraint(
                condition=Q(problem__isnull=False, step=None) | Q(problem=None, step__isnull=False),
                name="call_evaluates_or_reflects",
            ),
        ]

    def __str__(self) -> str:
        return f"call {self.pk}"
