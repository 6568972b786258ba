from django.db import models
from django.db.models import Q
from django.urls import reverse

from evolution.core.guard.backlog import Backlog
from evolution.core.guard.rollouts import Terms
from evolution.models.fields import NAME_LENGTH, OrderedJSONField


class Rollout(models.Model):
    """A promotion, its later traffic increases, and the guard's report on them."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="rollouts")
    proposal = models.OneToOneField("Proposal", models.PROTECT, related_name="rollout")
    variant = models.ForeignKey("Variant", models.PROTECT, related_name="rollouts")
    control = models.ForeignKey("Variant", models.PROTECT, related_name="+", help_text="The variant replaced.")
    salt = models.CharField(max_length=32, help_text="Draws its own canary, so the same sessions are not always first.")
    stored_terms = OrderedJSONField()
    traded = OrderedJSONField(default=list, help_text="The metrics that may rise as far as their ceilings.")
    started_at = models.DateTimeField(auto_now_add=True)
    ended_at = models.DateTimeField(null=True)
    ended_by = models.OneToOneField("Deployment", models.PROTECT, null=True, related_name="+")
    rolled_back_by = models.ForeignKey(
        "Deployment", models.PROTECT, null=True, related_name="+", help_text="It may come after the rollout has ended."
    )
    report = OrderedJSONField(default=dict, help_text="What the guard last found.")
    raised = OrderedJSONField(default=list, help_text="The alarms and warnings that people have been told of.")
    due_at = models.DateTimeField(null=True, help_text="When the guard must look again.")
    stored_backlog = OrderedJSONField(default=dict, help_text="What the guard has yet to read, or leaves out.")

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(fields=["scenario"], condition=Q(ended_at=None), name="one_rollout_at_a_time")
        ]

    def __str__(self) -> str:
        return f"rollout {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("rollout", args=[self.pk])

    @property
    def terms(self) -> Terms:
        return Terms.stored(self.stored_terms)

    @property
    def backlog(self) -> Backlog:
        return Backlog.model_validate(self.stored_backlog)


class Checkpoint(models.Model):
    """The guard's state after a rollout's sessions up to some point. A late trace rewinds the guard to one of these."""

    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="checkpoints")
    until = models.DateTimeField()
    tiebreaker = models.BigIntegerField()
    is_full = models.BooleanField(help_text="If not, the next check takes its sessions again, with more.")
    is_outdated = models.BooleanField(
        default=False, help_text="An earlier session changed, and a recount is on its way."
    )
    figures = OrderedJSONField(help_text="Each side's metrics so far: one point on the rollout's charts.")
    models_seen = OrderedJSONField()
    watch = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"checkpoint {self.pk}"


class Mute(models.Model):
    """A period in which the guard takes no action, and whose sessions neither it nor tuning counts."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="mutes")
    variant = models.ForeignKey(
        "Variant", models.PROTECT, null=True, related_name="+", help_text="If set, no other variant's rollout is muted."
    )
    since = models.DateTimeField()
    until = models.DateTimeField()
    actor = models.CharField(max_length=NAME_LENGTH)
    reason = models.TextField()

    class Meta:
        ordering = ["-until"]

    def __str__(self) -> str:
        return f"mute {self.pk}"


class Heartbeat(models.Model):
    """When a worker last looked for rollouts to check."""

    at = models.DateTimeField()

    class Meta:
        constraints = [models.CheckConstraint(condition=Q(id=1), name="one_heartbeat")]

    def __str__(self) -> str:
        return str(self.at)
