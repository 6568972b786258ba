from typing import Any

from evolution.management.base import ScenarioCommand
from evolution.models import Scenario
from evolution.queries.scenarios.exports import archive_of


class Command(ScenarioCommand):
    help = "Prints a scenario's archive as JSON: every variant, problem, evaluation and step."

    def act(self, scenario: Scenario, **_: Any) -> None:
        self.say_json(archive_of(scenario).model_dump(mode="json"))
