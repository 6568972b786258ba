from django.db import models
from django.db.models import F, Q
from django.urls import reverse

from evolution.core.content import Content
from evolution.models.fields import OrderedJSONField
from evolution.models.history import History


class Variant(History):
    class Origin(models.TextChoices):
        BASELINE = "baseline", "the first scenario file"
        REFLECTION = "reflect", "reflection"
        MERGE = "merge", "merging two variants"
        IMPORT = "import", "another run, which was imported"
        TUNING = "tune", "tuning"
        HAND = "manual", "an edit by hand"
        REBASE = "rebase", "laying an earlier change over a new live variant"
        FILE = "file", "a change to the scenario file"

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="variants")
    name = models.CharField(max_length=120, help_text="The readable id, such as baseline-v0.")
    digest = models.CharField(max_length=64)
    components = OrderedJSONField()
    parameters = OrderedJSONField()
    origin = models.CharField(max_length=20, choices=Origin)
    created_at = models.DateTimeField(auto_now_add=True)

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


class Lineage(History):
    """A variant that is reached again gains a parent, so these links can form a cycle."""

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
