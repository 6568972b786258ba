from typing import Any

from django.db import models
from django.db.models import Q
from django.urls import reverse

from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.requests import RequestFormat, variables_wanted
from evolution.core.settings.scenario import LONGEST_ENVIRONMENT, Settings
from evolution.models.fields import NAME_LENGTH, OrderedJSONField
from evolution.models.history import History
from evolution.models.scenarios import Variant

ADAPTATIONS = "adaptations"


class Deployment(History):
    """A record of what is served from this moment on. A scenario's highest number is its current deployment."""

    class Kind(models.TextChoices):
        BASELINE = "baseline"
        PROMOTION = "promotion"
        WIDENING = "widening"
        ROLLBACK = "rollback"

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="deployments")
    number = models.PositiveIntegerField()
    kind = models.CharField(max_length=20, choices=Kind)
    variant = models.ForeignKey("Variant", models.PROTECT, related_name="deployments")
    traffic = models.FloatField(default=ALL_TRAFFIC, help_text="The variant's share of the sessions, in percent.")
    control = models.ForeignKey("Variant", models.PROTECT, null=True, related_name="+", help_text="Serves the rest.")
    rollout = models.ForeignKey("Rollout", models.PROTECT, null=True, related_name="deployments")
    proposal = models.ForeignKey("Proposal", models.PROTECT, null=True, related_name="deployments")
    stored_request = OrderedJSONField(default=dict, help_text="The variant's request format.")
    stored_control_request = OrderedJSONField(default=dict, help_text="The control's, if it is another.")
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
                | Q(kind__in=["promotion", "widening"], proposal__isnull=False, rollout__isnull=False)
                | (Q(kind="rollback") & ~Q(reason="")),
                name="deployment_is_accounted_for",
            ),
            models.CheckConstraint(
                condition=Q(traffic=ALL_TRAFFIC, control=None)
                | Q(traffic__gt=0, traffic__lt=ALL_TRAFFIC, control__isnull=False),
                name="all_traffic_is_served",
            ),
        ]

    def __str__(self) -> str:
        return f"deployment {self.number}"

    def get_absolute_url(self) -> str:
        return f"{reverse('history', args=[self.scenario.name])}#deployment-{self.number}"

    @property
    def is_canary(self) -> bool:
        return self.control_id is not None

    @property
    def stable(self) -> Variant:
        """Returns the live variant. A canary counts as live only once it has all the traffic."""
        return self.control or self.variant

    def serves(self, variant: Variant) -> bool:
        return variant.pk in (self.variant_id, self.control_id)

    def request_format(self, variant: Variant) -> RequestFormat:
        """Returns the format that its variant or its control is served with."""
        control = self.stored_control_request if variant.pk == self.control_id else None
        stored = control or self.stored_request
        return RequestFormat(**{name: value for name, value in stored.items() if name != ADAPTATIONS})

    @property
    def adaptations(self) -> dict[str, list[str]]:
        """Those that it was approved with, and any that a request has been found to need since."""
        return {**self.scenario.adaptations, **self.stored_request.get(ADAPTATIONS, {})}

    def differences_from(self, settings: Settings, variant: Variant | None = None) -> list[tuple[str, Any, Any]]:
        """Lists where a served format, by default the live variant's, differs from the one these settings test with."""
        variant = variant or self.stable
        formats = (self.request_format(variant), RequestFormat.of(settings, variant.content))
        served, searched = (each.for_variant(variant.content) for each in formats)
        # The input's name matters only to a template that uses it.
        names = (served.input_columns, searched.input_columns)
        wanted = variables_wanted(settings, variant.content)
        is_moot = all(isinstance(name, str) and (name == "input" or name not in wanted) for name in names)
        return [each for each in served.differences(searched) if not (is_moot and each[0] == "input_columns")]


class Pin(models.Model):
    """The variant that an environment serves in place of production's. The audit log has the earlier ones."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="pins", db_index=False)
    environment = models.CharField(max_length=LONGEST_ENVIRONMENT)
    variant = models.ForeignKey("Variant", models.PROTECT, related_name="+")
    actor = models.CharField(max_length=NAME_LENGTH)
    reason = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scenario", "environment"], name="one_pin_per_environment")]

    def __str__(self) -> str:
        return f"{self.variant} in {self.environment}"
