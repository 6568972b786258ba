"""The Settings form. Its fields are named by their keys in the scenario file, and it submits only what was changed."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, get_args

from django import forms
from django.http import QueryDict

from evolution.core.seen import Seen
from evolution.core.settings import editable
from evolution.core.settings.evolution import Continuous, StrategyName
from evolution.core.settings.models import Endpoint
from evolution.core.text import as_text
from evolution.models import Scenario
from evolution.queries.scenarios.settings import UNNAMED, page_values
from evolution.views.base import TextArea

ACTIONS = {"rollback": "Roll back", "alert": "Only alert"}
NO_MODEL = {
    editable.TASK: "None",
    editable.REFLECTION: "The model that answers",
    editable.JUDGE: "The model that rewrites",
}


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


def _count(label: str, help_text: str = "", *, least: int = 1, most: int = 10**9, blank: str = "") -> forms.Field:
    """`blank` says what an empty field means. Without it, the field is required."""
    widget = forms.NumberInput({"placeholder": blank})
    return forms.IntegerField(
        label=label, help_text=help_text, min_value=least, max_value=most, required=not blank, widget=widget
    )


def _number(label: str, help_text: str = "", *, blank: str = "") -> forms.Field:
    widget = forms.NumberInput({"placeholder": blank})
    return forms.FloatField(label=label, help_text=help_text, required=not blank, widget=widget)


def _model(label: str) -> forms.Field:
    # The workflow checks the name, since models.yaml may change while the page is open.
    return forms.CharField(label=label, required=False, empty_value=None, widget=forms.Select)


SECTIONS: dict[str, dict[str, forms.Field]] = {
    "About": {
        "description": TextArea(rows=2, label="Description", required=False, max_length=editable.LONGEST_DESCRIPTION)
    },
    "Models": {
        editable.TASK: _model("Model that answers"),
        editable.REFLECTION: _model("Model that rewrites the prompt"),
        editable.JUDGE: _model("Model that judges"),
        editable.ALTERNATIVES: forms.MultipleChoiceField(
            label="Other models that a variant may run on",
            help_text="A search for a cheaper variant tries those that have a price.",
            required=False,
            widget=forms.CheckboxSelectMultiple,
        ),
    },
    "Scoring": {
        editable.SCORER: forms.ChoiceField(label="Scorer", choices=editable.OFFERED_SCORERS),
        editable.RUBRIC: TextArea(rows=3, label="Rubric: what the judge should look for", required=False),
        "pass_threshold": _number("Least score that passes", "Traces that are already stored keep their outcomes."),
    },
    "Budget for each month": {
        editable.MONTHLY_BUDGET: _number(
            "Money for all calls to models",
            "Work pauses when it is used up. Each model needs a price.",
            blank="No limit",
        ),
    },
    "Budget for each run": {
        editable.BUDGET: _count(
            "Answers to score", "Each is one variant on one problem. It also limits a proposal's scoring."
        ),
        "evolution.gepa.max_reflection_calls": _count("Rewrites to ask for", least=0),
        "evolution.gepa.max_run_tokens": _count("Tokens", most=10**15, blank="No cap"),
        "evolution.gepa.max_cost": _number("Cost", "Each model needs a price.", blank="No cap"),
    },
    "Search": {
        editable.STRATEGY: forms.ChoiceField(
            label="Strategy",
            help_text="auto reads many failures at once. classic is GEPA as published.",
            choices={name: name for name in get_args(StrategyName)},
        ),
        "evolution.gepa.minibatch_size": _count("Problems read for each rewrite", "Only classic uses it."),
        "evolution.gepa.test_passes": _count(
            "Times to run each test problem", "More help with a noisy agent.", most=100
        ),
        "evolution.gepa.max_chars": _count("Longest rewrite, in characters", blank="No limit"),
        "evolution.gepa.concurrency": _count("Calls at the same time", most=256),
        "evolution.gepa.use_traffic": forms.BooleanField(label="Learn from served traffic", required=False),
        editable.CONTINUOUS: Weekly(
            label="Find and fix failures every week",
            help_text="It diagnoses new traffic, proposes a fix for the largest failure mode, and sends a notice. "
            "Nothing ships unapproved.",
            required=False,
        ),
    },
    "Traffic": {
        "traces.sessions": forms.ChoiceField(
            label="A session is",
            help_text="Stored sessions are counted again.",
            choices={"attempts": "Attempts at one task", "conversation": "A conversation"},
        ),
        "settle_seconds": _number("Seconds until a quiet session counts as ended"),
        "traces.keep_days": _number(
            "Days to keep the texts of traces", "Older texts are deleted, and cannot be recovered.", blank="Always"
        ),
        "traces.judge.share": _number("Share of traffic that the judge scores", "Write 0.1 for a tenth.", blank="Off"),
        "traces.judge.daily_calls": _count("Calls a day for that judge", blank="1000"),
    },
    "Rollouts": {
        "guard.regressed": forms.ChoiceField(label="When it does worse than what it replaced", choices=ACTIONS),
        "guard.below_projection": forms.ChoiceField(label="When it does worse than expected", choices=ACTIONS),
        "environments": Names(label="Environments besides production", help_text="Such as staging.", required=False),
    },
}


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
        for section in SECTIONS.values():
            self.fields |= {key: deepcopy(field) for key, field in section.items() if key in self.seen_values}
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
            field.widget.choices = list((offered if needs_one else {"": NO_MODEL[key]} | offered).items())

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
        return {title: [self._row(key, each) for key, each in fields.items()] for title, fields in SECTIONS.items()}

    def _row(self, key: str, field: forms.Field) -> Row:
        bound = self[key] if key in self.seen_values else None
        blank = NO_MODEL.get(key) or field.widget.attrs.get("placeholder") or "None"
        return Row(key, str(field.label), self._value_of(key) or blank, key in self.file_keys, bound)

    def _value_of(self, key: str) -> str:
        value = editable.value_at(self.scenario.settings, key)
        if isinstance(value, Endpoint):
            return f"{value.model} at {value.url}"
        if value is None or value in ("", [], {}):
            return ""
        return ", ".join(value) if isinstance(value, list | dict) else as_text(value)
