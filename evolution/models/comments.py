"""What reviewers write beside a text."""

from django.db import models
from django.urls import reverse

from evolution.models.fields import NAME_LENGTH


class Comment(models.Model):
    """The first of a thread may quote a passage, and is the one that is resolved."""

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
