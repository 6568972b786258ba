"""People's verdicts on outputs, and the outputs that were drawn for them to rate."""

from django.db import models
from django.db.models import Q

from evolution.models.evaluations import Evaluation
from evolution.models.fields import NAME_LENGTH
from evolution.models.runs import Step
from evolution.models.traces import Trace

Output = Trace | Evaluation
OF_ONE_OUTPUT = Q(trace=None, evaluation__isnull=False) | Q(trace__isnull=False, evaluation=None)
NO_TEXTS = {"comment": "", "expected": ""}


def link_to(output: Output) -> dict[str, Output]:
    """Returns the field by which a rating or a draw points at this output."""
    return {"trace" if isinstance(output, Trace) else "evaluation": output}


class Rating(models.Model):
    """One person's verdict on one output. It sits beside the scorer's and the customer's, and replaces neither."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="ratings")
    trace = models.ForeignKey("Trace", models.CASCADE, null=True, related_name="ratings", db_index=False)
    evaluation = models.ForeignKey("Evaluation", models.PROTECT, null=True, related_name="ratings", db_index=False)
    rater = models.CharField(max_length=NAME_LENGTH)
    passed = models.BooleanField()
    score = models.FloatField(help_text="From 0 to 1. A pass with no score is 1, and a fail is 0.")
    comment = models.TextField(blank=True)
    expected = models.TextField(blank=True, help_text="The rater's corrected answer.")
    is_random = models.BooleanField(default=False, help_text="Its output was drawn at random, and not picked.")
    is_simulated = models.BooleanField(default=False, help_text="No person gave it.")
    is_revealed = models.BooleanField(default=False, help_text="Its rater has since been shown the scorer's verdict.")
    blind_passed = models.BooleanField(null=True, help_text="What it was until then, if it was changed afterwards.")
    blind_score = models.FloatField(null=True)
    input_key = models.BigIntegerField(null=True, help_text="Of its output's input, as a problem would have it.")
    steps = models.ManyToManyField(Step, related_name="ratings", help_text="Those whose reflection quoted it.")
    problem = models.ForeignKey(
        "Problem", models.PROTECT, null=True, related_name="+", help_text="The one made from its corrected answer."
    )
    rated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(condition=OF_ONE_OUTPUT, name="rating_is_of_one_output"),
            models.CheckConstraint(condition=Q(score__gte=0, score__lte=1), name="rating_is_from_0_to_1"),
            models.UniqueConstraint(fields=["trace", "rater"], name="one_rating_of_a_trace_each"),
            models.UniqueConstraint(fields=["evaluation", "rater"], name="one_rating_of_an_evaluation_each"),
        ]

    def __str__(self) -> str:
        return f"rating {self.pk}"

    def get_absolute_url(self) -> str:
        if isinstance(output := self.output, Trace):
            return f"{output.session.get_absolute_url()}?trace={output.pk}#{self.anchor}"
        return f"{output.get_absolute_url()}#{self.anchor}"

    @property
    def anchor(self) -> str:
        return f"trace-{self.trace_id}" if self.trace_id else f"evaluation-{self.evaluation_id}"

    @property
    def has_own_score(self) -> bool:
        return self.score != self.passed

    @property
    def output(self) -> Output:
        output = self.trace or self.evaluation
        assert output is not None
        return output


class Draw(models.Model):
    """An output that was drawn for one rater. It stays theirs until answered, so a reload is no way to pick another."""

    class Answer(models.TextChoices):
        RATED = "rated"
        SKIPPED = "skipped"

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="draws")
    trace = models.ForeignKey("Trace", models.CASCADE, null=True, related_name="draws", db_index=False)
    evaluation = models.ForeignKey("Evaluation", models.PROTECT, null=True, related_name="draws", db_index=False)
    rater = models.CharField(max_length=NAME_LENGTH)
    answer = models.CharField(max_length=10, choices=Answer, blank=True)
    comment = models.TextField(blank=True, help_text="With `expected`, what was typed before a skip or an undo.")
    expected = models.TextField(blank=True)
    changed_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(condition=OF_ONE_OUTPUT, name="draw_is_of_one_output"),
            models.UniqueConstraint(fields=["trace", "rater"], name="one_draw_of_a_trace_each"),
            models.UniqueConstraint(fields=["evaluation", "rater"], name="one_draw_of_an_evaluation_each"),
        ]

    def __str__(self) -> str:
        return f"draw {self.pk}"

    @property
    def output(self) -> Output:
        output = self.trace or self.evaluation
        assert output is not None
        return output

    @property
    def rating(self) -> Rating | None:
        return self.output.ratings.filter(rater=self.rater).first() if self.answer == self.Answer.RATED else None
