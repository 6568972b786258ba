"""What diagnoses of traffic found: a reading of each session, the mistakes in it, and the failure modes they form."""

from typing import Self

from django.db import models
from django.db.models import Q
from django.urls import reverse

from evolution.models.fields import one_of
from evolution.models.traces import Session


class ModeStatus(models.TextChoices):
    OPEN = "open"
    CONFIRMED = "confirmed"
    DISMISSED = "dismissed"
    CLOSED = "closed"


class FailureModes(models.QuerySet["FailureMode"]):
    def unmerged(self) -> Self:
        return self.filter(merged_into=None)

    def unresolved(self) -> Self:
        return self.unmerged().filter(status__in=[ModeStatus.OPEN, ModeStatus.CONFIRMED])


class FailureMode(models.Model):
    """A named kind of mistake in a scenario's traffic. It lasts from one diagnosis to the next."""

    Status = ModeStatus

    class Fixable(models.TextChoices):
        PROMPT = "prompt", "A prompt can fix it"
        CODE = "code", "Code must fix it"

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="failure_modes")
    name = models.TextField(blank=True, help_text="Empty after an erasure, until a diagnosis or a person names it.")
    test = models.TextField(blank=True, help_text="One sentence by which to tell whether a session has this mistake.")
    status = models.CharField(max_length=20, choices=ModeStatus, default=ModeStatus.OPEN)
    merged_into = models.ForeignKey(
        "self", models.PROTECT, null=True, related_name="merged", help_text="The mode that took its occurrences."
    )
    fixable = models.CharField(max_length=10, choices=Fixable, default=Fixable.PROMPT)
    component = models.CharField(max_length=200, blank=True, help_text="The one at fault, if a prompt can fix it.")
    sources = models.ManyToManyField(Session, related_name="+", help_text="Those that a model named it from.")
    created_at = models.DateTimeField(auto_now_add=True)
    watched_since = models.DateTimeField(null=True, help_text="When its rate last closed or reopened it.")

    objects = FailureModes.as_manager()

    class Meta:
        ordering = ["id"]
        constraints = [one_of("status", ModeStatus.values, name="mode_status_is_known")]

    def __str__(self) -> str:
        return f"failure mode {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("failure_mode", args=[self.pk])

    @property
    def survivor(self) -> "FailureMode":
        """The mode that has its occurrences. A merge also moves earlier merges, so there is never a chain."""
        return self.merged_into or self

    @property
    def title(self) -> str:
        return self.name or str(self).capitalize()


class Readings(models.QuerySet["Reading"]):
    def readable(self) -> Self:
        return self.exclude(verdict__in=["", Reading.Verdict.UNREADABLE])

    def current(self) -> Self:
        return self.filter(is_current=True)

    def for_rates(self) -> Self:
        """Selects those that a rate may be taken from: readable, grouped, drawn at random, and one to a session."""
        return self.current().filter(is_random=True)


class Reading(models.Model):
    """What a model made of one whole session."""

    class Verdict(models.TextChoices):
        FINE = "fine", "Nothing wrong"
        BREACH = "breach", "A small breach"
        MISTAKE = "mistake", "A material mistake"
        UNREADABLE = "unreadable", "Could not be read"

    class Fault(models.TextChoices):
        AGENT = "agent", "the agent's"
        CUSTOMER = "customer", "the customer's"
        SYSTEM = "system", "the system's"

    run = models.ForeignKey("Run", models.PROTECT, related_name="readings")
    session = models.ForeignKey(Session, models.CASCADE, related_name="readings")
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="readings", help_text="The last that was read.")
    model = models.TextField(blank=True)
    is_random = models.BooleanField(help_text="If not, it was picked for a thumb, a rating or an error.")
    is_current = models.BooleanField(default=False, help_text="It is readable and grouped, and none has replaced it.")
    verdict = models.CharField(max_length=20, choices=Verdict, blank=True, help_text="Empty until it is read.")
    fault = models.CharField(max_length=20, choices=Fault, blank=True)
    reason = models.TextField(blank=True, help_text="What went wrong, or why it could not be read.")

    objects = Readings.as_manager()

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["session"], condition=Q(is_current=True), name="one_current_reading")
        ]

    def __str__(self) -> str:
        return f"reading of session {self.session_id}"


class Occurrence(models.Model):
    """One material mistake in a session, with a quotation that was checked to be there."""

    reading = models.ForeignKey(Reading, models.CASCADE, related_name="occurrences")
    mode = models.ForeignKey(
        FailureMode, models.PROTECT, null=True, related_name="occurrences", help_text="Empty until it is grouped."
    )
    fault = models.CharField(max_length=20, choices=Reading.Fault, default=Reading.Fault.AGENT)
    description = models.TextField(blank=True)
    quote = models.TextField(blank=True)
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="occurrences")
    message = models.PositiveIntegerField(help_text="Its index in `conversation_of(trace)`.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"occurrence {self.pk}"

    def get_absolute_url(self) -> str:
        return f"{reverse('session', args=[self.reading.session_id])}?trace={self.trace_id}#trace-{self.trace_id}"
