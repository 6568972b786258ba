from datetime import timedelta

from django.db import models
from django.utils import timezone


class FormRecordQuerySet(models.QuerySet["FormRecord"]):
    def expired(self) -> "FormRecordQuerySet":
        return self.filter(created_at__lt=timezone.now() - timedelta(days=1))


class FormRecord(models.Model):
    """Says that a form was sent, so that it acts only once. It holds nothing that was typed, or shown in answer."""

    digest = models.CharField(max_length=64, primary_key=True)
    is_answered = models.BooleanField(default=False)
    redirect = models.TextField(blank=True)
    signed_in = models.ForeignKey(
        "User", models.CASCADE, null=True, related_name="+", help_text="Whose new session the answer began."
    )
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    objects = FormRecordQuerySet.as_manager()

    def __str__(self) -> str:
        return f"form record {self.digest[:8]}"
