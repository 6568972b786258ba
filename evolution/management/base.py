"""The base class for commands: prepares the database, and reports a failure as one message."""

import json
import re
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Mapping
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import DatabaseError, OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock
from pydantic import BaseModel

from evolution.core.errors import Refusal, as_invalid
from evolution.core.settings.models import Endpoint
from evolution.errors import NO_ROOM, NO_WRITING, infrastructure_error
from evolution.models import SYSTEM
from evolution.queries.people.access import scenario_for
from evolution.workflows.scenarios.named_models import follow_models_file

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Makes text from a file or a model safe to print, so that it cannot control the terminal."""
    return CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)


class ProductCommand(BaseCommand):
    migrates_first = True
    requires_system_checks = []
    suppressed_base_arguments = {"--version", "--verbosity", "--settings", "--pythonpath", "--force-color"}

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            if self.migrates_first:
                prepare_database()
                follow_models_file()
            return super().execute(*args, **options)
        except (Refusal, CommandError) as refusal:
            raise CommandError(printable(str(refusal))) from refusal
        except (DatabaseError, OSError) as error:
            if isinstance(error, OSError | OperationalError) or type(error) is DatabaseError:
                raise CommandError(printable(_in_words(error))) from error
            raise

    def say(self, text: str) -> None:
        self.stdout.write(printable(text))
        self.stdout.flush()

    def note(self, text: str) -> None:
        """Prints progress or a warning, keeping it out of the --json output."""
        self.stderr.write(printable(text), style_func=str)

    def warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            self.note(f"Warning: {warning}")

    def say_json(self, document: object) -> None:
        self.stdout.write(json.dumps(document, indent=2))

    def confirm(self, question: str) -> bool:
        self.note(f"{question} [y/N]")
        return sys.stdin.readline().strip().lower() in ("y", "yes")


class ScenarioCommand(ProductCommand):
    """A command that acts on one scenario, and can give its result as JSON."""

    act: Callable[..., None]
    """Takes the scenario, and the other options by name."""

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        shared = CommandParser(add_help=False)
        shared.add_argument("name", help="The scenario.")
        shared.add_argument("--json", action="store_true", help="Print the result as JSON.")
        return super().create_parser(prog_name, subcommand, parents=[shared], **options)

    def handle(self, *, name: str, json: bool, **options: Any) -> None:
        self.as_json = json
        self.act(scenario_for(SYSTEM, name), **options)

    def document(self, result: BaseModel | Mapping[str, Any], **more: Any) -> None:
        """Prints the result if JSON was asked for. Call it before failing, so that a program learns of that too."""
        if self.as_json:
            self.say_json({**(result.model_dump(mode="json") if isinstance(result, BaseModel) else result), **more})

    def report(self, *lines: str) -> None:
        """Prints the result in words, keeping them out of the JSON."""
        (self.note if self.as_json else self.say)("\n".join(lines))


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model-url", metavar="URL", help="The OpenAI-compatible address of a real model.")
    parser.add_argument("--model", metavar="NAME", help="That model's name.")
    parser.add_argument("--api-key-env", metavar="NAME", help="The environment variable that holds its key.")


def model_given(options: Mapping[str, Any]) -> Endpoint | None:
    url, model, api_key_env = options["model_url"], options["model"], options["api_key_env"]
    if not (url or model or api_key_env):
        return None
    if not (url and model):
        raise CommandError("Give --model-url and --model together.")
    with as_invalid():
        return Endpoint(url=url, model=model, api_key_env=api_key_env)


def _in_words(error: Exception) -> str:
    words = infrastructure_error(error)
    if words in (NO_ROOM, NO_WRITING):
        return words
    return str(error) if isinstance(error, OSError) else f"The database cannot be used: {error}"


def pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def prepare_database() -> None:
    """Migrates the embedded database, or an empty one. Any other is migrated only by its operator."""
    with FileLock(settings.DATA_DIR / "locks/migrate"):
        if not pending_migrations():
            return
        if connection.vendor != "sqlite" and "evolution_scenario" in connection.introspection.table_names():
            raise CommandError("The database is from an earlier release. Back it up, then run `gepa-web migrate`.")
        call_command("migrate", verbosity=0)
