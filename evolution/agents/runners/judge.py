"""The judge runner: asks a judge for its verdict, with the variant as its rubric."""

from collections.abc import Callable
from pathlib import Path
from threading import Event

from evolution.agents.chat import Model
from evolution.agents.judge import grade_material
from evolution.agents.runners.episodes import Episode, Runner
from evolution.core.content import Content
from evolution.core.inputs import words_of
from evolution.core.problems import Example
from evolution.core.scorers.rubrics import RUBRIC, judge_messages, material_in
from evolution.core.settings.models import Endpoint
from evolution.core.settings.scenario import Settings
from evolution.core.text import as_text


class JudgeRunner(Runner):
    reports_its_usage = False

    def __init__(self, settings: Settings, connect: Callable[[Endpoint], Model], stop: Event) -> None:
        super().__init__(settings, connect, stop)
        self.model = connect(settings.evolution.require_models().task)

    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        rubric, material = content.components.get(RUBRIC, ""), material_in(example.input)
        grade = grade_material(self.model, material, rubric=rubric)
        verdict = as_text({"feedback": grade.feedback, "score": grade.score})
        transcript = [message | {"content": words_of(message)} for message in judge_messages(rubric, material)]
        return Episode(verdict, transcript, tokens=grade.tokens, cost=grade.cost)
