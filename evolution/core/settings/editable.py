"""The settings that a page may change, by their keys in the scenario file. None holds code, an address or a secret."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from evolution.core.errors import Invalid, first_fault, suggestion
from evolution.core.scorers import SCORERS, Scoring
from evolution.core.settings.scenario import Settings

TASK, REFLECTION, JUDGE, ALTERNATIVES = (
    f"evolution.models.{role}" for role in ("task", "reflection", "judge", "alternatives")
)
STRATEGY, BUDGET = "evolution.gepa.strategy", "evolution.gepa.max_metric_calls"
MONTHLY_BUDGET, CONTINUOUS = "budget.monthly", "evolution.gepa.continuous.every_days"
JUDGED_SHARE = "traces.judge.share"
SCORER, RUBRIC = "evolution.evaluate.name", "evolution.evaluate.rubric"

# A page gives these as names from the operator's models.yaml.
MODEL_KEYS = (TASK, REFLECTION, JUDGE, ALTERNATIVES)
# A file's problems are read and checked for its scorer, so a file owns these even if it leaves them out.
SCORER_KEYS = (SCORER, RUBRIC)
OFFERED_SCORERS = {name: each.description for name, each in SCORERS.items() if each.is_offered_on_pages}
LONGEST_DESCRIPTION = 5000
# Blocks that are off by default, each with the key whose value turns it on.
SWITCHES = {"evolution.gepa.continuous": "every_days", "traces.judge": "share"}


class Setting(NamedTuple):
    """How a page words a setting. Its type and its bounds are those of its field in `Settings`."""

    label: str
    hint: str = ""
    blank: str = ""
    """What an empty field means."""
    choices: dict[str, str] | None = None


ACTIONS = {"rollback": "Roll back", "alert": "Only alert"}
SECTIONS = {
    "About": {"description": Setting("Description")},
    "Models": {
        TASK: Setting("Model that answers", blank="None"),
        REFLECTION: Setting("Model that rewrites the prompt", blank="The model that answers"),
        JUDGE: Setting("Model that judges", blank="The model that rewrites"),
        ALTERNATIVES: Setting(
            "Other models that a variant may run on", "A search for a cheaper variant tries those that have a price."
        ),
    },
    "Scoring": {
        SCORER: Setting("Scorer", choices=OFFERED_SCORERS),
        RUBRIC: Setting("Rubric: what the judge should look for"),
        "pass_threshold": Setting("Least score that passes", "Traces that are already stored keep their outcomes."),
    },
    "Budget for each month": {
        MONTHLY_BUDGET: Setting(
            "Money for all calls to models", "Work pauses when it is used up. Each model needs a price.", "No limit"
        ),
    },
    "Budget for each run": {
        BUDGET: Setting("Answers to score", "Each is one variant on one problem. It also limits a proposal's scoring."),
        "evolution.gepa.max_reflection_calls": Setting("Rewrites to ask for"),
        "evolution.gepa.max_run_tokens": Setting("Tokens", blank="No cap"),
        "evolution.gepa.max_cost": Setting("Cost", "Each model needs a price.", "No cap"),
    },
    "Search": {
        STRATEGY: Setting("Strategy", "auto reads many failures at once. classic is GEPA as published."),
        "evolution.gepa.minibatch_size": Setting("Problems read for each rewrite", "Only classic uses it."),
        "evolution.gepa.test_passes": Setting("Times to run each test problem", "More help with a noisy agent."),
        "evolution.gepa.max_chars": Setting("Longest rewrite, in characters", blank="No limit"),
        "evolution.gepa.concurrency": Setting("Calls at the same time"),
        "evolution.gepa.use_traffic": Setting("Learn from served traffic"),
        CONTINUOUS: Setting(
            "Find and fix failures every week",
            "It diagnoses new traffic, proposes a fix for the largest failure mode, and sends a notice. "
            "Nothing ships unapproved.",
        ),
    },
    "Traffic": {
        "traces.sessions": Setting(
            "A session is",
            "Stored sessions are counted again.",
            choices={"attempts": "Attempts at one task", "conversation": "A conversation"},
        ),
        "settle_seconds": Setting("Seconds until a quiet session counts as ended"),
        "traces.keep_days": Setting(
            "Days to keep the texts of traces", "Older texts are deleted, and cannot be recovered.", "Always"
        ),
        JUDGED_SHARE: Setting("Share of traffic that the judge scores, in %", blank="Off"),
        "traces.judge.daily_calls": Setting("Calls a day for that judge", blank="1000"),
    },
    "Rollouts": {
        "guard.regressed": Setting("When it does worse than what it replaced", choices=ACTIONS),
        "guard.below_projection": Setting("When it does worse than expected", choices=ACTIONS),
        "environments": Setting("Environments besides production", "Such as staging."),
    },
}
KEYS = {key: setting for section in SECTIONS.values() for key, setting in section.items()}


def schema_of(key: str) -> dict[str, Any]:
    """Returns a key's JSON schema, which has its type, its bounds and its choices."""
    found = whole = _schema()
    for name in key.split("."):
        found = found["properties"][name]
        found = found.get("anyOf", [found])[0]
        found = whole["$defs"][found["$ref"].rpartition("/")[2]] if "$ref" in found else found
    return found


@cache
def _schema() -> dict[str, Any]:
    return Settings.model_json_schema()


def value_at(settings: BaseModel, key: str) -> Any:
    """Returns a key's value, or None if its block is off."""
    value: Any = settings
    for name in key.split("."):
        value = getattr(value, name, None)
    return value


def has_editable_scorer(settings: Settings) -> bool:
    """Says whether the scorer is one that a page could have chosen: it offers it, and knows no option but a rubric."""
    scoring = settings.evolution.evaluate
    if not (isinstance(scoring, Scoring) and scoring.name in OFFERED_SCORERS):
        return False
    return scoring.model_dump(exclude_defaults=True).keys() <= {"name", "rubric"}


def keys_given(file: BaseModel) -> list[str]:
    """Lists the keys that a parsed file gives. One that gives an optional block has given all of its keys."""

    def is_given(key: str) -> bool:
        parent = key.rpartition(".")[0]
        section: Any = file
        for name in (parent if parent in SWITCHES else key).split("."):
            if name not in getattr(section, "model_fields_set", ()):
                return False
            section = getattr(section, name)
        return True

    return [key for key in KEYS if key in SCORER_KEYS or is_given(key)]


def check_change(key: str, value: object) -> None:
    """Refuses a change that only a scenario's file may make."""
    if key not in KEYS:
        elsewhere = "Give it in the scenario's file, or send the whole scenario again."
        raise Invalid(f"{key} cannot be changed on a page or by PATCH. {elsewhere} {suggestion(key, KEYS)}")
    if key == SCORER and value not in list(OFFERED_SCORERS):
        raise Invalid(f"{key}: That scorer cannot be chosen here. {suggestion(str(value), OFFERED_SCORERS)}")
    if key == "description" and len(str(value)) > LONGEST_DESCRIPTION:
        raise Invalid(f"A description may have {LONGEST_DESCRIPTION:,} characters.")
    if key in MODEL_KEYS and value is not None:
        names, wanted = (value, "a list of names") if key == ALTERNATIVES else ([value], "a name")
        if not (isinstance(names, list) and all(isinstance(name, str) and name for name in names)):
            raise Invalid(f"{key}: Give {wanted} from the server's models.yaml, where its operator lists models.")
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, list | dict) or (isinstance(each, float) and not math.isfinite(each)):
            raise Invalid(f"{key}: Give a plain value, such as a text or a number.")


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Returns the settings with these values, where None means the default. Raises Invalid if they do not fit."""
    document = settings.model_dump()
    for key, value in values.items():
        *parents, name = key.split(".")
        section = _opened(document, parents)
        if value is None:
            section.pop(name, None)
        else:
            section[name] = value
    for block, switch in SWITCHES.items():
        *parents, name = block.split(".")
        if switch not in (_opened(document, parents)[name] or {}):
            if given := [key for key, value in values.items() if key.startswith(f"{block}.") and value is not None]:
                raise Invalid(f"{given[0]} has no effect without {block}.{switch}. Give both, or neither.")
            _opened(document, parents)[name] = None
    evolution = document["evolution"]
    if "task" not in (models := evolution["models"] or {}):
        if any(models.values()):
            raise Invalid("Choose the model that answers too.")
        evolution["models"] = None
    try:
        changed = Settings.model_validate(document)
    except ValidationError as error:
        place, cause = first_fault(error)
        raise Invalid(f"{place}: {cause}" if place in KEYS else cause) from None
    changed.require_prices()
    return changed


def _opened(document: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Returns a nested block, which is made if it was off."""
    for name in names:
        document[name] = document[name] or {}
        document = document[name]
    return document
