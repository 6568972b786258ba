from collections.abc import Collection
from typing import Self

from django.db import models
from django.db.models import Q
from django.db.models.functions import Coalesce
from django.urls import reverse

from evolution.core.problems import Example, Split
from evolution.models.fields import NAME_LENGTH, InputKeyField, OrderedJSONField

SPLIT_FIELDS = {split: f"in_{split}" for split in Split}
# Others in no split, such as a trial's input, were never in use.
RETIRED = Q(in_train=False, in_validation=False, in_test=False) & (
    Q(origin__in=["file", "rating"]) | Q(is_curated=True)
)
KEY = Coalesce("variables_key", "input_key", output_field=models.BigIntegerField())


class ProblemQuerySet(models.QuerySet["Problem"]):
    def in_split(self, split: Split) -> Self:
        return self.filter(**{SPLIT_FIELDS[split]: True})

    def in_use(self) -> Self:
        return self.exclude(in_train=False, in_validation=False, in_test=False)

    def retired(self) -> Self:
        return self.filter(RETIRED)

    def erased(self) -> Self:
        return self.filter(input="")


class Problem(models.Model):
    """One example in a data set. Its text never changes, so its scores stay valid. One in no split is retired."""

    class Origin(models.TextChoices):
        FILE = "file", "a data file"
        HAND = "manual", "a reviewer"
        TRIAL = "trial", "a trial"
        IMPORT = "import", "an imported run"
        TRAFFIC = "traffic", "served traffic"
        RATING = "rating", "people's ratings"

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="problems")
    digest = models.CharField(max_length=64)
    input = models.TextField()
    input_key = InputKeyField()
    variables_key = models.BigIntegerField(null=True, help_text="Of its input and the `keyed_by` variables.")
    expected = models.TextField(blank=True)
    extra = OrderedJSONField(default=dict)
    # Flags, because a small data set may serve for both training and validation, and is paid for once.
    in_train = models.BooleanField(default=False)
    in_validation = models.BooleanField(default=False)
    in_test = models.BooleanField(default=False)
    origin = models.CharField(max_length=20, choices=Origin, default=Origin.FILE)
    is_curated = models.BooleanField(default=False, help_text="A person set its splits, so `apply` leaves them be.")
    must_pass = models.BooleanField(default=False)
    corrects = models.ForeignKey("self", models.PROTECT, null=True, related_name="corrections")
    source = models.ForeignKey(
        "Trace", models.PROTECT, null=True, related_name="problems", help_text="The trace that its words came from."
    )
    fixes = models.ForeignKey(
        "FailureMode", models.PROTECT, null=True, related_name="problems", help_text="If it was made for a fix."
    )
    erasure = models.ForeignKey(
        "AuditEvent", models.PROTECT, null=True, related_name="+", db_index=False, help_text="Set once it is erased."
    )

    objects = ProblemQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["input_key"], name="problem_by_input")]
        constraints = [
            models.UniqueConstraint(fields=["scenario", "digest"], name="problem_is_unique"),
            models.CheckConstraint(
                condition=Q(in_test=False) | Q(in_train=False, in_validation=False), name="test_split_is_sealed"
            ),
        ]

    def __str__(self) -> str:
        return f"problem {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("problem", args=[self.pk])

    @property
    def example(self) -> Example:
        return Example(self.input, self.expected, self.extra)

    @property
    def is_vouched_for(self) -> bool:
        """Whether a person gave its answer, or accepted it."""
        return self.corrects_id is not None or (self.is_curated and self.origin != self.Origin.FILE)

    @property
    def key(self) -> int:
        """Identifies it for dealing and the seal. `KEY` is the same in SQL."""
        return self.input_key if self.variables_key is None else self.variables_key

    @property
    def splits(self) -> list[Split]:
        return [split for split, field in SPLIT_FIELDS.items() if getattr(self, field)]

    def place_in(self, splits: Collection[Split]) -> None:
        for split, field in SPLIT_FIELDS.items():
            setattr(self, field, split in splits)


class DoubtQuerySet(models.QuerySet["Doubt"]):
    def open(self) -> Self:
        return self.filter(confirmed_by="", problem__in_train=True)


class Doubt(models.Model):
    """A model's opinion that a training problem's expected answer is wrong. Correcting the problem closes it."""

    problem = models.OneToOneField(Problem, models.CASCADE, related_name="doubt")
    step = models.ForeignKey("Step", models.PROTECT, related_name="doubts")
    answer = models.TextField(blank=True, help_text="What the model would expect.")
    reason = models.TextField(blank=True)
    confirmed_by = models.CharField(max_length=NAME_LENGTH, blank=True, help_text="Who found the answer to be right.")

    objects = DoubtQuerySet.as_manager()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"doubt about {self.problem}"


class SearchedInput(models.Model):
    """An input that a search has seen, or has held back. It follows the input into any later problem."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="searched_inputs", db_index=False)
    key = models.BigIntegerField()
    seen_at = models.DateTimeField(null=True, help_text="Empty for as long as every search has held it back.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scenario", "key"], name="searched_input_is_unique")]

    def __str__(self) -> str:
        return f"input {self.key}"


class TestExposure(models.Model):
    """Records that a person saw a test problem, so what they write afterwards may be overfitted to it."""

    user = models.ForeignKey("User", models.CASCADE, related_name="test_exposures")
    problem = models.ForeignKey(Problem, models.CASCADE, related_name="test_exposures")

    class Meta:
        db_table = "evolution_sighting"
        constraints = [models.UniqueConstraint(fields=["user", "problem"], name="sighting_is_unique")]

    def __str__(self) -> str:
        return f"{self.user} saw {self.problem}"
