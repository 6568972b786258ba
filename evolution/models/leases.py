import uuid
from typing import Self

from django.db import models
from django.db.models.functions import Now

from evolution.models.fields import OrderedJSONField


class LeaseQuerySet(models.QuerySet["Lease"]):
    def remote(self) -> Self:
        """Keeps those of remote processes that have been heard from lately."""
        return self.filter(process__isnull=False, expires_at__gte=Now())


class Lease(models.Model):
    """One process's claim on some of a run's calls. Deleting it releases them."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey("Run", models.CASCADE, related_name="leases")
    is_foreground = models.BooleanField(default=False, help_text="Workers keep out, since they may lack its keys.")
    process = models.UUIDField(null=True, help_text="Set if a remote process holds it.")
    delay = models.TextField(blank=True, db_default="", help_text="What holds up its calls at present.")
    taken_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()

    objects = LeaseQuerySet.as_manager()

    def __str__(self) -> str:
        return str(self.id)


class Call(models.Model):
    """An evaluation, a reflection or a reading that a run waits for. It is deleted as its result is recorded."""

    run = models.ForeignKey("Run", models.CASCADE, related_name="calls")
    lease = models.ForeignKey(Lease, models.SET_NULL, null=True, related_name="calls")
    variant = models.ForeignKey("Variant", models.CASCADE, related_name="+")
    problem = models.ForeignKey("Problem", models.CASCADE, null=True, related_name="+")
    step = models.ForeignKey("Step", models.CASCADE, null=True)
    reading = models.ForeignKey("Reading", models.CASCADE, null=True, related_name="+")
    request = models.TextField(blank=True, db_default="", help_text="For a summary of one of the step's problems.")
    sample = models.PositiveIntegerField(default=0)
    models_used = models.CharField(max_length=100, blank=True, help_text="The keys of the models that it is calling.")
    sealed = models.BooleanField(default=False, help_text="Part of a test pass, which counts apart from the budget.")
    is_remote = models.BooleanField(db_default=False, default=False, help_text="It waits for a remote process.")
    episode = OrderedJSONField(default=dict, help_text="What a remote process reported, until it is scored.")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["variant", "problem", "sample", "run"], name="call_is_unique")]

    def __str__(self) -> str:
        return f"call {self.pk}"

    @property
    def reflects(self) -> bool:
        """Whether it goes to the reflection model, as all but an evaluation do."""
        return self.step_id is not None or self.problem_id is None


class RateLimiter(models.Model):
    """The shared state of one model's rate limit. Every worker's claims on that model go through this row in turn."""

    key = models.CharField(max_length=16, primary_key=True)
    next_call_at = models.FloatField(default=0, help_text="In seconds since 1970, by the database's clock.")
    queue = OrderedJSONField(default=dict, help_text="The runs that were turned away, and when each last asked.")
    reservations = OrderedJSONField(
        default=dict, help_text="Calls outside any run: how many each holder has, and until when."
    )

    class Meta:
        db_table = "evolution_gate"

    def __str__(self) -> str:
        return self.key
