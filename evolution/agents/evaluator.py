"""Runs a variant on one problem and scores what it says."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

from evolution.agents.chat import Interrupted, Message, Model, Outage, Unanswerable
from evolution.agents.hooks import Hook, Task, load_hook
from evolution.agents.judge import judge
from evolution.agents.replies import without_reasoning
from evolution.agents.scorers import SCORERS, Verdict, complaint
from evolution.core.content import Content
from evolution.core.evolution import Endpoint
from evolution.core.examples import Example
from evolution.core.settings import Settings
from evolution.core.text import shorten, storable

# Parameters with these names go to the model. The rest are for the agent that fetches the variant.
MODEL_OPTIONS = {
    "model",
    "temperature",
    "top_p",
    "max_tokens",
    "frequency_penalty",
    "presence_penalty",
    "reasoning_effort",
    "seed",
}


@dataclass(frozen=True)
class Result:
    """Either a score, or the error that stands in its place."""

    transcript: list[Message] = field(default_factory=list)
    output: str = ""
    score: float | None = None
    feedback: str = ""
    error: str = ""
    tokens: int | None = None
    latency_ms: float | None = None


@dataclass(frozen=True)
class Hooks:
    evaluate: Hook | None
    feedback: Hook | None


def load_hooks(settings: Settings) -> Hooks:
    scoring, feedback, folder = settings.evolution.evaluate, settings.evolution.feedback, settings.folder
    return Hooks(
        load_hook(scoring.name, folder=folder, arguments=("task", "output")) if scoring.is_hook else None,
        load_hook(feedback, folder=folder, arguments=("task", "output", "score")) if feedback else None,
    )


def describe_setup(settings: Settings) -> dict[str, Any]:
    """All that decides an evaluation, besides its variant and problem. Equal setups share their scores."""
    evolution, hooks = settings.evolution, load_hooks(settings)
    models = evolution.require_models()
    setup: dict[str, Any] = {
        "runner": "chat",
        "model": models.task.identity,
        "scorer": {"name": evolution.evaluate.name, **evolution.evaluate.model_dump(exclude_defaults=True)},
    }
    if evolution.evaluate.name == "judge":
        setup["judge"] = models.for_judging.identity
    if hooks.evaluate:
        setup["scorer_version"] = hooks.evaluate.version
    if hooks.feedback:
        setup["feedback"] = [evolution.feedback, hooks.feedback.version]
    return setup


class Evaluator:
    """Safe to call from many threads. An outage passes through, since it says nothing of the variant."""

    def __init__(self, settings: Settings, connect: Callable[[Endpoint], Model]) -> None:
        models = settings.evolution.require_models()
        self.scoring = settings.evolution.evaluate
        self.hooks = load_hooks(settings)
        self.model = connect(models.task)
        self.judge = connect(models.for_judging) if self.scoring.name == "judge" else None

    def evaluate(self, content: Content, example: Example) -> Result:
        system = "\n\n".join(content.components.values())
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": example.input})
        options = {name: value for name, value in content.parameters.items() if name in MODEL_OPTIONS}
        try:
            reply = self.model.ask(messages, **options)
        except Unanswerable as error:
            return Result(messages, error=str(error))
        transcript = [*messages, {"role": "assistant", "content": reply.text or reply.refusal}]
        output = without_reasoning(reply.text)
        try:
            verdict = self._explained(example, output, self._verdict(example, output))
        except (Outage, Interrupted):
            raise
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, Unanswerable) else f"The scorer raised {error!r}."
            return Result(
                transcript, output, error=storable(str(cause)), tokens=reply.tokens, latency_ms=reply.latency_ms
            )
        used = [tokens for tokens in (reply.tokens, verdict.tokens) if tokens is not None]
        return Result(
            transcript,
            output,
            score=verdict.score,
            feedback=storable(verdict.feedback + (" The reply was cut off at max_tokens." if reply.cut_off else "")),
            tokens=sum(used) if used else None,
            latency_ms=reply.latency_ms,
        )

    def _verdict(self, example: Example, output: str) -> Verdict:
        if cause := complaint(example, self.scoring):
            raise Unanswerable(cause)
        if self.hooks.evaluate:
            return _hook_verdict(self.hooks.evaluate.function(Task.of(example), output))
        if not output.strip():
            answer = f" The answer is {example.expected}" if example.expected else ""
            return Verdict(0, f"Wrong. The reply was empty.{answer}")
        if self.judge:
            return judge(self.judge, example, output, rubric=self.scoring.rubric)
        return SCORERS[self.scoring.name](example, output, self.scoring)

    def _explained(self, example: Example, output: str, verdict: Verdict) -> Verdict:
        if self.hooks.feedback is None:
            return verdict
        feedback = self.hooks.feedback.function(Task.of(example), output, verdict.score)
        return Verdict(verdict.score, str(feedback or verdict.feedback), verdict.tokens)


def _hook_verdict(returned: object) -> Verdict:
    match returned:
        case {"score": score, **rest}:
            feedback = rest.get("feedback")
        case (score, feedback):
            pass
        case _:
            score, feedback = returned, None
    if not isinstance(score, SupportsFloat) or not math.isfinite(score):
        raise Unanswerable(f"The scorer returned {shorten(repr(returned), 200)}, which is not a score.")
    return Verdict(float(score), str(feedback or f"It scored {float(score):g}."))
