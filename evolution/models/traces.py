from functools import cache
from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.db.models.base import ModelState
from django.urls import reverse

from evolution.core.inputs import Message, fields_of, turns_of
from evolution.core.text import as_text
from evolution.core.traffic.metrics import Iteration, Metric, Tally
from evolution.core.traffic.passages import Abridged
from evolution.models.fields import AbridgedTextField, OrderedJSONField

LABEL_LENGTH = 200
# Several times quicker than calling the enum, which a recount would do a million times.
METRICS = {metric.value: metric for metric in Metric}

Place = tuple[int, int]
"""A trace's turn and iteration, which identify it in its session."""


class Labelled(models.Model):
    """The labels on traffic. The variant is a name, since traffic may come from one that this server never stored."""

    variant = models.CharField(max_length=LABEL_LENGTH)
    environment = models.CharField(max_length=LABEL_LENGTH)
    segment = models.CharField(max_length=LABEL_LENGTH, blank=True)
    model = models.CharField(max_length=LABEL_LENGTH, blank=True)

    class Meta:
        abstract = True

    @classmethod
    def unsaved(cls, **values: Any) -> Self:
        """Makes a row for `insert_rows` from values by column, in a fraction of the constructor's time."""
        row = cls.__new__(cls)
        constants, made = _defaults(cls)
        row.__dict__ = fields = constants | values
        for name in made.keys() - values.keys():
            fields[name] = made[name]()
        row._state = ModelState()
        return row


@cache
def _defaults(model: type[models.Model]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a model's constant defaults, and the functions that make its others."""
    fields = model._meta.fields
    return (
        {field.attname: field.get_default() for field in fields},
        {field.attname: field.default for field in fields if field.has_default() and callable(field.default)},
    )


class Session(Labelled):
    """The attempts at one task, or the turns of a conversation. Everything but its key is derived from its traces."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="sessions", db_index=False)
    key = models.CharField(max_length=LABEL_LENGTH)
    rollout = models.ForeignKey("Rollout", models.PROTECT, null=True, related_name="sessions", db_index=False)
    traffic = models.FloatField(null=True, help_text="The rollout's share when this session's side was drawn.")
    started_at = models.DateTimeField()
    tiebreaker = models.BigIntegerField(help_text="Orders sessions that began together, blind to how they went.")
    received_at = models.DateTimeField(help_text="When its latest trace or score arrived.")
    iterations = models.PositiveIntegerField()
    passed = models.BooleanField(null=True)
    ended = models.BooleanField()
    scored_late = models.BooleanField(default=False)
    stored_tally = OrderedJSONField()
    erased_at = models.DateTimeField(null=True)
    is_trimmed = models.BooleanField(default=False, help_text="Its texts have outlived traces.keep_days.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scenario", "key"], name="session_key_is_unique")]
        indexes = [
            models.Index(fields=["scenario", "started_at"], name="session_by_time"),
            models.Index(fields=["scenario", "variant", "started_at"], name="session_by_variant"),
            models.Index(fields=["scenario", "passed", "started_at"], name="session_by_outcome"),
            models.Index(
                fields=["rollout", "started_at", "tiebreaker"],
                condition=Q(rollout__isnull=False),
                name="session_in_rollout",
            ),
            models.Index(
                fields=["scenario", "received_at"],
                condition=Q(ended=False) | Q(scored_late=True),
                name="session_may_be_unsettled",
            ),
        ]

    def __str__(self) -> str:
        return f"session {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("session", args=[self.pk])

    @property
    def tally(self) -> Tally:
        return read_tally(self.stored_tally)


def read_tally(stored: dict[str, tuple[float, int]]) -> Tally:
    return {METRICS[name]: (total, count) for name, (total, count) in stored.items()}


class Trace(Labelled):
    session = models.ForeignKey(Session, models.CASCADE, related_name="traces", db_index=False)
    turn = models.IntegerField(default=1, help_text="Always 1 where sessions are attempts.")
    is_turn_fixed = models.BooleanField(default=False, help_text="Its sender numbered it, so its time does not.")
    iteration = models.PositiveIntegerField()
    final = models.BooleanField(help_text="It said so, or it had no number and so is a whole session.")
    trace_id = models.CharField(max_length=LABEL_LENGTH, blank=True)
    digest = models.CharField(max_length=64, help_text="Of the report as it came, by which a repeat is known.")
    deployment = models.PositiveIntegerField(null=True)
    at = models.DateTimeField()
    passed = models.BooleanField(null=True)
    score = models.FloatField(null=True)
    scored_at = models.DateTimeField(null=True, help_text="Set if the outcome came after the trace.")
    has_error = models.BooleanField(null=True, help_text="It ended in an error. Null if its source could not say.")
    latency_ms = models.FloatField(null=True)
    tokens = models.PositiveIntegerField(null=True)
    cost = models.FloatField(null=True)
    issue_count = models.PositiveIntegerField(null=True)
    phases = OrderedJSONField(default=dict)
    issues = OrderedJSONField(default=dict, help_text="Texts by kind.")
    input = AbridgedTextField(blank=True)
    output = models.TextField(blank=True)
    expected = models.TextField(blank=True)
    feedback = models.TextField(blank=True)
    variables = OrderedJSONField(default=dict)
    transcript = AbridgedTextField(blank=True, help_text="The JSON of its messages.")
    user = models.TextField(blank=True)
    tags = models.TextField(blank=True, help_text="One to a line.")
    spans = OrderedJSONField(default=dict, help_text="What its OpenTelemetry spans have told, its texts aside.")

    BODY = ("issues", "input", "output", "expected", "feedback", "variables", "transcript", "user", "tags")
    ABRIDGED = ("input", "transcript")
    FAILED_BY_ERROR = Q(has_error=True, passed=False, score=None, scored_at=None)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "turn", "iteration"], name="place_is_unique")]
        indexes = [models.Index(fields=["trace_id"], condition=~Q(trace_id=""), name="trace_by_its_id")]

    def __str__(self) -> str:
        return f"iteration {self.iteration}" + ("" if self.turn == 1 else f" of turn {self.turn}")

    @property
    def place(self) -> Place:
        return self.turn, self.iteration

    @property
    def variable_texts(self) -> list[tuple[str, str]]:
        return [(name, as_text(value)) for name, value in self.variables.items()]

    @property
    def input_fields(self) -> dict[str, Any] | None:
        return fields_of(self.input)

    @property
    def messages(self) -> list[Message]:
        return turns_of(self.transcript) or []

    @property
    def has_failed_by_error(self) -> bool:
        """Whether its error is its only outcome, which a reported one replaces. A query uses `FAILED_BY_ERROR`."""
        return bool(self.has_error) and self.passed is False and self.score is None and self.scored_at is None

    @property
    def measures(self) -> Iteration:
        return Iteration(
            self.passed,
            self.latency_ms,
            self.issue_count,
            self.score,
            self.tokens,
            self.cost,
            self.has_error,
            self.turn,
            self.is_turn_fixed,
        )

    @property
    def is_abridged(self) -> bool:
        return any(isinstance(vars(self).get(name), Abridged) for name in self.ABRIDGED)

    def expanded(self, text: Abridged) -> str:
        numbers = [number for each in text.ranges for number in each]
        span = min(numbers, default=0), max(numbers, default=0)
        stored = dict(Passage.objects.filter(session=self.session_id, number__range=span).values_list("number", "text"))
        try:
            return "".join([*(stored[number] for number in numbers), text.end])
        except KeyError:
            # It has been erased since this trace was read.
            return ""

    @classmethod
    def no_body(cls) -> dict[str, object]:
        return {name: cls._meta.get_field(name).get_default() for name in cls.BODY}  # type: ignore[union-attr]


class Passage(models.Model):
    """A part of a long text, such as one message, which is stored once for all of a session's traces."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="passages", db_index=False)
    number = models.PositiveIntegerField()
    text = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "number"], name="passage_is_unique")]

    def __str__(self) -> str:
        return f"passage {self.number}"


class TraceUse(models.Model):
    """Records that a trace was used in place of a parent's evaluation. Each trace is used once."""

    trace = models.OneToOneField(Trace, models.CASCADE, related_name="use")
    step = models.ForeignKey("Step", models.PROTECT, related_name="uses")
    problem = models.ForeignKey("Problem", models.PROTECT, related_name="+")
    score = models.FloatField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"use of trace {self.trace_id}"


class Judgement(models.Model):
    """The judge's verdict on a trace under one rubric. Creating the row claims the trace."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="judgements", db_index=False)
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="judgements", db_index=False)
    standard = models.CharField(max_length=16, blank=True, help_text="A digest of the rubric, model and pass mark.")
    passed = models.BooleanField(null=True)
    score = models.FloatField(null=True)
    feedback = models.TextField(blank=True)
    is_sampled = models.BooleanField(default=True, help_text="If not, it was asked only to compare with a rating.")
    is_its_outcome = models.BooleanField(default=False)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["trace", "standard"], name="judgement_is_unique")]
        indexes = [models.Index(fields=["scenario", "created_at"], name="judgement_by_time")]

    def __str__(self) -> str:
        return f"judgement of trace {self.trace_id}"
