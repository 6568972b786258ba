from typing import Self

from django.db import models
from django.db.models import Q

from evolution.core.examples import Example, Split
from evolution.models.fields import OrderedJSONField

SPLIT_FIELDS = {split: f"in_{split}" for split in Split}


class ProblemQuerySet(models.QuerySet["Problem"]):
    def in_split(self, split: Split) -> Self:
        return self.filter(**{SPLIT_FIELDS[split]: True})


class Problem(models.Model):
    """Its text never changes, so its scores stay true. One that is in no split is retired."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="problems")
    digest = models.CharField(max_length=64)
    input = models.TextField()
    expected = models.TextField(blank=True)
    extra = OrderedJSONField(default=dict)
    # Flags, because a small data set may serve for both training and validation, and is paid for once.
    in_train = models.BooleanField(default=False)
    in_validation = models.BooleanField(default=False)
    in_test = models.BooleanField(default=False)

    objects = ProblemQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["scenario", "digest"], name="problem_is_unique"),
            models.CheckConstraint(
                condition=Q(in_test=False) | Q(in_train=False, in_validation=False), name="test_split_is_sealed"
            ),
        ]

    def __str__(self) -> str:
        return f"problem {self.pk}"

    @property
    def example(self) -> Example:
        return Example(self.input, self.expected, self.extra)

    @property
    def splits(self) -> list[Split]:
        return [split for split, field in SPLIT_FIELDS.items() if getattr(self, field)]
