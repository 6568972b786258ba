"""A scenario's judges, where each scorer passes an output, and the settings of a judge's own scenario."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from evolution.core.errors import Invalid
from evolution.core.scorers import SCORERS, Scoring
from evolution.core.scorers.rubrics import DEFAULT_PASS_AT, DEFAULT_RUBRIC, INSTRUCTIONS_VARIABLE
from evolution.core.scorers.scales import Scale, scale_of
from evolution.core.settings.scenario import Settings
from evolution.core.text import digest
from evolution.core.traffic.traces import first_error

TRAFFIC_JUDGE = "traffic judge"
# These concern the agent's prompt and traffic, and would mislead a search for a rubric.
AGENT_SEARCH_SETTINGS = {
    "components",
    "continuous",
    "archive",
    "reflection_prompt",
    "max_chars",
    "perfect_score",
    "moves",
}


@dataclass(frozen=True)
class Judge:
    """A rubric in use: a judge scorer's, or one that only traffic is judged by."""

    name: str
    rubric: str
    sees_transcript: bool
    pass_at: float
    is_on_traffic: bool


def judges_of(settings: Settings) -> list[Judge]:
    """Lists the judges. Traffic shares the first judge scorer, unless it has another rubric or sees something else."""
    traffic = settings.traces.judge
    scorers = [each for each in settings.evolution.evaluate.scorers if each.uses_judge]
    first = scorers[0] if scorers else Scoring(name="judge")
    rubric = (traffic and traffic.rubric) or first.rubric or DEFAULT_RUBRIC
    is_first_rubric = rubric == (first.rubric or DEFAULT_RUBRIC)
    sees = "transcript" in ((traffic and traffic.sees) or (first.sees if is_first_rubric else ()))
    is_shared = bool(traffic and scorers) and is_first_rubric and sees == ("transcript" in first.sees)
    judges = [
        Judge(
            each.title,
            each.rubric or DEFAULT_RUBRIC,
            "transcript" in each.sees,
            pass_mark(settings, each),
            is_on_traffic=is_shared and each is first,
        )
        for each in scorers
    ]
    if traffic and not is_shared:
        judges.append(Judge(TRAFFIC_JUDGE, rubric, sees, traffic.pass_at, is_on_traffic=True))
    return judges


def judge_named(settings: Settings, name: str) -> Judge | None:
    return next((each for each in judges_of(settings) if each.name == name), None)


def traffic_judge(settings: Settings) -> Judge | None:
    return next((each for each in judges_of(settings) if each.is_on_traffic), None)


def traffic_standard(settings: Settings) -> str:
    """Identifies all that decides the judge's verdict on a trace. It is empty if traffic is not judged."""
    judge, traffic, models = traffic_judge(settings), settings.traces.judge, settings.evolution.models
    if not (judge and traffic and models):
        return ""
    parts = [judge.rubric, judge.sees_transcript, traffic.pass_at, models.for_judging.identity]
    scale = [own] if (own := scale_of(judge.rubric)) != Scale() else []
    shown = [INSTRUCTIONS_VARIABLE] if judge.rubric == DEFAULT_RUBRIC else []
    return digest([*parts, SCORERS["judge"].version, *scale, *shown])[:16]


def scorer_standard(setup: Mapping[str, Any], name: str) -> str | None:
    """Identifies the parts of a setup that decide one scorer's verdicts. None if it had no such scorer."""
    if (scorer := _scorers_in(setup).get(name)) is None:
        return None
    own = {key: value for key, value in scorer.items() if key != "weight"}
    behind = {"judge": scorer["name"] == "judge", "scorer_version": ":" in scorer["name"], "generation": True}
    return digest([own, [setup.get(key) for key, matters in behind.items() if matters]])


def judges_in(setup: Mapping[str, Any]) -> list[str]:
    return [name for name, scorer in _scorers_in(setup).items() if scorer["name"] == "judge"]


def _scorers_in(setup: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    scorers = setup["scorer"].get("scorers", [setup["scorer"]]) if "scorer" in setup else []
    return {each.get("as", each["name"]): each for each in scorers}


def overall_pass_mark(settings: Settings) -> float:
    """Returns the least score at which an evaluation counts as passed by its scorers together."""
    first, *others = settings.evolution.evaluate.scorers
    return settings.pass_threshold if others else pass_mark(settings, first)


def pass_mark(settings: Settings, scoring: Scoring) -> float:
    """Returns the least score that counts as this scorer passing an output.

    A judge seldom gives a full score, so unless `pass_threshold` was lowered it passes where it does on traffic.
    """
    if scoring.is_hook or settings.pass_threshold < 1:
        return settings.pass_threshold
    if scoring.uses_judge:
        return settings.traces.judge.pass_at if settings.traces.judge else DEFAULT_PASS_AT
    return 1


def with_rubric(settings: Settings, name: str, rubric: str) -> Settings:
    """Gives one judge another rubric, wherever it is used."""
    judge, values = judge_named(settings, name), settings.model_dump()
    if judge is None or judge.rubric == rubric:
        return settings
    # Left unwritten as in a file, or a return to the default would be a new setup.
    written = "" if rubric == DEFAULT_RUBRIC else rubric
    given, traffic = values["evolution"]["evaluate"], values["traces"]["judge"]
    listed = given if isinstance(given, list) else [given]
    for scoring, own in zip(settings.evolution.evaluate.scorers, listed, strict=True):
        if scoring.uses_judge and scoring.title == name:
            own["rubric"] = written
    if judge.is_on_traffic and (traffic["rubric"] or name == TRAFFIC_JUDGE):
        traffic["rubric"] = rubric
    return Settings.model_validate(values)


def settings_for_judge(settings: Settings, judge: Judge) -> Settings:
    """Derives the settings of a judge's scenario, in which the judge's model is the task model."""
    models, search = settings.evolution.require_models(), settings.evolution.gepa
    values: dict[str, Any] = {
        "simulated": settings.is_simulated,
        "review": settings.review.model_dump(include={"approvals", "self_approval"}),
        "notices": settings.notices,
        "folder": settings.folder,
        "evolution": {
            "runner": "judge",
            "evaluate": {"name": "agreement", "pass_at": judge.pass_at},
            "models": {"task": models.for_judging, "reflection": models.for_reflection},
            "gepa": search.model_dump(exclude=AGENT_SEARCH_SETTINGS) | {"use_traffic": False},
        },
    }
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise Invalid(f"The scenario of {judge.name} cannot take these settings. {first_error(error)}") from None
