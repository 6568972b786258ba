"""The Settings form. Its fields are named by their keys in the scenario file, and it submits only what was changed."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import QueryDict

from evolution.core.seen import Seen
from evolution.core.settings import editable
from evolution.core.settings.evolution import Continuous
from evolution.core.settings.models import Endpoint
from evolution.core.text import as_text
from evolution.models import Scenario
from evolution.queries.scenarios.settings import UNNAMED, page_values
from evolution.views.base import TextArea


class Names(forms.CharField):
    def to_python(self, value: Any) -> Any:
        return list(dict.fromkeys((super().to_python(value) or "").replace(",", " ").split()))

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value


class Weekly(forms.BooleanField):
    """A switch for a setting that holds a number of days."""

    def to_python(self, value: Any) -> Any:
        return Continuous().every_days if super().to_python(value) else None

    def prepare_value(self, value: Any) -> Any:
        return bool(value)


class Percentage(forms.FloatField):
    """A field for a setting that holds a fraction."""

    def clean(self, value: Any) -> float | None:
        percent: float | None = super().clean(value)
        return percent and round(percent / 100, 12)

    def prepare_value(self, value: Any) -> Any:
        return f"{100 * value:.12g}" if isinstance(value, int | float) else value


def field_for(key: str) -> forms.Field:
    setting, schema = editable.KEYS[key], editable.schema_of(key)
    words: dict[str, Any] = {"label": setting.label, "help_text": setting.hint}
    if key == editable.ALTERNATIVES:
        return forms.MultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple, **words)
    if key in editable.MODEL_KEYS:
        # The workflow checks the name, since models.yaml may change while the page is open.
        return forms.CharField(required=False, empty_value=None, widget=forms.Select, **words)
    if key == editable.CONTINUOUS:
        return Weekly(required=False, **words)
    if choices := setting.choices or {name: name for name in schema.get("enum", ())}:
        return forms.ChoiceField(choices=choices, **words)
    match schema["type"]:
        case "boolean":
            return forms.BooleanField(required=False, **words)
        case "array":
            return Names(required=False, **words)
        case "string":
            return TextArea(rows=3, required=False, **words)
    words |= {"required": not setting.blank, "widget": forms.NumberInput({"placeholder": setting.blank})}
    if key == editable.JUDGED_SHARE:
        return Percentage(min_value=0, max_value=100, **words)
    if schema["type"] == "number":
        return forms.FloatField(**words)
    return forms.IntegerField(min_value=schema["minimum"], max_value=schema.get("maximum", 10**15), **words)


@dataclass(frozen=True)
class Row:
    key: str
    label: str
    value: str
    is_in_file: bool
    field: forms.BoundField | None


class SettingsForm(forms.Form):
    reason = forms.CharField(label="Reason")

    def __init__(
        self, data: QueryDict | None, *, scenario: Scenario, models: dict[str, Endpoint], seen: Seen | None
    ) -> None:
        self.scenario, self.current, self.file_keys = scenario, page_values(scenario), scenario.file_keys
        free = {key: value for key, value in self.current.items() if key not in self.file_keys}
        super().__init__(data, initial=free)
        # A posted form has the fields that its page had, even those that the file has taken since.
        self.seen_values = free if seen is None else dict(seen)
        self.fields |= {key: field_for(key) for key in editable.KEYS if key in self.seen_values}
        for key in self.fields.keys() & editable.MODEL_KEYS:
            self._offer_models(key, models)

    def _offer_models(self, key: str, models: dict[str, Endpoint]) -> None:
        field: Any = self.fields[key]
        offered = {name: f"{name} ({each.model})" for name, each in models.items()}
        chosen = self.current[key] if key == editable.ALTERNATIVES else filter(None, [self.current[key]])
        for name in chosen:
            stored = f"{self._value_of(key)}, as stored" if name == UNNAMED else f"{name} (not in models.yaml)"
            offered.setdefault(name, stored)
        if key == editable.ALTERNATIVES:
            field.choices = offered
        else:
            needs_one = key == editable.TASK and self.current[key]
            field.widget.choices = list((offered if needs_one else {"": editable.KEYS[key].blank} | offered).items())

    def clean(self) -> dict[str, Any]:
        # Browsers send boxes in the page's order, and texts with their own line breaks. Neither is a change.
        given = self.cleaned_data
        for key, seen in self.seen_values.items():
            value = given.get(key)
            if (
                key == editable.ALTERNATIVES
                and isinstance(seen, list)
                and sorted(map(str, seen)) == sorted(value or [])
            ) or (isinstance(seen, str) and value == seen.replace("\r\n", "\n").replace("\r", "\n")):
                given[key] = seen
            elif key == editable.CONTINUOUS and value and seen:
                # The switch keeps a period that was set through the API.
                given[key] = seen
        return given

    @property
    def changes(self) -> dict[str, Any]:
        given = {key: value for key, value in self.cleaned_data.items() if key in editable.KEYS}
        return {key: value for key, value in given.items() if value != self.seen_values[key]}

    def catch_up(self) -> None:
        """Takes the changed settings' current values as seen, so that saving again replaces them knowingly."""
        current = page_values(self.scenario)
        self.file_keys = self.scenario.file_keys
        seen = self.seen_values | {key: current[key] for key in self.changes}
        self.seen_values = {key: value for key, value in seen.items() if key not in self.file_keys}

    @property
    def sections(self) -> dict[str, list[Row]]:
        return {title: list(map(self._row, keys)) for title, keys in editable.SECTIONS.items()}

    def _row(self, key: str) -> Row:
        setting, bound = editable.KEYS[key], self[key] if key in self.seen_values else None
        return Row(key, setting.label, self._value_of(key) or setting.blank or "None", key in self.file_keys, bound)

    def _value_of(self, key: str) -> str:
        value = editable.value_at(self.scenario.settings, key)
        if isinstance(value, Endpoint):
            return f"{value.model} at {value.url}"
        if value is None or value in ("", [], {}):
            return ""
        if key == editable.JUDGED_SHARE:
            return f"{100 * value:g}%"
        return ", ".join(value) if isinstance(value, list | dict) else as_text(value)
