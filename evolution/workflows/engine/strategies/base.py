"""The interface that the engine and the pages need from a search strategy."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from pydantic import BaseModel

from evolution.core.content import Content
from evolution.core.search.sampling import Budget
from evolution.core.settings.scenario import Settings
from evolution.models import Run, Step, Variant
from evolution.queries.search.plans import Plan


class StepState(BaseModel, extra="forbid"):
    """A strategy's own state for a step, beyond the step's columns. It is stored, so a new field needs a default."""

    room: int | None = None
    """The characters that the reflection model has been found to take, if it refused more."""


State = TypeVar("State", bound=StepState)


class SearchFailed(Exception):
    """The search cannot go on. Its message becomes the run's cause."""


@dataclass(frozen=True)
class Wording:
    """How plans and pages describe a strategy. The comments show where each phrase goes."""

    step: str  # About 3 …s.
    fewest_steps: int  # A budget for fewer gets a warning.
    fixed_cost: str  # After 30 calls for ….
    cheaper_by: str  # Raise max_metric_calls to at least 200….
    merit: str  # It found reflect-v5, which ….
    unconfirmed: str  # The advice when most steps were kept, and yet nothing is proposed.


class Strategy(Protocol[State]):
    """A search algorithm. The engine calls it under the scenario's lock, and may be killed between any two calls.

    So it keeps nothing in memory, and draws its randomness from `rng_for`. It gets scores by `require_pass`, which
    raises until they are stored: a method is then called again from its start. It never reads the test split.
    A child's error must count as the lowest score, as it does in `counted_scores` and `load_archive`.
    """

    state_type: type[State]
    first_phase: Run.Phase
    wording: Wording
    makes_whole_passes: bool
    """Whether it scores variants on the whole validation split, so that a large one must be sampled."""

    def budget(self, plan: Plan) -> Budget:
        """Estimates what the plan's metric calls can buy."""

    def components(self, settings: Settings, content: Content) -> list[str]:
        """Lists the components that it may change."""
        return settings.rewritable(content.components)

    def held_back(self, plan: Plan) -> list[int]:
        """Lists the validation problems that it will choose nothing by. The others count as seen from then on."""

    def begin_step(self, run: Run) -> Run.End | None:
        """Stores a new step, or returns why the search is over."""

    def advance_step(self, run: Run, step: Step, state: State) -> None:
        """Advances the step by one stage, or gives it an outcome. The engine saves the step and its state."""

    def choose(self, run: Run, live: Variant) -> None:
        """Sets `run.best` to the variant to propose, or to `live` if there is none."""

    def scored_problems(self, run: Run) -> list[int]:
        """Lists the validation problems behind the run's start and best scores."""

    def title(self, run: Run) -> str:
        """Names the proposal of `run.best`. With none, it is named for what it changes."""
        return ""
