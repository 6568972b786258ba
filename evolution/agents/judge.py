"""Scores a reply by asking a model to apply a rubric."""

import re
from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel

from evolution.agents.chat import Message, Model, Outage, Reply, RequestFailed, ask_with_schema
from evolution.core.problems import Example
from evolution.core.replies import SPOKEN_REFUSAL, after_reasoning, outermost_json, parsed, unfenced
from evolution.core.scorers.base import Grade
from evolution.core.scorers.rubrics import VERDICT_FORMAT, Material, judge_messages, material_for
from evolution.core.scorers.scales import Scale, may_ask_for, scale_of
from evolution.core.text import as_text, shorten


class _JudgeReply(BaseModel, allow_inf_nan=False):
    score: float
    feedback: object = None


class OffScale(RequestFailed):
    def __init__(self, score: float, scale: Scale) -> None:
        super().__init__(f"The judge's verdict cannot be read: {score:g} is not from {scale.worst} to {scale.best}.")
        self.score = score


def judge(model: Model, example: Example, reply: str, *, rubric: str, transcript: Sequence[Message] = ()) -> Grade:
    try:
        return grade_material(model, material_for(example, reply, transcript), rubric=rubric)
    except OffScale as error:
        if not may_ask_for(rubric, error.score):
            raise
        # If the rubric has a scale that was not recognised, then the scores that can be read are misread.
        raise Outage(f'{error} State the scale in the rubric, as in "Score it from 1 to 5."') from None


def grade_material(model: Model, material: Material, *, rubric: str) -> Grade:
    answer = ask_with_schema(model, judge_messages(rubric, material), VERDICT_FORMAT)
    if answer.refusal:
        raise answer.refused_by("The judge")
    try:
        verdict = _JudgeReply.model_validate(_own_verdict(answer, material=list(material.values())))
    except ValueError:
        if SPOKEN_REFUSAL.match(after_reasoning(answer.text)):
            raise answer.refused_by("The judge") from None
        advice = " It was cut off, so raise the judge's max_tokens." if answer.cut_off else ""
        said = shorten(answer.text, 300)
        raise RequestFailed(f"The judge's verdict cannot be read: {said!r}.{advice}") from None
    scale = scale_of(rubric)
    if (score := scale.share(verdict.score)) is None:
        raise OffScale(verdict.score, scale)
    feedback = as_text(verdict.feedback or f"The judge gave it {score:g}.")
    return Grade(score, feedback, answer.tokens, answer.cost)


def _own_verdict(answer: Reply, *, material: list[str]) -> object:
    """Finds the judge's verdict among any JSON that it quoted or drafted. Raises ValueError if it gave none."""
    with suppress(ValueError):
        return parsed(answer.text, lenient=True)
    text = after_reasoning(answer.text).strip()
    found = [each for _, each in outermost_json(text) if each[0] == "{"]
    if len(found) == 1 and unfenced(text) == found[0]:
        return parsed(found[0], lenient=True)
    shown = {_squeezed(each) for part in material for _, each in outermost_json(part)}
    own = [each for each in found if _squeezed(each) not in shown and ('"score"' in each or each[-1] != "}")]
    explained = [each for each in own if '"feedback"' in each or each[-1] != "}"]
    # An object with fields of other kinds is something that it quoted.
    bare = [each for each in own if each.count('":') == 1 or re.search(r'"(reason|explanation|rationale)', each)]
    if not (verdicts := explained or ([] if answer.cut_off else bare)):
        raise ValueError("The judge gave no verdict of its own.")
    return parsed(verdicts[-1], lenient=True)


def _squeezed(text: str) -> str:
    return "".join(text.split())
