"""The variables that a trace must have for its input to be run again."""

from collections.abc import Iterable
from dataclasses import dataclass

from evolution.core.content import Content
from evolution.core.problems import Example, Split
from evolution.core.settings.scenario import Settings
from evolution.core.templates import is_named
from evolution.core.variables import TOOL_RESULTS, variables_of, variables_wanted
from evolution.models import Scenario
from evolution.queries.rollouts.deployments import live_variant

PROBLEMS_READ = 50


@dataclass(frozen=True)
class NeededVariables:
    settings: Settings
    content: Content
    required: set[str]
    """Without one of these, a replay would fail, or would send its placeholder."""
    customary: set[str]
    """Every problem has these. Only its authors know whether a team's own agent reads them."""

    def missing_from(self, example: Example) -> set[str]:
        return self.unfilled(self.required, example)

    def doubtful_in(self, example: Example) -> set[str]:
        return self.unfilled(self.customary, example)

    def unfilled(self, names: Iterable[str], example: Example) -> set[str]:
        given = variables_of(self.settings, self.content, example) if names else {}
        return {name for name in names if not any(is_named(each, [name]) for each in given)}


def needed_variables(scenario: Scenario, settings: Settings) -> NeededVariables:
    """Finds what the runner's messages name, and what the live prompt names and the validation problems fill.

    Any other braces in a prompt are its own text.
    """
    content, runner = live_variant(scenario).content, settings.evolution.runner
    extras = list(scenario.problems.in_split(Split.VALIDATION).values_list("extra", flat=True)[:PROBLEMS_READ])
    columns = settings.input_columns if isinstance(settings.input_columns, list) else []
    wanted = variables_wanted(settings, content)
    filled = {name for names in (*extras, columns) for name in names if is_named(name, wanted)}
    required = (runner.variables - content.components.keys()) | filled | set(columns if runner.name == "chat" else ())
    shared = set.intersection(*map(set, extras)) if extras and runner.name != "chat" else set()
    return NeededVariables(settings, content, required, shared - required - {TOOL_RESULTS})
