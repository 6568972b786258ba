from argparse import ArgumentParser
from typing import Any

from evolution.formats.ratings import ratings_csv
from evolution.management.base import ScenarioCommand, printable
from evolution.models import Scenario
from evolution.queries.ratings.listing import RatingFilter, pair_ratings
from evolution.schemas.ratings import RatingDocument, pair_rating_document


class Command(ScenarioCommand):
    help = "Prints a scenario's ratings as CSV, in the form that import_ratings reads."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--pairs", action="store_true", help="Print the ratings of blind pairs instead.")

    def act(self, scenario: Scenario, *, pairs: bool, **_: Any) -> None:
        found = (
            (pair_rating_document(each, is_blind=False) for each in pair_ratings(scenario).iterator())
            if pairs
            else map(RatingDocument.of, RatingFilter().ratings(scenario).iterator())
        )
        documents = (each.model_dump(mode="json") for each in found)
        if self.as_json:
            self.say_json({"ratings": list(documents)})
            return
        # The byte-order mark promises UTF-8, whatever the locale.
        if hasattr(self.stdout, "reconfigure"):
            self.stdout.reconfigure(encoding="utf-8", newline="")
        for line in ratings_csv(documents, of_pairs=pairs):
            self.stdout.write(printable(line) if self.stdout.isatty() else line, ending="")
