"""The forms by which problems arrive: one at a time, or in a file."""

import csv
import json
from contextlib import suppress
from typing import Any

from django import forms
from django.http import QueryDict

from evolution.core.errors import Invalid
from evolution.core.inputs import fields_of
from evolution.core.problems import Example, Split
from evolution.core.settings.scenario import Settings
from evolution.core.templates import variables_in
from evolution.core.text import as_text, storable_json
from evolution.core.variables import templates_of, variables_wanted
from evolution.models import Scenario
from evolution.queries.traffic.variables import needed_variables
from evolution.views.base import TextArea

SPLIT_CHOICES = [
    ("", "Choose for me"),
    (Split.TRAIN, "Train: a search learns from it"),
    (Split.VALIDATION, "Validation: a search compares prompts on it"),
    (Split.TEST, "Test: no search sees it"),
]
SPLIT = forms.TypedChoiceField(label="Split", choices=SPLIT_CHOICES, coerce=Split, empty_value=None, required=False)


class ProblemForm(forms.Form):
    """One problem, with a field for each of its columns and variables."""

    def __init__(self, data: QueryDict | None, scenario: Scenario, start: Example | None) -> None:
        super().__init__(data, label_suffix="")
        self.start, settings = start or Example(""), scenario.settings
        own, self.fields = self.fields, {}
        self.parts: dict[str, dict[str, Any]] = {}
        self._add_side("input", "Input", settings.input_columns)
        self._add_parts("variable", "Variable", self._blank_variables(scenario) | self.start.extra)
        self._add_side("expected", "Expected answer", settings.answer_columns)
        self.fields |= own

    def _blank_variables(self, scenario: Scenario) -> dict[str, Any]:
        needed = needed_variables(scenario, scenario.settings)
        written = {name for text in templates_of(needed.settings, needed.content) for name in variables_in(text)}
        names = needed.required | needed.customary | (written & variables_wanted(needed.settings, needed.content))
        # Where a template has {user.plan}, the field is for that and not for all of user.
        names -= {name.partition(".")[0] for name in names if "." in name}
        lacking = needed.unfilled(names - self.parts.get("input", {}).keys(), self.start)
        return dict.fromkeys(sorted(lacking), "")

    def _add_side(self, side: str, label: str, columns: str | list[str]) -> None:
        text = getattr(self.start, side)
        cells = fields_of(text) if text else dict.fromkeys(columns, "")
        # A program may send the whole object in one field.
        if isinstance(columns, list) and cells and side not in self.data:
            self._add_parts(side, label, cells)
        else:
            self.fields[side] = TextArea(label=label, initial=text, rows=3, required=side == "input")

    def _add_parts(self, kind: str, label: str, values: dict[str, Any]) -> None:
        self.parts[kind] = values
        for name, value in values.items():
            text = as_text(value)
            rows = 3 if kind == "input" or len(text) > 80 or "\n" in text else 1
            self.fields[f"{kind}:{name}"] = TextArea(label=f"{label}: {name}", initial=text, rows=rows, required=False)

    def example(self) -> Example:
        if "input" in self.parts and not any(as_text(each).strip() for each in self._values("input").values()):
            raise Invalid("Give an input.")
        given, expected = (
            as_text(self._values(side)) if side in self.parts else self.cleaned_data[side]
            for side in ("input", "expected")
        )
        variables = {
            name: each for name, each in self._values("variable").items() if each != "" or name in self.start.extra
        }
        return Example(given, expected, storable_json(variables))

    def _values(self, kind: str) -> dict[str, Any]:
        return {name: self._value(f"{kind}:{name}", earlier) for name, earlier in self.parts[kind].items()}

    def _value(self, field: str, earlier: Any) -> Any:
        """Keeps a value that was not edited as it is. One that was a number or an object stays JSON, if it can."""
        text = self.cleaned_data[field]
        if field not in self.data or text == self.fields[field].to_python(as_text(earlier)):
            return earlier
        with suppress(ValueError, RecursionError):
            if not isinstance(earlier, str):
                return json.loads(json.dumps(json.loads(text), allow_nan=False))
        return text


class NewProblemForm(ProblemForm):
    split = SPLIT
    must_pass = forms.BooleanField(label="Must pass: a proposal that fails it is blocked", required=False)


class CorrectionForm(ProblemForm):
    reason = forms.CharField(label="What was wrong?")


class ColumnNames(forms.CharField):
    """One name, or a list of them. A name with a comma is in quotes, and a list of one ends in a comma."""

    def __init__(self, label: str, help_text: str = "") -> None:
        super().__init__(label=label, help_text=help_text, required=False)

    def clean(self, value: Any) -> str | list[str]:
        try:
            cells = next(csv.reader([" ".join(super().clean(value).splitlines())], skipinitialspace=True)) or [""]
        except csv.Error:
            raise forms.ValidationError("Give the names, with commas between.") from None
        return cells[0] if len(cells) == 1 else [cell.strip() for cell in cells if cell.strip()]

    @classmethod
    def typed(cls, names: str | list[str]) -> str:
        if isinstance(names, list):
            return ", ".join(map(cls.typed, names)) + "," * (len(names) == 1)
        return '"{}"'.format(names.replace('"', '""')) if "," in names or '"' in names else names


class UploadForm(forms.Form):
    file = forms.FileField(label="Data set", help_text="CSV, JSONL, JSON or .xlsx, with one problem in each row.")
    sheet = forms.CharField(required=False, help_text="Only for a workbook. If blank, every sheet with these columns.")
    input_column = ColumnNames("Column of inputs", "Put commas between several.")
    expected_column = ColumnNames("Column of expected answers", "Any further column becomes a variable.")
    split = SPLIT

    def __init__(self, data: QueryDict | None, files: Any, settings: Settings) -> None:
        columns = {"input_column": settings.input_columns, "expected_column": settings.answer_columns}
        initial = {name: ColumnNames.typed(names) for name, names in columns.items()}
        super().__init__(data, files, initial=initial, label_suffix="")

    @property
    def columns(self) -> dict[str, Any]:
        given = self.cleaned_data
        return {"input": given["input_column"], "expected": given["expected_column"], "sheet": given["sheet"]}
