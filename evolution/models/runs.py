from functools import cached_property
from typing import Any

from django.db import models
from django.db.models import F, Q
from django.urls import reverse

from evolution.core.problems import Split
from evolution.core.search.subsets import Fingerprint
from evolution.core.settings.evolution import Search
from evolution.models.fields import NAME_LENGTH, OrderedJSONField, one_of
from evolution.models.ledger import Purpose, Spent
from evolution.models.scenarios import Configured, Variant
from evolution.models.traces import Trace


class RunStatus(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"
    FAILED = "failed"


ACTIVE = ["queued", "running"]
UNFINISHED = [*ACTIVE, "paused"]
PURPOSES = {
    "reflect": Purpose.SEARCH,
    "tune": Purpose.TUNING,
    "revise": Purpose.REVISION,
    "diagnose": Purpose.DIAGNOSIS,
}
PUBLIC_KINDS: dict[str, str] = {
    Purpose.EVIDENCE: "evaluate",
    Purpose.MUST_PASS: "measure",
    Purpose.CHECK: "measure",
    Purpose.MEASUREMENT: "measure",
    Purpose.EDITS: "ablate",
    Purpose.TRIAL: "trial",
}


class Run(Configured):
    """A search or other job on a scenario.

    It keeps its own copy of the settings and splits, so that a later `apply` cannot change it halfway.
    """

    Status = RunStatus

    class Kind(models.TextChoices):
        REFLECT = "reflect", "search"
        TUNE = "tune", "tuning"
        SCORE = "score", "scoring"
        REVISE = "revise", "revision"
        IMPORT = "import", "import"
        DIAGNOSE = "diagnose", "diagnosis"

    class Phase(models.TextChoices):
        BASELINE = "baseline", "Scoring the live variant"
        SEARCH = "search", "Searching"
        EVIDENCE = "evidence", "Gathering evidence"
        READING = "reading", "Reading sessions"
        GROUPING = "grouping", "Grouping the mistakes"

    class End(models.TextChoices):
        BUDGET = "max_metric_calls", "Too little of its budget was left for another try"
        TOKENS = "max_run_tokens", "Too few tokens were left for another try"
        COST = "max_cost", "Too little money was left for another try"
        IMPORTED = "imported", "Its candidates and scores were read from a file"
        REFLECTIONS = "max_reflection_calls", "It asked for as many rewrites as it may"
        PERFECT = "perfect_score", "A variant reached a perfect validation score"
        NO_FAILURES = "no_failures", "The best variant passed every training problem that it was run on"
        IDLE = "idle", "Fifty steps in a row found nothing new to evaluate"
        EXHAUSTED = "exhausted", "It had nothing more to try"
        EVALUATED = "evaluated", "Both variants were scored"
        MEASURED = "measured", "Every problem was run"
        REVISED = "revised", "The revision is proposed"
        TUNED = "tuned", "The cycle is complete"
        DIAGNOSED = "diagnosed", "The sessions are read, and their mistakes grouped"

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="runs")
    kind = models.CharField(max_length=20, choices=Kind)
    purpose = models.CharField(max_length=20, blank=True, help_text="Of a scoring job.")
    job = OrderedJSONField(default=list, help_text="A scoring job's passes, until it ends.")
    strategy = models.CharField(max_length=20, blank=True, help_text="Of a search.")
    status = models.CharField(max_length=20, choices=RunStatus, default=RunStatus.QUEUED)
    phase = models.CharField(max_length=20, choices=Phase)
    end = models.CharField(max_length=30, choices=End, blank=True)
    cause = models.TextField(blank=True, help_text="Why it is paused, was cancelled or failed.")
    warnings = OrderedJSONField(default=list)
    setup = models.ForeignKey("Setup", models.PROTECT, null=True, related_name="runs", help_text="If it calls a model.")
    cycle = OrderedJSONField(default=dict, help_text="What a tuning run measured, projected and chose.")
    splits = OrderedJSONField(help_text="The ids of the problems in each split.")
    sampled_from = OrderedJSONField(default=dict, help_text="The fingerprint of each split that it has a sample of.")
    samples = models.PositiveIntegerField(default=1, help_text="How many times a measurement runs each problem.")
    left_out = OrderedJSONField(default=dict, help_text="For each edit that it measures, the variant that lacks it.")
    holdout = OrderedJSONField(default=list, help_text="Validation problems that the search chose nothing by.")
    start = models.ForeignKey("Variant", models.PROTECT, related_name="+")
    seed_variant = models.ForeignKey(
        "Variant", models.PROTECT, null=True, related_name="+", help_text="Where a search begins, if not at `start`."
    )
    within = models.FloatField(null=True, help_text="The score that a cheaper variant may lose, if it seeks one.")
    fixes = models.ForeignKey(
        "FailureMode", models.PROTECT, null=True, related_name="runs", help_text="It then has problems of its own."
    )
    start_score = models.FloatField(null=True)
    best = models.ForeignKey("Variant", models.PROTECT, related_name="+")
    best_score = models.FloatField(null=True)
    proposal = models.ForeignKey("Proposal", models.PROTECT, null=True, related_name="runs")
    steps_before = models.PositiveIntegerField(default=0, help_text="Earlier runs' steps, whose draws it skips.")
    max_metric_calls = models.PositiveIntegerField()
    own_budget = models.PositiveIntegerField(null=True, help_text="A search's budget, if it is not its scenario's.")
    metric_calls = models.PositiveIntegerField(default=0)
    test_calls = models.PositiveIntegerField(default=0)
    reflection_calls = models.PositiveIntegerField(default=0)
    retries = models.PositiveIntegerField(default=0, db_default=0, help_text="Attempts that repeated a failed one.")
    timeouts = models.PositiveIntegerField(default=0, db_default=0, help_text="Attempts with no answer in time.")
    ran_by = OrderedJSONField(default=list, help_text="The owners of the remote processes that took its calls.")
    is_continuous = models.BooleanField(default=False, help_text="The continuous loop started it.")
    started_by = models.CharField(max_length=NAME_LENGTH)
    created_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["status"], name="run_by_status")]
        constraints = [
            models.UniqueConstraint(
                fields=["scenario"], condition=Q(kind="reflect", status__in=UNFINISHED), name="one_search_at_a_time"
            ),
            models.CheckConstraint(condition=Q(metric_calls__lte=F("max_metric_calls")), name="budget_is_a_hard_cap"),
            one_of("status", RunStatus.values, name="run_status_is_known"),
        ]

    def __str__(self) -> str:
        return f"run {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.pk])

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        super().refresh_from_db(*args, **kwargs)
        self.forget_spending()

    @property
    def spends_on(self) -> Purpose:
        if self.is_continuous and self.kind == self.Kind.REFLECT:
            return Purpose.CONTINUOUS
        return Purpose(self.purpose) if self.purpose else PURPOSES[self.kind]

    @property
    def title(self) -> str:
        return self.get_kind_display() if self.kind == self.Kind.IMPORT else self.spends_on.label

    @property
    def public_kind(self) -> str:
        """Returns the `kind` that the API and the audit log give, which tells scoring jobs apart."""
        return PUBLIC_KINDS[self.purpose] if self.purpose else self.kind

    @property
    def is_as_ordered(self) -> bool:
        """Whether it keeps the model and problems that it was created with, when its scenario's change."""
        return self.kind == self.Kind.SCORE and self.purpose != Purpose.EVIDENCE

    @cached_property
    def spent(self) -> Spent:
        return self.ledger.all().spent()

    @property
    def tokens(self) -> int | None:
        return self.spent.tokens

    @property
    def cost(self) -> float | None:
        return self.spent.cost

    @property
    def judge_cost(self) -> float | None:
        return self.spent.judge_cost

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def forget_spending(self) -> None:
        vars(self).pop("spent", None)

    @property
    def search(self) -> Search:
        return self.settings.evolution.gepa

    @property
    def first_parent(self) -> Variant:
        """Returns the variant that a search begins at. Its result is measured against `start`, which was live."""
        return self.seed_variant or self.start

    @property
    def setup_key(self) -> int:
        """Returns the setup's id. Only a run that calls a model has one."""
        assert self.setup_id is not None
        return self.setup_id

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def calls_left(self) -> int:
        return min(self._calls_left_by_limit().values())

    @property
    def tightest_limit(self) -> "Run.End":
        left = self._calls_left_by_limit()
        return min(left, key=left.__getitem__)

    @property
    def caps(self) -> "dict[Run.End, tuple[float | None, float]]":
        """Returns the amount spent and the cap, for tokens and for cost, where a cap is set."""
        tokens, cost = self.search.max_run_tokens, self.search.max_cost
        if self.kind != self.Kind.REFLECT or not (tokens or cost):
            return {}
        both = {self.End.TOKENS: (self.spent.tokens, tokens), self.End.COST: (self.spent.money, cost)}
        return {limit: (spent, cap) for limit, (spent, cap) in both.items() if cap}

    @property
    def is_spent(self) -> bool:
        return any((spent or 0) >= cap for spent, cap in self.caps.values())

    def _calls_left_by_limit(self) -> "dict[Run.End, int]":
        """Estimates how many more calls each limit allows.

        Token and cost caps use the mean per call so far, and reserve enough for the test split.
        """
        left = {self.End.BUDGET: self.max_metric_calls - self.metric_calls}
        kept_back = 2 * len(self.splits[Split.TEST]) * self.passes(Split.TEST)
        for limit, (spent, cap) in self.caps.items():
            if spent:
                calls = max(self.metric_calls + self.test_calls, 1)
                left[limit] = max(int((cap - spent) / spent * calls) - kept_back, 0)
        return left

    def problems(self, split: Split) -> list[int]:
        return list(self.splits[split])

    def fingerprint(self, split: Split) -> Fingerprint:
        """Identifies the whole split as the run found it, even if it uses only a sample."""
        whole = self.sampled_from.get(split)
        return Fingerprint(*whole) if whole else Fingerprint.of(self.splits[split])

    def sample_of(self, split: Split) -> int | None:
        """Returns the size of a split, if the run's problems are only a sample of it."""
        return self.fingerprint(split).size if split in self.sampled_from else None

    def passes(self, split: Split) -> int:
        if self.is_as_ordered:
            return self.samples
        return self.search.test_passes if split == Split.TEST else 1


class Step(models.Model):
    class Stage(models.TextChoices):
        PARENT = "parent", "Running the variant"
        SUMMARIES = "summaries", "Summarising long failures"
        REFLECTION = "reflection", "Rewriting"
        CHILD = "child", "Trying the rewrite"
        VALIDATION = "validation", "Scoring the rewrite"
        RACE = "race", "Comparing the rewrite"

    class Outcome(models.TextChoices):
        KEPT = "kept", "Kept"
        LOST = "lost", "No better"
        PERFECT = "perfect", "Nothing to fix"
        UNCHANGED = "unchanged", "Nothing new"
        UNUSABLE = "unusable", "Unusable rewrite"
        DECLINED = "declined", "Turned down before"
        UNSCORED = "unscored", "Could not be scored"
        STOPPED = "stopped", "Stopped"

    run = models.ForeignKey(Run, models.PROTECT, related_name="steps")
    number = models.PositiveIntegerField()
    stage = models.CharField(max_length=20, choices=Stage, default=Stage.PARENT)
    outcome = models.CharField(max_length=20, choices=Outcome, blank=True)
    note = models.TextField(blank=True)
    parent = models.ForeignKey("Variant", models.PROTECT, related_name="steps_as_parent")
    other_parent = models.ForeignKey("Variant", models.PROTECT, null=True, related_name="+", help_text="In a merge.")
    child = models.ForeignKey("Variant", models.PROTECT, null=True, related_name="steps_as_child")
    minibatch = OrderedJSONField()
    sources = models.ManyToManyField(Trace, related_name="steps", help_text="The traces that its request quoted.")
    component = models.CharField(max_length=200, blank=True)
    request = models.TextField(blank=True)
    reply = models.TextField(blank=True)
    new_text = models.TextField(blank=True)
    parent_sum = models.FloatField(null=True)
    child_sum = models.FloatField(null=True)
    state = OrderedJSONField(default=dict, help_text="The strategy's own record of the step.")
    lead = models.FloatField(null=True, help_text="How far ahead the child ended its race, if it had one.")
    validation_score = models.FloatField(null=True)
    calls_before = models.PositiveIntegerField(help_text="The run's metric calls when the step began.")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["run", "number"], name="step_number_is_unique"),
            models.UniqueConstraint(fields=["run"], condition=Q(outcome=""), name="one_open_step"),
        ]

    def __str__(self) -> str:
        return f"step {self.number}"

    def get_absolute_url(self) -> str:
        return reverse("step", args=[self.run_id, self.number])
