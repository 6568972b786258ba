"""The page that creates a scenario. It looks at the chosen file, and shows how it would be read and sent."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from evolution.core.components import ComponentKind
from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.requests import request_warnings
from evolution.core.scorers import SCORERS, Scoring
from evolution.core.settings.editable import OFFERED_SCORERS, REFLECTION, TASK
from evolution.core.settings.evolution import NEW_STRATEGY, Evolution, Search
from evolution.core.settings.models import Endpoint, Models
from evolution.core.settings.scenario import Review, Settings
from evolution.core.settings.traces import TraceSettings
from evolution.core.text import storable
from evolution.core.variables import variables_wanted, with_input_columns
from evolution.formats.scenarios.logs import NO_PROMPT, Log, read_log
from evolution.formats.scenarios.scenario_file import NAME_RULE, SCENARIO_NAME
from evolution.formats.scenarios.suggestions import suggest
from evolution.queries.installation import named_models
from evolution.queries.people.access import require_may_create
from evolution.views.base import PageRequest, TextArea, refusals_on, status_of, wants_fragment
from evolution.views.scenarios.problems import DataSetForm, typed
from evolution.workflows.scenarios.apply import create_scenario
from evolution.workflows.search.plans import shown_request

FEWEST_PROBLEMS = 3
SUGGESTED = ("input_column", "expected_column", "scorer")


@dataclass(frozen=True)
class Preview:
    error: str = ""
    rows: int = 0
    advice: str = ""
    request: str = ""
    expected: str = ""
    warnings: list[str] = field(default_factory=list)
    log: Log | None = None


class ScenarioForm(DataSetForm):
    name = forms.RegexField(SCENARIO_NAME, error_messages={"invalid": NAME_RULE})
    prompt = TextArea(label="Prompt, unless the file is a log that holds it", rows=8, required=False)
    scorer = forms.ChoiceField(
        choices={"": "Choose one that fits the file"} | OFFERED_SCORERS,
        required=False,
    )
    rubric = forms.CharField(label="Rubric, for the judge", required=False)
    max_metric_calls = forms.IntegerField(
        label="Most calls to the model in one run", initial=600, min_value=1, max_value=10**7
    )
    takes_examples = forms.BooleanField(
        label="Let the search add worked examples, copied from the training problems", initial=True, required=False
    )
    self_approval = forms.BooleanField(label="I work alone: let authors approve their own proposals", required=False)

    def __init__(self, models: dict[str, Endpoint], data: Any, files: Any) -> None:
        super().__init__(data, files, label_suffix="")
        self.was_filled = False
        self.models, names = models, {name: name for name in models}
        self.fields["task"] = forms.ChoiceField(label="Model that answers", choices=names)
        self.fields["reflection"] = forms.ChoiceField(
            label="Model that rewrites the prompt", choices={"": "The same"} | names, required=False
        )
        self.fields["file"].label = "Log or data set (CSV, JSONL, JSON or .xlsx)"
        self.order_fields(["name", "file", "prompt", "task", "reflection"])

    @property
    def own_fields(self) -> list[forms.BoundField]:
        return [each for each in self if each.name not in SUGGESTED]

    @property
    def reading_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in SUGGESTED]

    @property
    def suggested(self) -> list[tuple[str, str]]:
        """The values that came from a file and not from the user, which the page posts back."""
        return [(name, self.data.get(f"suggested_{name}", "")) for name in SUGGESTED]

    @cached_property
    def log(self) -> Log | None:
        """The file as a log. Naming a column of inputs says that it is a data set."""
        return None if self.cleaned_data.get("input_column") else read_log(self.cleaned_data["file"])

    @property
    def kinds(self) -> dict[str, ComponentKind]:
        if self.log:
            return {"tools": ComponentKind.TOOLS} if self.log.tools else {}
        return {"examples": ComponentKind.EXAMPLES} if self.cleaned_data.get("takes_examples") else {}

    @property
    def content(self) -> Content:
        prompt, tools = (self.log.prompt, self.log.tools) if self.log else ("", "")
        rules = storable(self.cleaned_data.get("prompt", "")) or prompt
        return Content({"rules": rules} | dict.fromkeys(self.kinds, tools))

    @property
    def chosen(self) -> dict[str, Any]:
        given = self.cleaned_data
        return {TASK: given["task"]} | ({REFLECTION: given["reflection"]} if given["reflection"] else {})

    def fill_blanks(self) -> str:
        """Fills the columns and scorer that were left blank from the file, and says why it chose the scorer."""
        given = self.cleaned_data
        if self.log or all(given.get(name) for name in SUGGESTED):
            return ""
        found = suggest(given["file"], self.columns() if given.get("input_column") else None)
        values = typed(found.columns.input), typed(found.columns.expected), found.scorer
        blanks = {name: value for name, value in zip(SUGGESTED, values, strict=True) if not given.get(name)}
        given.update(blanks)
        self.was_filled = True
        self.data = {**self.data, **blanks, **{f"suggested_{name}": value for name, value in blanks.items()}}
        return f"The {found.scorer} scorer is suggested, because {found.why}." if "scorer" in blanks else ""

    def read(self) -> tuple[Settings, list[Example], list[str]]:
        given = self.cleaned_data
        scorer = "judge" if self.log else given["scorer"]
        scoring = Scoring(name=scorer, rubric=given.get("rubric", "") if "rubric" in SCORERS[scorer].options else "")
        evolution = Evolution(
            evaluate=scoring,
            models=Models(task=self.models[given["task"]], reflection=self.models.get(given.get("reflection", ""))),
            gepa=Search(strategy=NEW_STRATEGY, max_metric_calls=given.get("max_metric_calls", 1)),
        )
        settings = Settings(evolution=evolution, kinds=self.kinds, review=Review(self_approval=given["self_approval"]))
        if self.log:
            return settings.model_copy(update={"traces": TraceSettings(**self.log.traces)}), [], self.log.notes
        settings = with_input_columns(settings, self.columns().input, self.content)
        return settings, *self.examples(settings, self.content)

    def preview(self) -> Preview:
        """Reads the file with what has been typed so far."""
        self.full_clean()
        if not self.cleaned_data.keys() >= {"file", "task"}:
            return Preview(error=" ".join(map(str, self.errors.get("file", []))) if self.files else "")
        try:
            advice = self.fill_blanks()
            settings, examples, notes = self.read()
        except Invalid as error:
            return Preview(error=str(error))
        if self.log:
            return Preview(log=self.log, warnings=notes + [NO_PROMPT] * (not self.content.components["rules"]))
        return Preview(
            rows=len(examples),
            advice=advice,
            request=shown_request(settings, self.content, examples[0]),
            expected=examples[0].expected,
            warnings=notes + request_warnings(settings, self.content, examples),
        )


def new_scenario(request: PageRequest) -> HttpResponse:
    require_may_create(request.user)
    posted = request.POST.dict()
    if posted and posted.get("suggested_for") != getattr(request.FILES.get("file"), "name", None):
        # What was suggested for one file must not be taken as a choice for the next.
        posted |= {name: "" for name in SUGGESTED if posted.get(name) == posted.get(f"suggested_{name}")}
    form = ScenarioForm(named_models(), posted or None, request.FILES or None)
    if form.is_bound and wants_fragment(request, "reading"):
        return render(request, "scenarios/_reading.html", {"form": form, "preview": form.preview()})
    if form.is_valid():
        with refusals_on(form):
            advice, given = form.fill_blanks(), form.cleaned_data
            settings, examples, notes = form.read()
            variables = variables_wanted(settings, form.content)
            if not form.content.components["rules"]:
                raise Invalid(NO_PROMPT if form.log else "Give a prompt.")
            if not form.log and len({example.key_with(variables) for example in examples}) < FEWEST_PROBLEMS:
                raise Invalid("The data set needs a problem for each of three splits, and does best with a hundred.")
            applied = create_scenario(
                actor=request.user,
                name=given["name"],
                content=form.content,
                examples=examples,
                settings=settings,
                chosen=form.chosen,
                log=given["file"] if form.log else None,
            )
            if advice:
                messages.info(request, f"Read {given['input_column']} as the input. {advice}")
            for warning in dict.fromkeys([*notes, *applied.warnings]):
                messages.warning(request, warning)
            if applied.imported:
                messages.success(request, str(applied.imported))
            return redirect("diagnose" if form.log else "new_run", applied.scenario.name)
    return render(request, "scenarios/new.html", {"form": form}, status=status_of(form))
