"""Proposals, what reviewers decide and write about them, and the checks that come before them."""

from django.db import models
from django.db.models import Q
from django.urls import reverse

from evolution.core.review.rebasing import Clash, Merged
from evolution.core.review.titles import LONGEST_TITLE, default_title
from evolution.models.fields import NAME_LENGTH, OrderedJSONField, one_of
from evolution.models.history import History
from evolution.models.runs import Run

LONGEST_KEY, LONGEST_COMMIT = 200, 64


class ProposalStatus(models.TextChoices):
    OPEN = "open"
    APPROVED = "approved"
    REJECTED = "rejected"
    STALE = "stale"
    SUPERSEDED = "superseded"


class Proposal(models.Model):
    Status = ProposalStatus

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="proposals")
    variant = models.ForeignKey("Variant", models.PROTECT, related_name="proposals")
    replaces = models.ForeignKey("Variant", models.PROTECT, related_name="+")
    status = models.CharField(max_length=20, choices=ProposalStatus, default=ProposalStatus.OPEN)
    author = models.CharField(max_length=NAME_LENGTH)
    coauthors = OrderedJSONField(default=list, help_text="Others who wrote its text, or who proposed it again.")
    note = models.TextField(blank=True)
    given_title = models.CharField(max_length=LONGEST_TITLE, blank=True)
    quoting_title = models.CharField(max_length=LONGEST_TITLE, blank=True, help_text="From its own edits.")
    commit = models.CharField(max_length=LONGEST_COMMIT, blank=True, help_text="As its sender stated it.")
    key = models.CharField(max_length=LONGEST_KEY, blank=True)
    pushed_by = models.CharField(max_length=NAME_LENGTH, blank=True, help_text="Who may supersede it by its key.")
    folder = OrderedJSONField(null=True, help_text="The pulled folder that it was sent from, with what it held.")
    earlier_tries = models.PositiveIntegerField(default=0, help_text="Other texts that were tested under its key.")
    follows = models.ForeignKey("self", models.PROTECT, null=True, related_name="successors")
    unsealed_by = OrderedJSONField(default=dict, help_text="How many test problems each who shaped it had seen.")
    stored_clashes = OrderedJSONField(default=list, help_text="Those that nobody has settled.")
    void_approvals = OrderedJSONField(default=list, help_text="Whose approvals no longer counted when it was closed.")
    evidence_run = models.ForeignKey("Run", models.PROTECT, null=True, related_name="+")
    projection = OrderedJSONField(default=dict, help_text="It cannot change once the proposal is closed.")
    created_at = models.DateTimeField(auto_now_add=True)
    closed_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(fields=["variant"], condition=Q(status="open"), name="one_open_per_variant"),
            models.CheckConstraint(
                condition=Q(status="open", closed_at=None) | (~Q(status="open") & Q(closed_at__isnull=False)),
                name="closed_proposal_has_a_time",
            ),
            one_of("status", ProposalStatus.values, name="proposal_status_is_known"),
        ]

    def __str__(self) -> str:
        return f"proposal {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("proposal", args=[self.pk])

    @property
    def title(self) -> str:
        return self.given_title or self.quoting_title or default_title(self.replaces.content, self.variant.content)

    @property
    def authors(self) -> list[str]:
        return [self.author, *self.coauthors]

    @property
    def clashes(self) -> list[Clash]:
        return [Clash(**stored) for stored in self.stored_clashes]

    @property
    def merged(self) -> Merged:
        return Merged(self.variant.content, self.clashes)

    @property
    def is_imported(self) -> bool:
        return self.evidence_run is not None and self.evidence_run.kind == "import"

    @property
    def fix_run(self) -> Run | None:
        """Returns the run whose own problems and judges score it, if it fixes a failure mode."""
        return self.evidence_run if self.evidence_run and self.evidence_run.fixes_id else None

    @property
    def is_open(self) -> bool:
        return self.status == ProposalStatus.OPEN


class Check(models.Model):
    """The scoring of a change that opens no proposal. A measurement does the work, and this holds the terms."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="checks")
    variant = models.ForeignKey("Variant", models.PROTECT, related_name="+")
    live = models.ForeignKey("Variant", models.PROTECT, related_name="+")
    author = models.CharField(max_length=NAME_LENGTH)
    is_first = models.BooleanField(help_text="Its variant was new, so its author wrote that.")
    run = models.OneToOneField(
        "Run", models.PROTECT, null=True, related_name="change_check", help_text="Null if nothing changes."
    )
    max_drop = models.FloatField()
    strict = models.BooleanField()
    split = models.CharField(max_length=20, blank=True)
    compared = OrderedJSONField(default=list, help_text="The problems of that split which give the change in score.")
    must_pass = OrderedJSONField(default=list, help_text="The must-pass problems that it runs.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"check {self.pk}"


class Decision(History):
    class Kind(models.TextChoices):
        APPROVE = "approve", "approved"
        REJECT = "reject", "rejected"
        REVISE = "revise", "requested changes to"

    proposal = models.ForeignKey(Proposal, models.PROTECT, related_name="decisions")
    reviewer = models.CharField(max_length=NAME_LENGTH)
    verdict = models.CharField(max_length=20, choices=Kind)
    reason = models.TextField(blank=True)
    deployment = models.ForeignKey("Deployment", models.PROTECT, related_name="+", help_text="The one they saw.")
    terms = OrderedJSONField(default=dict, help_text="The share, stages and floors that an approval agreed to.")
    override = models.TextField(blank=True, help_text="Why it was approved in spite of its blockers.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(
                condition=Q(verdict="approve") | (Q(verdict__in=["reject", "revise"]) & ~Q(reason="")),
                name="objection_has_a_reason",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.reviewer} {self.get_verdict_display()} {self.proposal}"


class Comment(models.Model):
    """A comment on a proposal. A thread's first comment may quote a passage, and is the one that gets resolved."""

    proposal = models.ForeignKey("Proposal", models.PROTECT, related_name="comments")
    thread = models.ForeignKey("self", models.PROTECT, null=True, related_name="replies")
    author = models.CharField(max_length=NAME_LENGTH)
    text = models.TextField()
    component = models.CharField(max_length=200, blank=True)
    passage = models.TextField(blank=True)
    resolved_by = models.CharField(max_length=NAME_LENGTH, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"comment {self.pk}"

    def get_absolute_url(self) -> str:
        return f"{reverse('proposal', args=[self.proposal_id])}#comment-{self.pk}"


class LockedPassage(models.Model):
    """Words that no run may alter, in any variant that has them."""

    scenario = models.ForeignKey("Scenario", models.PROTECT, related_name="locked_passages")
    component = models.CharField(max_length=200)
    text = models.TextField()
    actor = models.CharField(max_length=NAME_LENGTH)
    reason = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"a passage of {self.component}"
