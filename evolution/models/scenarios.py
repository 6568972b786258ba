from django.db import models
from django.urls import reverse

from evolution.core.content import Content
from evolution.core.settings import Settings
from evolution.models.fields import OrderedJSONField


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
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("scenario", args=[self.name])

    @property
    def applied(self) -> Content:
        return Content(**self.stored_applied)
