"""Scenarios, their variants, and the lineage between those."""

from typing import Self

from django.db import models
from django.db.models import Exists, F, OuterRef, Q
from django.urls import reverse

from evolution.core.content import Content
from evolution.core.problems import Split
from evolution.core.settings.scenario import Settings
from evolution.core.traffic.standards import Standards
from evolution.models.fields import OrderedJSONField
from evolution.models.history import History


class Configured(models.Model):
    stored_settings = OrderedJSONField()

    class Meta:
        abstract = True

    _parsed: tuple[object, Settings] | None = None

    @property
    def settings(self) -> Settings:
        # Keyed on the stored value, so that a change is noticed.
        if self._parsed is None or (
            self._parsed[0] is not self.stored_settings and self._parsed[0] != self.stored_settings
        ):
            self._parsed = (self.stored_settings, Settings.model_validate(self.stored_settings))
        return self._parsed[1]


class Scenario(Configured):
    name = models.SlugField(max_length=64, unique=True)
    stored_applied = OrderedJSONField(help_text="The components and parameter values in the file as last applied.")
    applied_review = OrderedJSONField(default=dict, help_text="The file's policy, while an admin's takes its place.")
    page_settings = OrderedJSONField(default=dict, help_text="What was set on pages, with models by their names.")
    file_keys = OrderedJSONField(default=list, help_text="The keys that its file gives.")
    data_revision = models.PositiveIntegerField(default=0, help_text="Counts the writes of problems by `apply`.")
    keyed_by = OrderedJSONField(default=list, help_text="The variables that tell problems with one input apart.")
    is_half_applied = models.BooleanField(default=False, help_text="Only some of its files' problems are stored.")
    traffic_standards = OrderedJSONField(default=list, help_text="Each standard that judged traffic, and since when.")
    adaptations = OrderedJSONField(default=dict, help_text="How its requests had to be adapted, by their shape.")
    remote_code = OrderedJSONField(default=dict, help_text="That of the remote process that connected last.")
    parent = models.ForeignKey(
        "self", models.PROTECT, null=True, related_name="judge_scenarios", help_text="Set for a judge's scenario."
    )
    judge_name = models.CharField(max_length=100, blank=True, help_text="Which of its parent's judges it is.")
    created_at = models.DateTimeField(auto_now_add=True)
    archived_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["parent", "judge_name"], name="one_scenario_for_a_judge")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("scenario", args=[self.name])

    @property
    def applied(self) -> Content:
        return Content(**self.stored_applied)

    @property
    def has_file(self) -> bool:
        return bool(self.settings.folder)

    @property
    def standards(self) -> Standards:
        return Standards.model_validate(self.traffic_standards)

    @property
    def granting_roles(self) -> list[int]:
        """The ids of the scenarios whose roles hold here: its own and, for a judge's scenario, its parent's."""
        return [self.pk, self.parent_id] if self.parent_id else [self.pk]


class RatedCase(models.Model):
    """Links a problem of a judge's scenario to a rated output that it was made from. It is never deleted."""

    problem = models.ForeignKey("Problem", models.PROTECT, related_name="rated_cases")
    trace = models.ForeignKey("Trace", models.SET_NULL, null=True, related_name="+")
    evaluation = models.ForeignKey("Evaluation", models.PROTECT, null=True, related_name="+")
    input_key = models.BigIntegerField(help_text="Of the input that the output answered.")
    split = models.CharField(max_length=20, choices=[(split.value, split.value) for split in Split])
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"rated case {self.pk}"


class VariantQuerySet(models.QuerySet["Variant"]):
    def in_lineage(self) -> Self:
        """Leaves out the variants that were made only to measure an edit: those with no parent and no proposal."""
        adopted = Variant.objects.filter(Q(parent_links__isnull=False) | Q(proposals__isnull=False), pk=OuterRef("pk"))
        return self.filter(~Q(origin=Variant.Origin.SUBSET) | Exists(adopted))


class Variant(History):
    class Origin(models.TextChoices):
        BASELINE = "baseline", "the first scenario file"
        REFLECTION = "reflect", "reflection"
        MERGE = "merge", "merging two variants"
        IMPORT = "import", "another run, which was imported"
        TUNING = "tune", "tuning"
        HAND = "manual", "an edit by hand"
        REBASE = "rebase", "laying an earlier change over a new live variant"
        SUBSET = "subset", "leaving edits out of a proposal"
        FILE = "file", "a change to the scenario file"

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="variants")
    name = models.CharField(max_length=120, help_text="The readable id, such as baseline-v0.")
    digest = models.CharField(max_length=64)
    components = OrderedJSONField()
    parameters = OrderedJSONField()
    origin = models.CharField(max_length=20, choices=Origin)
    created_at = models.DateTimeField(auto_now_add=True)

    objects = VariantQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["scenario", "name"], name="variant_name_is_unique"),
            models.UniqueConstraint(fields=["scenario", "digest"], name="variant_content_is_unique"),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("variant", args=[self.scenario.name, self.name])

    @property
    def content(self) -> Content:
        return Content(self.components, self.parameters)

    @property
    def parents(self) -> list["Variant"]:
        """The baseline has none, though stored data may link it to a variant from which a search came back to it."""
        return [] if self.origin == self.Origin.BASELINE else [link.parent for link in self.parent_links.all()]


class Lineage(History):
    """A link from a parent variant to a child. Imported and older links can form a cycle."""

    parent = models.ForeignKey(Variant, models.PROTECT, related_name="child_links")
    child = models.ForeignKey(Variant, models.PROTECT, related_name="parent_links")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["parent", "child"], name="lineage_is_unique"),
            models.CheckConstraint(condition=~Q(parent=F("child")), name="variant_is_not_its_own_parent"),
        ]

    def __str__(self) -> str:
        return f"{self.parent} → {self.child}"
