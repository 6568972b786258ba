"""Runs a variant on one problem, and scores the episode. Each half can be done without the other."""

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any, SupportsFloat, TypeGuard

from evolution.agents.chat import (
    Interrupted,
    MaybeOutage,
    Message,
    Model,
    Outage,
    Refused,
    RequestFailed,
    Usage,
    total,
    usage_of,
)
from evolution.agents.hooks import Hook, Output, Task, load_hook
from evolution.agents.judge import judge
from evolution.agents.meters import Meter, MeteredModel
from evolution.agents.runners import RUNNERS
from evolution.agents.runners.episodes import Episode, abridged
from evolution.core.content import Content
from evolution.core.patterns import TooSlow
from evolution.core.problems import Example
from evolution.core.scorers import REMOTE, Scoring
from evolution.core.scorers.base import Grade
from evolution.core.scorers.rubrics import INSTRUCTIONS_VARIABLE
from evolution.core.scorers.weighting import combined, unanswered
from evolution.core.search.fixes import for_the_agent
from evolution.core.settings.models import Endpoint
from evolution.core.settings.scenario import Settings
from evolution.core.spending import Role
from evolution.core.text import as_text, digest, keys_in, shorten, storable, without_keys

UNFINISHED = "The reply was cut off before it gave any answer. Raise max_tokens, or the model's own limit."


@dataclass(frozen=True)
class Result(Usage):
    """The outcome of one evaluation: a score or an error."""

    transcript: list[Message] = field(default_factory=list)
    output: str = ""
    score: float | None = None
    feedback: str = ""
    error: str = ""
    latency_ms: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    agent_tokens: int | None = None
    agent_cost: float | None = None
    """Unlike `tokens` and `cost`, these two leave out the judge's."""


class Unanswered(MaybeOutage):
    """An evaluation's call was refused or failed. `result` is the error to store, if it proves not to be an outage."""

    def __init__(self, result: Result, *, was_retried: bool) -> None:
        super().__init__(result.error, was_retried=was_retried)
        self.result = result


def load_hooks(settings: Settings, *, wait_for_import: bool = True) -> tuple[dict[str, Hook], Hook | None]:
    """Returns the scorers that are hooks, by module:function, and the feedback hook."""
    evolution, load = settings.evolution, partial(load_hook, folder=settings.folder, wait_for_import=wait_for_import)
    names = (each.name for each in evolution.evaluate.scorers if each.is_hook and each.name != REMOTE)
    scorers = {name: load(name, arguments=("task", "output"), method="score") for name in names}
    if not evolution.feedback:
        return scorers, None
    return scorers, load(evolution.feedback, arguments=("task", "output", "score"), method="feedback")


def describe_setup(settings: Settings) -> dict[str, Any]:
    """Describes what determines an evaluation, besides its variant and problem. Equal setups share their scores."""
    evolution, runner = settings.evolution, settings.evolution.runner
    scorers, feedback = load_hooks(settings, wait_for_import=False)
    setup: dict[str, Any] = {"runner": runner.name, "scorer": evolution.evaluate.identity}
    if runner.calls_the_task_model or settings.alternatives:
        setup["model"] = settings.model_named(None).identity
    if settings.alternatives:
        setup["alternatives"] = {name: each.identity for name, each in settings.alternatives.items()}
    if runner.identity:
        setup["runner_options"] = runner.identity
    setup |= settings.request_identity
    if version := RUNNERS[runner.name].version(settings):
        setup["runner_version"] = version
    if evolution.evaluate.uses_judge:
        setup["judge"] = evolution.require_models().for_judging.identity
    if settings.agent_instructions:
        setup[INSTRUCTIONS_VARIABLE] = digest(settings.agent_instructions)
    remote_scorer = [settings.remote_code.scorer] if evolution.is_scored_remotely else []
    if versions := [hook.version for hook in scorers.values()] + remote_scorer:
        setup["scorer_version"] = " ".join(versions)
    if feedback:
        setup["feedback"] = [evolution.feedback, feedback.version]
    if settings.generation:
        setup["generation"] = settings.generation
    return setup


class Evaluator:
    """Runs and scores variants. It is thread-safe. An Outage propagates, since it is not the variant's fault."""

    def __init__(self, settings: Settings, connect: Callable[[Endpoint], Model], stop: Event | None = None) -> None:
        evolution = settings.evolution
        self.settings, self.scoring = settings, evolution.evaluate
        self.scorer_hooks, self.feedback_hook = load_hooks(settings)
        self.runner = RUNNERS[evolution.runner.name](
            settings, lambda endpoint: MeteredModel(connect(endpoint), Role.AGENT, endpoint), stop or Event()
        )
        judging = evolution.require_models().for_judging if self.scoring.uses_judge else None
        self.judge = MeteredModel(connect(judging), Role.JUDGE, judging) if judging else None
        endpoints = [*evolution.endpoints.values(), *settings.alternatives.values(), *settings.task_models.values()]
        named = {evolution.runner.api_key_env, *(each.api_key_env for each in endpoints)}
        self.keys = keys_in(os.environ, named=named)

    def evaluate(self, content: Content, example: Example, reported: Episode | None = None) -> Result:
        """Runs and scores a variant, or only scores the episode that a remote process has `reported`."""
        with ExitStack() as folders:

            def scratch() -> Path:
                folder = TemporaryDirectory(prefix="gepa-episode-", ignore_cleanup_errors=True)
                return Path(folders.enter_context(folder))

            try:
                episode = reported or self.run(content, example, scratch)
            except RequestFailed as error:
                return Result([_question(example)], error=self._kept(str(error)))
            except Outage as outage:
                raise self._interruption(outage, Result([_question(example)])) from None
            return self.score(example, episode)

    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        """Runs the agent, and scores nothing. It raises as a `Runner` does."""
        started, example = time.monotonic(), for_the_agent(example)
        if self.runner.reports_its_usage:
            with Meter(Role.AGENT, self.settings.task_model(content)) as meter:
                episode = self.runner.run(content, example, scratch)
                episode = replace(episode, cost=meter.charge(episode, has_failed=bool(episode.failure)))
        else:
            episode = self.runner.run(content, example, scratch)
        return replace(episode, latency_ms=episode.latency_ms or (time.monotonic() - started) * 1000)

    def score(self, example: Example, episode: Episode) -> Result:
        """Scores an episode, wherever it was run. It calls no agent."""
        result = Result(
            transcript=self._kept_json(_whole_transcript(_question(example), episode)),
            output=self._kept(episode.output),
            agent_tokens=episode.tokens,
            agent_cost=episode.cost,
            latency_ms=episode.latency_ms,
            **usage_of(episode),
        )
        if episode.error:
            return replace(result, error=self._kept(episode.error))
        if episode.failure:
            zeros = combined([(each, unanswered(each, example)) for each in self.scoring.scorers]).scores
            return replace(result, score=0, scores=self._kept_json(zeros), feedback=self._kept(episode.failure))
        if episode.is_cut_off and not episode.output.strip():
            # A zero would be reused after the model's limit was raised, and an error is tried again.
            return replace(result, error=UNFINISHED)
        return self._scored(result, example, episode)

    def _scored(self, result: Result, example: Example, episode: Episode) -> Result:
        output = Output.of(result.output, result.transcript, episode.folder)
        grades: dict[str, Grade] = {}
        try:
            if obstacle := self.scoring.why_unscorable(example):
                raise RequestFailed(obstacle)
            # Judges go last, so that none is paid for a problem on which another scorer fails.
            for scoring in sorted(self.scoring.scorers, key=lambda each: each.uses_judge):
                grades[scoring.title] = own = self._grade(scoring, example, output, episode)
                result = replace(result, tokens=total(result.tokens, own.tokens), cost=total(result.cost, own.cost))
            grade = self._explained(example, output, combined([(s, grades[s.title]) for s in self.scoring.scorers]))
        except Outage as outage:
            raise self._interruption(outage, result) from None
        except Interrupted:
            raise
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, RequestFailed | TooSlow) else f"The scorer raised {error!r}."
            return replace(result, error=self._kept(str(cause)))
        remarks = [grade.feedback, episode.remark, "The reply was cut off at max_tokens." if episode.is_cut_off else ""]
        return replace(
            result,
            score=grade.score,
            feedback=self._kept(" ".join(filter(None, remarks))),
            scores=self._kept_json(grade.scores),
        )

    def _grade(self, scoring: Scoring, example: Example, output: Output, episode: Episode) -> Grade:
        if scoring.name == REMOTE:
            return _hook_grade(episode.grade)
        if scoring.scorer is None:
            return _hook_grade(self.scorer_hooks[scoring.name].function(Task.of(example), output))
        reply: str = output
        # Recorded results may have carried the episode past its first call.
        if scoring.name == "tool_call" and episode.tool_calls:
            reply = self._kept(as_text(episode.tool_calls))
        # An empty reply can list nothing.
        if not (reply.strip() or scoring.name == "set"):
            return unanswered(scoring, example)
        if scoring.scorer.grade:
            return scoring.scorer.grade(example, reply, scoring)
        assert self.judge is not None
        if self.settings.agent_instructions and not (scoring.rubric or example.expected):
            example = replace(example, extra={INSTRUCTIONS_VARIABLE: self.settings.agent_instructions} | example.extra)
        transcript = output.trajectory if "transcript" in scoring.sees else ()
        return judge(self.judge, example, reply, rubric=scoring.rubric, transcript=transcript)

    def _explained(self, example: Example, output: Output, grade: Grade) -> Grade:
        if self.feedback_hook is None:
            return grade
        feedback = self.feedback_hook.function(Task.of(example), output, grade.score)
        return replace(grade, feedback=str(feedback or grade.feedback))

    def _interruption(self, outage: Outage, so_far: Result) -> Outage:
        """Restates an outage with keys masked. One that could be this problem's fault carries its result."""
        cause = self._kept(str(outage))
        if not isinstance(outage, MaybeOutage):
            return Outage(cause)
        if isinstance(outage, Refused):
            so_far = replace(so_far, tokens=total(so_far.tokens, outage.tokens), cost=total(so_far.cost, outage.cost))
        return Unanswered(replace(so_far, error=cause), was_retried=outage.was_retried)

    def _kept(self, text: str) -> str:
        """Prepares a text for storage by masking API keys, since an agent with tools can print its environment."""
        return storable(without_keys(text, self.keys))

    def _kept_json(self, value: Any) -> Any:
        match value:
            case dict():
                return {self._kept(name): self._kept_json(item) for name, item in value.items()}
            case list():
                return list(map(self._kept_json, value))
        return self._kept(value) if isinstance(value, str) else value


def _question(example: Example) -> Message:
    return {"role": "user", "content": example.input}


def _whole_transcript(asked: Message, episode: Episode) -> list[Message]:
    roles = {each["role"] for each in episode.transcript}
    opening = [] if "user" in roles else [asked]
    closing = [] if "assistant" in roles or not episode.output else [{"role": "assistant", "content": episode.output}]
    return abridged([*opening, *episode.transcript, *closing])


def _hook_grade(returned: object) -> Grade:
    """Reads a score, a pair of score and feedback, or a mapping that may also hold named scores."""
    named: Any = {}
    match returned:
        case {"score": score, **rest}:
            feedback, named = rest.pop("feedback", None), rest.pop("scores", {})
            # Its other keys are the hook's own business, so only numbers among them are kept.
            named = rest | (named if isinstance(named, dict) else {})
        case {"scores": dict(named), **rest} if named and all(map(_is_score, named.values())):
            score, feedback = fmean(map(float, named.values())), rest.get("feedback")
        case (score, feedback):
            pass
        case _:
            score, feedback = returned, None
    if not _is_score(score):
        raise RequestFailed(f"The scorer returned {shorten(repr(returned), 200)}, which is not a score.")
    scores = {str(name): float(value) for name, value in named.items() if _is_score(value)}
    return Grade(float(score), str(feedback or f"It scored {float(score):g}."), scores=scores)


def _is_score(value: object) -> TypeGuard[SupportsFloat]:
    return isinstance(value, SupportsFloat) and math.isfinite(value)
