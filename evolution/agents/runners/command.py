"""The command runner: runs any program in a fresh folder that holds the variant's files."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from evolution.agents.chat import Outage
from evolution.agents.imported_files import SCRIPT_SUFFIXES, imported_files, is_library, module_files
from evolution.agents.runners.episodes import Episode, Runner, episode_from_json
from evolution.agents.runners.processes import run_program
from evolution.agents.transport import Transient
from evolution.core.content import MANIFEST_NAME, Content
from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.settings.scenario import Settings
from evolution.core.text import digest

# EX_TEMPFAIL in sysexits.h.
MODEL_UNAVAILABLE = 75


class CommandRunner(Runner):
    @classmethod
    def version(cls, settings: Settings) -> str:
        options = settings.evolution.runner
        if options.workspace and not Path(settings.folder, options.workspace).is_dir():
            raise Invalid(f"There is no folder {Path(settings.folder, options.workspace)}.")
        # An absolute path may be an interpreter's, whose upgrade is no change to the agent.
        named = [
            path
            for word in options.command
            if (path := _beside_scenario(settings, word))
            if not Path(word).is_absolute() or (path.suffix in (".py", *SCRIPT_SUFFIXES) and not is_library(path))
        ]
        roots = [str(path.parent) for path in named]
        roots += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)) if "PYTHONPATH" in options.env else []
        modules = (name for flag, name in pairwise(options.command) if flag == "-m")
        named += [path for name in modules for path in module_files(name, roots)]
        workspace = sorted(Path(settings.folder, options.workspace).rglob("*")) if options.workspace else []
        copied = [hashlib.sha256(path.read_bytes()).hexdigest() for path in workspace if path.is_file()]
        return digest([*(content for _, content in imported_files(named, roots=roots)), *copied])

    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        return self.retried(lambda: self._attempt(content, example, self.workspace(scratch())))

    def _attempt(self, content: Content, example: Example, folder: Path) -> Episode:
        manifest = json.dumps(
            {"parameters": content.parameters, "files": list(content.components)} | self.model_of(content)
        )
        write_files(folder, content.components | {MANIFEST_NAME: manifest})
        is_json = self.options.format == "json"
        ended = run_program(
            self.arguments(self.options.command, components=content.components),
            stdin=json.dumps({"input": example.input, "extra": example.extra}) if is_json else example.input,
            folder=folder,
            environment=self.environment(),
            options=self.options,
        )
        if ended.code == MODEL_UNAVAILABLE:
            raise Transient(f"reported that its model is unavailable, with exit code {MODEL_UNAVAILABLE}")
        episode = episode_from_json(ended.stdout) if is_json and not ended.failure else Episode(ended.stdout.strip())
        logged = [{"role": "log", "content": ended.stderr}] if ended.stderr.strip() else []
        return replace(episode, transcript=episode.transcript or logged, failure=ended.failure, folder=folder)

    def workspace(self, folder: Path) -> Path:
        if self.options.workspace:
            shutil.copytree(Path(self.settings.folder, self.options.workspace), folder, dirs_exist_ok=True)
        return folder

    def environment(self) -> dict[str, str]:
        if missing := [name for name in self.options.env if name not in os.environ]:
            raise Outage(f"The runner lists the environment variable {missing[0]}, which is not set.")
        return {name: os.environ[name] for name in self.options.env}

    def arguments(self, command: Sequence[str], *, components: Collection[str] = ()) -> list[str]:
        """Resolves arguments that name a file beside the scenario file, unless the variant has a file of that name."""
        program, *rest = (
            word if word.removeprefix("./") in components else str(_beside_scenario(self.settings, word) or word)
            for word in command
        )
        return [shutil.which(program) or program, *rest]


def write_files(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        if text.startswith("#!"):
            path.chmod(0o755)


def _beside_scenario(settings: Settings, word: str) -> Path | None:
    path = Path(settings.folder, word)
    return path if os.path.isfile(path) else None  # noqa: PTH113 (Path.is_file raises for a word too long to be a name)
