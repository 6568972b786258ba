"""The `evolution` block of a scenario: how a variant is run, scored and rewritten."""

import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from evolution.core.errors import Invalid, suggestion
from evolution.core.runner_settings import RunnerSettings
from evolution.core.search_settings import Search
from evolution.core.sections import Count, HookName, Section, VariableName, check_hook_name
from evolution.core.text import digest

SIMULATED_URL = "simulated:tickets"
BUILT_IN_SCORERS = ("exact", "contains", "label", "number", "regex", "json", "judge")
SCORER_OPTIONS = {"labels": "label", "tolerance": "number", "pattern": "regex", "rubric": "judge"}


class Price(Section):
    """For a million tokens, in any one currency."""

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]

    def of(self, *, read: int, written: int) -> float:
        return (read * self.input + written * self.output) / 1e6


class Endpoint(Section):
    """An OpenAI-compatible model. It holds the name of its key, never the key."""

    url: str
    model: Annotated[str, Field(min_length=1, max_length=200)]
    api_key_env: VariableName | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    max_tokens: Count | None = None
    timeout: Annotated[float, Field(gt=0)] = 180
    retries: Annotated[int, Field(ge=0)] = 6
    price: Price | None = None
    max_in_flight: Count | None = None
    calls_per_minute: Annotated[float, Field(gt=0)] | None = None

    @field_validator("url")
    @classmethod
    def _plain_http_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if url != SIMULATED_URL and not (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            raise ValueError("Give an http or https address, such as http://127.0.0.1:11434/v1.")
        if parts.username or parts.password or parts.query:
            raise ValueError("Leave logins and queries out of the address. Name a key with api_key_env.")
        return url.rstrip("/")

    @property
    def key(self) -> str:
        """The same for every use of this model, in any scenario."""
        return digest([self.url, self.model])[:16]

    @property
    def identity(self) -> dict[str, Any]:
        """What decides its answers. Patience and keys do not."""
        return self.model_dump(include={"url", "model", "temperature", "max_tokens"})


class Models(Section):
    task: Endpoint
    reflection: Endpoint | None = None
    judge: Endpoint | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_model_may_do_both(cls, given: Any) -> Any:
        return {"task": given["reflection"]} | given if isinstance(given, dict) and given.get("reflection") else given

    @property
    def for_reflection(self) -> Endpoint:
        # A cap that suits a short answer would cut every new prompt off.
        return self.reflection or self.task.model_copy(update={"temperature": None, "max_tokens": None})

    @property
    def for_judging(self) -> Endpoint:
        return self.judge or self.for_reflection


class Scoring(Section):
    name: str = "exact"
    labels: list[Annotated[str, Field(min_length=1)]] = []
    tolerance: Annotated[float, Field(ge=0)] = 0
    pattern: str = ""
    rubric: str = ""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _known_scorer_with_its_own_options(self) -> Self:
        if ":" in self.name:
            check_hook_name(self.name)
        elif self.name not in BUILT_IN_SCORERS:
            raise ValueError(f"There is no scorer {self.name!r}. {suggestion(self.name, BUILT_IN_SCORERS)}")
        for option, owner in SCORER_OPTIONS.items():
            if getattr(self, option) and self.name != owner:
                raise ValueError(f"{option} belongs to the {owner} scorer, not to {self.name}.")
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"The pattern is not a regular expression: {error}.") from error
        return self

    @property
    def is_hook(self) -> bool:
        return self.name not in BUILT_IN_SCORERS

    @property
    def needs_no_answer(self) -> bool:
        return self.is_hook or self.name == "judge" or bool(self.pattern)


class Evolution(Section):
    evaluate: Scoring = Scoring()
    feedback: HookName | None = None
    models: Models | None = None
    runner: RunnerSettings = RunnerSettings()
    gepa: Search = Search()

    @model_validator(mode="after")
    def _cap_on_money_has_prices(self) -> Self:
        if self.gepa.max_cost and (unpriced := [role for role, each in self.endpoints.items() if each.price is None]):
            raise ValueError(f"gepa.max_cost needs a price for the {unpriced[0]} model.")
        return self

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        """The models that a search calls, by role."""
        if self.models is None:
            return {}
        task = {"task": self.models.task} if self.runner.calls_the_task_model else {}
        judging = {"judge": self.models.for_judging} if self.evaluate.name == "judge" else {}
        return task | {"reflection": self.models.for_reflection} | judging

    @property
    def can_evaluate(self) -> bool:
        return self.models is not None or not (self.runner.calls_the_task_model or self.evaluate.name == "judge")

    def require_models(self) -> Models:
        if self.models is None:
            raise Invalid("This scenario names no model. Add evolution.models.task to its file and apply it.")
        return self.models
