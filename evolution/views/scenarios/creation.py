"""The page that creates a scenario. It looks at the chosen file, and shows how it would be read and sent."""

from dataclasses import dataclass, field
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from evolution.core.components import ComponentKind
from evolution.core.content import Content
from evolution.core.dialects import MessageReader
from evolution.core.errors import Invalid, as_invalid
from evolution.core.problems import Example
from evolution.core.requests import request_warnings
from evolution.core.scorers import Scoring
from evolution.core.settings.editable import OFFERED_SCORERS, REFLECTION, TASK
from evolution.core.settings.evolution import NEW_STRATEGY, Evolution, Search
from evolution.core.settings.models import Endpoint, Models
from evolution.core.settings.scenario import Review, Settings
from evolution.core.templates import placeholders_in
from evolution.core.variables import variables_kept, variables_wanted, with_input_columns
from evolution.formats.files import UserFile
from evolution.formats.scenarios.datasets import Columns, Reading, read_examples
from evolution.formats.scenarios.logs import NO_PROMPT, Log, read_log
from evolution.formats.scenarios.scenario_file import NAME_RULE, SCENARIO_NAME
from evolution.formats.scenarios.suggestions import CHECK_COLUMNS, first_prompt, likeliest_sheet, suggest
from evolution.formats.tabular import sheets_of
from evolution.queries.installation import named_models
from evolution.queries.people.access import require_may_create
from evolution.views.base import PageRequest, TextArea, refusals_on, status_of, wants_fragment
from evolution.views.scenarios.problem_forms import ColumnNames
from evolution.workflows.scenarios.apply import create_scenario
from evolution.workflows.search.plans import shown_request

FEWEST_PROBLEMS = 3
SECTIONS = {
    "file": ("name", "file"),
    "reading": ("input_column", "expected_column", "scorer", "rubric"),
    "agent": ("prompt", "task"),
    "search": ("reflection", "max_metric_calls", "takes_examples", "self_approval"),
}


@dataclass(frozen=True)
class Start:
    """The scenario that the form would create."""

    settings: Settings
    content: Content
    notes: list[str]
    log: Log | None = None
    examples: list[Example] = field(default_factory=list)
    columns: Columns | None = None
    why: str = ""
    """Why its scorer was suggested, if none was chosen."""

    @property
    def request(self) -> str:
        return shown_request(self.settings, self.content, self.examples[0])

    @property
    def warnings(self) -> list[str]:
        return self.notes + request_warnings(self.settings, self.content, self.examples)


class ScenarioForm(forms.Form):
    name = forms.RegexField(SCENARIO_NAME, error_messages={"invalid": NAME_RULE}, help_text="Such as support-replies.")
    file = forms.FileField(label="Log or data set", help_text="CSV, JSONL, JSON or .xlsx.")
    sheet = forms.CharField(required=False)
    input_column = ColumnNames("Column of inputs", "What the agent is given. Put commas between several.")
    expected_column = ColumnNames("Column of expected answers")
    scorer = forms.ChoiceField(choices={"": "Choose one that fits the file"} | OFFERED_SCORERS, required=False)
    rubric = forms.CharField(help_text="Only for the judge: what makes a reply good.", required=False)
    prompt = TextArea(rows=6, required=False, help_text="If blank, the file’s own, or else a plain one to start from.")
    task = forms.ChoiceField(label="Model that answers")
    reflection = forms.ChoiceField(label="Model that rewrites the prompt", required=False)
    max_metric_calls = forms.IntegerField(
        label="Answers to score in one run", initial=600, min_value=1, max_value=10**7
    )
    takes_examples = forms.BooleanField(
        label="Let the search add worked examples, copied from the training problems", initial=True, required=False
    )
    self_approval = forms.BooleanField(label="I work alone: let authors approve their own proposals", required=False)

    def __init__(self, models: dict[str, Endpoint], data: Any, files: Any) -> None:
        super().__init__(data, files, label_suffix="")
        self.models, names = models, {name: name for name in models}
        self.sheets: list[str] = []
        fields: Any = self.fields
        fields["task"].choices, fields["reflection"].choices = names, {"": "The same"} | names

    @property
    def sections(self) -> dict[str, list[forms.BoundField]]:
        return {section: [self[name] for name in names] for section, names in SECTIONS.items()}

    def read(self) -> Start:
        """Reads the file with the fields that are valid so far. What is blank is taken from the file."""
        given, file = self.cleaned_data, UserFile.of(self.cleaned_data["file"])
        self.sheets = sheets_of(file)
        # A sheet that it lacks was chosen for an earlier file.
        sheet = given["sheet"] if given.get("sheet") in self.sheets else likeliest_sheet(file)
        # Naming a column of inputs says that it is a data set.
        if not given.get("input_column") and (log := read_log(given["file"], sheet=sheet)):
            kinds, tools = ({"tools": ComponentKind.TOOLS}, {"tools": log.tools}) if log.tools else ({}, {})
            content = Content({"rules": given.get("prompt") or log.prompt} | tools)
            notes = log.notes + [NO_PROMPT] * (not content.components["rules"])
            return Start(self._settings("judge", kinds=kinds, traces=log.traces), content, notes, log)
        return self._from_data_set(sheet)

    def _from_data_set(self, sheet: str) -> Start:
        given = self.cleaned_data
        named = {part: names for part in ("input", "expected") if (names := given.get(f"{part}_column"))}
        found = None if "input" in named else suggest(given["file"], sheet=sheet)
        if found and "expected" not in named:
            # A column that the prompt asks for is a variable, and so no part of the answer.
            asked = placeholders_in(given.get("prompt", ""))
            answers = [name for name in found.columns.answers if name not in asked]
            if answers and answers != found.columns.answers:
                named["expected"] = answers if len(answers) > 1 else answers[0]
        if found is None or named:
            with as_invalid():
                columns = Columns(**(dict(found.columns) if found else {}) | named)
            found = suggest(given["file"], columns, sheet=sheet)
        scorer, why = (given["scorer"], "") if given.get("scorer") else (found.scorer, found.why)
        # An example's answer is sent as text, so it cannot show a tool call.
        kinds = {"examples": ComponentKind.EXAMPLES} if given["takes_examples"] and scorer != "tool_call" else {}
        settings = self._settings(scorer, kinds=kinds, answer_columns=found.columns.expected)
        content = Content({"rules": given.get("prompt", "")} | dict.fromkeys(kinds, ""))
        settings = with_input_columns(settings, found.columns.input, content)
        reader = MessageReader(variables_kept(settings, content))
        reading = Reading(found.columns, settings.evolution.evaluate, reader, CHECK_COLUMNS, leaves_out=True)
        examples = read_examples(given["file"], reading)
        if not content.components["rules"].strip():
            content = content.updated(Content({"rules": first_prompt(scorer, examples)}))
        return Start(settings, content, reading.notes, examples=examples, columns=found.columns, why=why)

    def _settings(self, scorer: str, **others: Any) -> Settings:
        given = self.cleaned_data
        evolution = Evolution(
            evaluate=Scoring(name=scorer, rubric=given.get("rubric", "") if scorer == "judge" else ""),
            models=Models(task=self.models[given["task"]], reflection=self.models.get(given.get("reflection", ""))),
            gepa=Search(strategy=NEW_STRATEGY, max_metric_calls=given.get("max_metric_calls", 1)),
        )
        return Settings(evolution=evolution, review=Review(self_approval=given["self_approval"]), **others)


def new_scenario(request: PageRequest) -> HttpResponse:
    require_may_create(request.user)
    form = ScenarioForm(named_models(), request.POST or None, request.FILES or None)
    is_preview, start = wants_fragment(request, "reading"), None
    if request.FILES and not form.errors.keys() & {"file", "task"}:
        with refusals_on(form):
            start = form.read()
            if form.is_valid() and not is_preview:
                return _create(request, form.cleaned_data, start)
    context = {"form": form, "start": start, "is_preview": is_preview}
    if is_preview:
        return render(request, "scenarios/_reading.html", context)
    return render(request, "scenarios/new.html", context, status=status_of(form))


def _create(request: PageRequest, given: dict[str, Any], start: Start) -> HttpResponse:
    variables = variables_wanted(start.settings, start.content)
    if not start.content.components["rules"]:
        raise Invalid(NO_PROMPT)
    if not start.log and len({example.key_with(variables) for example in start.examples}) < FEWEST_PROBLEMS:
        raise Invalid(f"A data set needs at least {FEWEST_PROBLEMS} different inputs, and does best with a hundred.")
    applied = create_scenario(
        actor=request.user,
        name=given["name"],
        content=start.content,
        examples=start.examples,
        settings=start.settings,
        chosen={TASK: given["task"]} | ({REFLECTION: given["reflection"]} if given["reflection"] else {}),
        log=given["file"] if start.log else None,
    )
    if start.columns and start.why:
        inputs, scorer = ", ".join(start.columns.inputs), start.settings.evolution.evaluate.name
        messages.info(request, f"Read {inputs} as the input. The {scorer} scorer was chosen, because {start.why}.")
    for warning in dict.fromkeys([*start.notes, *applied.warnings]):
        messages.warning(request, warning)
    if applied.imported:
        messages.success(request, str(applied.imported))
    return redirect("diagnose" if start.log else "new_run", applied.scenario.name)
