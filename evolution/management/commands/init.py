import os
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from typing import Any

from django.utils.text import slugify
from ruamel.yaml import YAML

from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.requests import request_warnings
from evolution.core.scorers import Scoring
from evolution.core.settings.models import Endpoint
from evolution.core.text import counted
from evolution.formats.files import UserFile, read_text
from evolution.formats.scenarios.datasets import LEFT_OUT, Reading, read_examples
from evolution.formats.scenarios.logs import NO_PROMPT, Log, read_log
from evolution.formats.scenarios.scenario_file import NAME_RULE, SCENARIO_NAME, ScenarioFile, read_scenario_file
from evolution.formats.scenarios.suggestions import PLAIN_PROMPT, Suggestion, first_prompt, likeliest_sheet, suggest
from evolution.management.base import ProductCommand, add_model_arguments, model_given
from evolution.workflows.search.plans import shown_request

SCENARIO_FILE, PROMPT_FILE = Path("scenario.yaml"), Path("prompt.txt")
EXAMPLES_FILE, TOOLS_FILE = Path("worked_examples.jsonl"), Path("tools.json")


class Command(ProductCommand):
    help = "Looks at a log or a data set, and writes a scenario.yaml that fits it."
    migrates_first = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("data", type=Path, help="A CSV, TSV, JSONL, JSON or .xlsx file.")
        parser.add_argument("--prompt", type=Path, metavar="FILE", help="By default prompt.txt, written if missing.")
        parser.add_argument("--sheet", help="Of a workbook. By default the longest that has a column of answers.")
        parser.add_argument("--name", help="Of the scenario. By default it is the data file's.")
        add_model_arguments(parser)
        parser.add_argument("--log", action=BooleanOptionalAction, help="Say whether it is a log, in place of a guess.")
        parser.add_argument("--no-examples", action="store_true", help="Give the search no place for worked examples.")

    def handle(self, *, data: Path, prompt: Path | None, name: str | None, **options: Any) -> None:
        if os.path.lexists(SCENARIO_FILE):
            raise Invalid(f"There is a {SCENARIO_FILE} here already. Move it, or run this in another folder.")
        name = name or slugify(data.stem)[:64].strip("-_") or "scenario"
        if not SCENARIO_NAME.match(name):
            raise Invalid(NAME_RULE)
        model = model_given(options)
        if prompt:
            read_text(prompt)
        is_log, sheet = options["log"], options["sheet"] or likeliest_sheet(UserFile.of(data))
        if log := None if is_log is False else read_log(data, sheet=sheet, is_certain=bool(is_log)):
            written = self.from_log(name, data, prompt, log, model)
            following = f"diagnose {name}"
        else:
            found = suggest(data, sheet=sheet)
            written = self.from_data_set(name, data, prompt, found, model, takes_examples=not options["no_examples"])
            following = f"optimize {name}"
        self.say(f"Wrote {', '.join(map(str, written))}. Change any choice that is wrong, then run:")
        self.say(f"  gepa-web apply {SCENARIO_FILE}\n  gepa-web {following}")
        if model is None:
            self.say(f"First name a model in {SCENARIO_FILE}, under evolution.models.")

    def from_log(self, name: str, data: Path, prompt: Path | None, log: Log, model: Endpoint | None) -> list[Path]:
        components = {"rules": prompt or PROMPT_FILE} | ({"tools": TOOLS_FILE} if log.tools else {})
        own = {"log": data.as_posix(), "traces": log.traces}
        files = {SCENARIO_FILE: _scenario_text(name, components, own, {"evaluate": "judge"}, model)}
        files |= {} if prompt else {PROMPT_FILE: f"{log.prompt or PLAIN_PROMPT}\n"}
        files |= {TOOLS_FILE: log.tools} if log.tools else {}
        written, file = _write(files)
        facts = {"Log": f"{counted(log.sessions, 'conversation')} in {data}. No reply is taken for a right answer."}
        for component, path in components.items():
            is_logged = path in written and (component == "tools" or log.prompt)
            facts["Tools" if component == "tools" else "Prompt"] = f"{path}, from the log" if is_logged else str(path)
        self.say(_listed(facts) + "\nIf these are examples of right answers, start again with --no-log.\n")
        self.warn([*log.notes, *[NO_PROMPT] * (PROMPT_FILE in written and not log.prompt)])
        if log.prompt and file.content.components["rules"].strip() != log.prompt:
            self.warn([f"{components['rules']} differs from the log's system prompt."])
        return written

    def from_data_set(
        self,
        name: str,
        data: Path,
        prompt: Path | None,
        found: Suggestion,
        model: Endpoint | None,
        *,
        takes_examples: bool,
    ) -> list[Path]:
        columns = found.columns.model_dump(exclude=None if found.columns.sheet else {"sheet"})
        # An example's answer is sent as text, so it cannot show a tool call.
        takes_examples &= found.scorer != "tool_call"
        components = {"rules": prompt or PROMPT_FILE} | ({"examples": EXAMPLES_FILE} if takes_examples else {})
        evolution = {"data": data.as_posix(), "columns": columns, "evaluate": found.scorer}
        files = {SCENARIO_FILE: _scenario_text(name, components, {}, evolution, model)}
        examples = read_examples(data, Reading(found.columns, Scoring(name=found.scorer), leaves_out=True))
        files |= {} if prompt else {PROMPT_FILE: f"{first_prompt(found.scorer, examples)}\n"}
        files |= {EXAMPLES_FILE: ""} if takes_examples else {}
        written, file = _write(files)
        self.describe(data, components, found)
        self.say(f"\nThe first request:\n{shown_request(file.settings, file.content, file.unsplit[0])}\n")
        self.warn([*file.notes, *request_warnings(file.settings, file.content, file.unsplit), *_too_few(file.unsplit)])
        if any(note.endswith(LEFT_OUT) for note in file.notes):
            self.warn([f"Mend or delete such rows in {data} first, since `apply` stops at one."])
        return written

    def describe(self, data: Path, components: dict[str, Path], found: Suggestion) -> None:
        answers = ", ".join(found.columns.answers)
        sheet = found.columns.sheet and f", on the sheet {found.columns.sheet}. --sheet takes another."
        if not any(each.expected for each in found.examples):
            answers = "none"
        elif found.columns.input == "messages" and answers == "expected":
            answers = "the last assistant turn, which is never sent"
        facts = {
            "Data": f"{counted(len(found.examples), 'row')} in {data}{sheet}",
            "Input": ", ".join(found.columns.inputs),
            "Expected": answers,
            "Scorer": f"{found.scorer}, because {found.why}",
            "Prompt": components["rules"],
        }
        if "examples" in components:
            facts["Examples"] = f"{EXAMPLES_FILE}, to which a search may add training problems. --no-examples omits it."
        self.say(_listed(facts))


def _listed(facts: Mapping[str, object]) -> str:
    return "\n".join(f"{label + ':':10}{value}" for label, value in facts.items())


def _write(files: dict[Path, str]) -> tuple[list[Path], ScenarioFile]:
    """Writes those of the files that are not there yet. It takes them back if the scenario cannot then be read."""
    new = [path for path in files if not os.path.lexists(path)]
    try:
        for path in new:
            path.write_text(files[path], encoding="utf-8")
        return new, read_scenario_file(SCENARIO_FILE, leaves_out=True)
    except (Invalid, OSError):
        for path in new:
            path.unlink(missing_ok=True)
        raise


def _too_few(examples: list[Example]) -> list[str]:
    return ["A search needs a problem for each of three splits, and does best with a hundred."] * (len(examples) < 3)


def _scenario_text(
    name: str, components: dict[str, Path], own: dict[str, Any], evolution: dict[str, Any], model: Endpoint | None
) -> str:
    models = {"models": {"task": model.model_dump(exclude_defaults=True)}} if model else {}
    text = StringIO()
    files = {component: path.as_posix() for component, path in components.items()}
    # Each of the others is named for its kind.
    kinds = {"kinds": others} if (others := {each: each for each in files if each != "rules"}) else {}
    YAML().dump({"name": name, "components": files, **kinds, **own, "evolution": evolution | models}, text)
    if model is None:
        text.write('  # models:\n  #   task: {url: "https://api.openai.com/v1", model: gpt-4.1-mini, ')
        text.write("api_key_env: OPENAI_API_KEY}\n")
    return text.getvalue()
