"""A scenario's settings, in the shape that the scenario file gives them."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, count
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evolution.core.components import KINDS_BY_WORD, PROSE, ComponentKind, chosen, kind_of
from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.settings.base import Section
from evolution.core.settings.evolution import Evolution
from evolution.core.settings.guard import GuardSettings
from evolution.core.settings.models import SIMULATED_URL, TASK, Endpoint
from evolution.core.settings.notices import Notices
from evolution.core.settings.parameters import MODEL, Parameter
from evolution.core.settings.runners import RemoteCode
from evolution.core.settings.traces import TraceSettings
from evolution.core.settings.tuning import Tuning
from evolution.core.traffic.traces import PRODUCTION

MOST_RATED_PAIRS = 10_000
LONGEST_ENVIRONMENT = 64


def _checked_environments(names: list[str]) -> list[str]:
    """Leaves out production, which every scenario has."""
    for name in names:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name) or len(name) > LONGEST_ENVIRONMENT:
            raise ValueError(f"{name!r} cannot name an environment. Use a short lower-case name, such as staging.")
    return [name for name in dict.fromkeys(names) if name != PRODUCTION]


class Review(Section):
    approvals: Annotated[int, Field(ge=1, le=100)] = 1
    """How many different people must approve a proposal."""
    self_approval: bool = False
    """Lets authors approve their own proposals. Each use is audited."""
    rated_pairs: Annotated[int, Field(ge=0, le=MOST_RATED_PAIRS)] = 0
    """How many pairs of outputs must be rated blind before approval, or all that differ if fewer do."""

    @model_validator(mode="before")
    @classmethod
    def _no_way_past_blockers(cls, given: Any) -> Any:
        if isinstance(given, dict) and "require_override" in given:
            raise ValueError("Delete require_override. Every blocker now needs an override, in the API too.")
        return given


class Budget(Section):
    monthly: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Money for all calls to models in a calendar month."""


class Declared(Section):
    """The keys that are stored as the file gives them."""

    description: str = ""
    """Shown on the scenario's page."""
    simulated: bool = False
    """Makes every page say that the figures are simulated."""
    parameters: dict[str, Parameter] = {}
    """The values that a variant holds, each as a bare value or with these keys."""
    kinds: dict[str, Annotated[ComponentKind, BeforeValidator(lambda word: KINDS_BY_WORD.get(str(word), word))]] = {}
    """The kind of a component, by its name or a pattern such as `notes/*`."""
    environments: Annotated[list[str], AfterValidator(_checked_environments)] = []
    """Names, such as `staging`, that a reviewer may point at any variant."""
    review: Review = Review()
    budget: Budget = Budget()
    pass_threshold: float = 1
    """The lowest score that counts as a pass."""
    settle_seconds: Annotated[float, Field(ge=0, le=10**6)] = 60
    """How long a session must be quiet before it counts as ended."""
    traces: TraceSettings = TraceSettings()
    tuning: Tuning = Tuning()
    guard: GuardSettings = GuardSettings()
    notices: Notices = Notices()


class Settings(Declared):
    evolution: Evolution = Evolution()
    folder: str = ""
    sent: dict[str, Any] = {}
    """What a program last sent through the API for each key that a page may change, with models by their names."""
    generation: int = 0
    """How many times people have set the stored scores aside."""
    remote_code: RemoteCode = RemoteCode()
    """In a run's settings, the code that a remote process must have to take its calls."""
    agent_instructions: str = ""
    """In a run's settings, what a judge with no rubric holds a reply to, where the problem has no answer."""
    input_columns: str | list[str] = "input"
    """The file's `columns.input`."""
    answer_columns: str | list[str] = "expected"
    """The file's `columns.expected`."""
    request_version: int = 1
    """It rises where an earlier one sent something else, such as a conversation as JSON, to keep their scores apart."""
    task_models: dict[str, Endpoint] = {}
    """Each task model that it has had, if several, as `model` names it. A variant that names none is on the first."""

    def require_prices(self) -> None:
        """Refuses a cap on money that some calls would escape. Stored settings must load if a list price is gone."""
        evolution = self.evolution
        if not (self.budget.monthly or evolution.gepa.max_cost) or evolution.models is None:
            return
        models = {f"{role} model": each for role, each in evolution.endpoints.items()}
        if evolution.runner.calls_the_task_model:
            models |= {f"alternative {name}": each for name, each in self.alternatives.items()}
        if self.budget.monthly and self.traces.judge:
            models["judge model"] = evolution.models.for_judging
        if unpriced := [name for name, each in models.items() if each.price is None]:
            cap = "budget.monthly" if self.budget.monthly else "gepa.max_cost"
            raise Invalid(f"{cap} needs a price for the {unpriced[0]}. Give it as price: {{input: …, output: …}}.")

    @property
    def alternatives(self) -> dict[str, Endpoint]:
        models = self.evolution.models
        return {name: models.priced(each) for name, each in models.alternatives.items()} if models else {}

    @property
    def currency(self) -> str:
        return self.evolution.models.currency if self.evolution.models else "$"

    @property
    def model_choices(self) -> list[str]:
        """The task models and then the alternatives, as the `model` parameter names them. Empty with no alternative."""
        return list(self._task_models | self.alternatives) if self.alternatives else []

    @property
    def task_name(self) -> str:
        """What the `model` parameter calls the task model that the settings give now."""
        task = self.evolution.require_models().task
        return next(name for name, each in self._task_models.items() if each.fields == task.fields)

    @property
    def _task_models(self) -> dict[str, Endpoint]:
        task = self.evolution.require_models().task
        return self.task_models or {task.model: task}

    def model_named(self, name: object) -> Endpoint:
        """Returns the model that a `model` parameter picks. Any other name is sent to the first one's address."""
        first = next(iter(self._task_models.values()))
        declared = first if name is None else (self._task_models | self.alternatives).get(str(name))
        return self.evolution.require_models().priced(declared or first.with_model(str(name)))

    def after(self, earlier: "Settings") -> "Settings":
        """Returns these settings with the earlier task models kept, so that no variant moves to another unmeasured.

        What agents are not served, such as an address or a price, changes in place.
        """
        before, now = earlier.task_model(Content()), self.evolution.models
        # No agent calls a simulation, so there is nothing to measure a real model against.
        if not (before and now and self.task_model(Content())) or before.url == SIMULATED_URL != now.task.url:
            return self.model_copy(update={"task_models": {}})
        task, kept = now.task, earlier._task_models
        taken = {*kept, *self.alternatives, *(self.parameters[MODEL].choices if MODEL in self.parameters else ())}
        names = chain([task.model], (f"{task.model}@{number}" for number in count(2)))
        same = (name for name, each in kept.items() if each.fields == task.fields)
        name = next(chain(same, (name for name in names if name not in taken)))
        # Only the first is part of the setup, which would otherwise change whenever a model is proposed.
        has_moved = name in list(kept)[1:] and kept[name].identity != task.identity
        models = kept | {name: task}
        return self.model_copy(
            update={"task_models": models if len(models) > 1 else {}, "generation": self.generation + has_moved}
        )

    @property
    def all_parameters(self) -> dict[str, Parameter]:
        """The file's parameters, and the `model` that alternatives declare. A variant may leave that one out."""
        if not (choices := self.model_choices):
            return self.parameters
        own = self.parameters.get(MODEL) or Parameter(value=choices[0])
        merged = list(dict.fromkeys([own.value, *own.choices, *choices]))
        return self.parameters | {MODEL: Parameter(value=own.value, choices=merged, short=own.short)}

    def task_model(self, content: Content) -> Endpoint | None:
        """Returns the model that a variant calls. A team's own agent is known to call one only given alternatives."""
        models = self.evolution.models
        if models is None or not (self.evolution.runner.calls_the_task_model or models.alternatives):
            return None
        return self.model_named(content.parameters.get(MODEL))

    def on_model(self, content: Content, name: str) -> Content:
        """Moves a variant to an alternative, or back to the task model."""
        if not (choices := self.model_choices):
            raise Invalid("This scenario has no other model. Add one under evolution.models.alternatives.")
        if name not in (TASK, *choices):
            raise Invalid(f"There is no alternative {name!r}. Choose from {', '.join(choices)}.")
        return self.canonical(content.updated(Content(parameters={MODEL: self.task_name if name == TASK else name})))

    def with_explicit_model(self, content: Content) -> Content:
        """Names the task model in a variant that leaves `model` out, if there are others to choose from."""
        if MODEL in content.parameters or not self.alternatives:
            return content
        return content.updated(Content(parameters={MODEL: self.model_choices[0]}))

    def canonical(self, content: Content) -> Content:
        """Drops a `model` that only names the first task model, so that moving back to it gives the same variant."""
        names = self.model_choices or list(self.task_models)
        if MODEL in self.parameters or content.parameters.get(MODEL) not in names[:1]:
            return content
        return Content(content.components, {name: each for name, each in content.parameters.items() if name != MODEL})

    @property
    def request_identity(self) -> dict[str, Any]:
        """What shapes a request besides the model and the runner's options. It is empty where nothing does."""
        runner = self.evolution.runner
        identity: dict[str, Any] = {}
        if runner.calls_the_task_model and self.kinds:
            identity["kinds"] = [[pattern, kind.value] for pattern, kind in self.kinds.items()]
        if runner.name == "chat" and (self.request_version > 1 or isinstance(self.input_columns, list)):
            identity |= {"request_version": max(self.request_version, 2), "input_columns": self.input_columns}
        return identity

    def with_search(self, **changes: Any) -> "Settings":
        values = self.model_dump()
        values["evolution"]["gepa"] |= changes
        return Settings.model_validate(values)

    def kinds_of(self, components: Iterable[str]) -> dict[str, ComponentKind]:
        return {name: kind_of(name, self.kinds) for name in components}

    def prose_in(self, components: Mapping[str, str]) -> str:
        return "\n\n".join(components[name] for name, kind in self.kinds_of(components).items() if kind in PROSE)

    def rewritable(self, components: Iterable[str]) -> list[str]:
        return chosen(self.kinds_of(components), self.evolution.gepa.components)

    def editable(self, components: Iterable[str]) -> list[str]:
        """Returns the components that users may edit.

        Code that a runner executes comes only from the operator's files.
        """
        runs_code = self.evolution.runner.executes_files
        return [
            name for name, kind in self.kinds_of(components).items() if not (runs_code and kind == ComponentKind.FILE)
        ]

    @property
    def is_simulated(self) -> bool:
        models = self.evolution.models
        tasks = [models.task, *models.alternatives.values()] if models else []
        return self.simulated or any(each.url == SIMULATED_URL for each in tasks)
