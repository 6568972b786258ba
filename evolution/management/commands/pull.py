from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from evolution.formats.scenarios.variant_folder import copy_edits, write_variant
from evolution.management.base import ProductCommand
from evolution.models import SYSTEM
from evolution.queries.people.access import scenario_for
from evolution.queries.rollouts.deployments import current_deployment


class Command(ProductCommand):
    help = "Writes the live variant into a folder: a file for each component, and variant.json."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="The scenario.")
        parser.add_argument("folder", type=Path)

    def handle(self, *, name: str, folder: Path, **_: Any) -> None:
        scenario = scenario_for(SYSTEM, name)
        deployment = current_deployment(scenario)
        variant, variants = deployment.stable, scenario.variants
        copies = copy_edits(folder, variant.content, lambda id: [each.content for each in variants.filter(name=id)])
        paths = write_variant(folder, variant.content, variant=variant.name, deployment=deployment.number)
        self.say(f"Wrote {variant}, from {deployment}:")
        self.say("\n".join(f"  {path}" for path in paths))
        if copies:
            self.say(f"It replaced files that you had edited. Your versions are in {copies}.")
