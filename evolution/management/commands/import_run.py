from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from evolution.core.text import counted
from evolution.formats.scenarios.archives import UnscoredArchive, read_archive
from evolution.management.base import ScenarioCommand
from evolution.models import SYSTEM, Scenario
from evolution.queries.installation import public_address
from evolution.queries.rollouts.deployments import live_variant
from evolution.schemas.runs import run_document
from evolution.workflows.search.imports import import_run, imported_variants


class Command(ScenarioCommand):
    help = "Reads an export, a run of upstream GEPA or Reef, or a saved DSPy program, and proposes its best candidate."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def act(self, scenario: Scenario, *, file: Path, **_: Any) -> None:
        archive = read_archive(file, components=live_variant(scenario).components)
        run = import_run(actor=SYSTEM, scenario=scenario, archive=archive, source=file.name)
        notes = list(archive.notes) if isinstance(archive, UnscoredArchive) else []
        if isinstance(archive, UnscoredArchive) and len(variants := imported_variants(run, archive)) > 1:
            notes.append(
                "The file holds no scores, so its last candidate may not be its best. "
                f"Compare them with `gepa-web evaluate {scenario} --variant ID`: {', '.join(map(str, variants))}."
            )
        self.document(run_document(run), candidates=len(archive.candidates), notes=notes)
        self.report(
            f"Read {counted(len(archive.candidates), 'candidate')} and {counted(len(archive.evaluations), 'score')}.",
            *notes,
            f"Review {run.best} at {public_address()}{run.proposal.get_absolute_url()}" if run.proposal else run.cause,
        )
