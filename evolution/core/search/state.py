"""All that an auto search decides by, as plain values: what it has tried, and what else it could try."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import fmean

from pydantic import BaseModel

from evolution.core.components import ComponentKind
from evolution.core.content import Content
from evolution.core.problems import Example, input_key
from evolution.core.requests import MODEL_OPTIONS
from evolution.core.search.diagnosis import Diagnosis
from evolution.core.search.race import Tally
from evolution.core.search.sampling import rng_for
from evolution.core.settings.parameters import MODEL
from evolution.core.settings.scenario import Settings
from evolution.core.spending import CHARACTERS_IN_A_TOKEN
from evolution.core.structured import worked_examples
from evolution.core.text import as_text, counted
from evolution.core.tuning.moves import Space

FEWEST_EXAMPLES, MOST_EXAMPLES = 8, 24
LONGEST_EXAMPLE, LONGEST_EXAMPLES = 4_000, 24_000
BETWEEN_MODES = "; "


class Move(StrEnum):
    REFLECT = "reflect"
    """Diagnoses the failures, and races all the edits together."""
    SHORTEN = "shorten"
    """Asks what can be cut, and races all the cuts together."""
    FIX = "fix"
    """Races a part of the last diagnosis's edits."""
    EXAMPLES = "examples"
    REMOVE = "remove"
    """Races the variant without half of its examples."""
    PARAMETER = "parameter"


DIAGNOSES = (Move.REFLECT, Move.SHORTEN)


@dataclass(frozen=True)
class Candidate:
    """Something to try. Until its reply has come, a diagnosis has its parent's content."""

    move: Move
    parent: Content
    content: Content
    option: str = ""
    """Says what is tried, and quotes no one. A search tries each option once."""
    mode: int | None = None
    """The place, in the last diagnosis, of the one failure mode whose edits these are."""


@dataclass(frozen=True)
class Attempt:
    candidate: Candidate
    outcome: str
    """As a step has it: "perfect" if it found no failure, and "unchanged" if it had nothing new to try."""
    tally: Tally | None = None

    @property
    def is_kept(self) -> bool:
        return self.outcome == "kept"


class TriedEdit(BaseModel):
    key: str
    problems: list[int] = []
    """The problems that it was written for, or that an example was made from."""
    failure_mode: str = ""
    """The names of the modes that it was written for, with `BETWEEN_MODES` between them."""
    verdict: str = ""
    """Its own result, where that is not its step's."""


class Record(BaseModel):
    """What a step stores of its move."""

    move: Move = Move.REFLECT
    option: str = ""
    mode: int | None = None
    surveyed: int = 0
    """How many problems and traces the parent had a score on."""
    failures: dict[int, float] = {}
    summaries: dict[int, str] = {}
    diagnosis: Diagnosis | None = None
    edits: list[TriedEdit] = []
    own_cases: dict[int, float] = {}
    """Some failures that the child was written for, with the scores that they had."""
    mended: int | None = None
    lineup: list[int] = []
    """The problems that its race may use, in order."""
    raced: int = 0
    tally: Tally | None = None

    @property
    def is_graded(self) -> bool:
        """Whether a failure had part of the marks. It may then be a fair reply, and a higher score no pass."""
        return any((self.failures or self.own_cases).values())


def writable(settings: Settings, content: Content) -> list[str]:
    """Lists the components that an auto search may change. Examples are too, unless the scenario names others."""
    named, kinds = settings.rewritable(content.components), settings.kinds_of(content.components)
    is_open = not settings.evolution.gepa.components
    return [name for name in kinds if name in named or (is_open and kinds[name] == ComponentKind.EXAMPLES)]


def writable_texts(settings: Settings, content: Content) -> list[str]:
    """Lists the components that a diagnosis may edit."""
    kinds = settings.kinds_of(writable(settings, content))
    return [name for name, kind in kinds.items() if kind != ComponentKind.EXAMPLES]


def examples_in(settings: Settings, content: Content) -> dict[int, int]:
    """Gives the key of each worked example's answer, by the key of its input."""
    kinds = settings.kinds_of(content.components)
    texts = (text for name, text in content.components.items() if kinds[name] == ComponentKind.EXAMPLES)
    found = (example for text in texts for example in worked_examples(text))
    return {input_key(as_text(each["input"])): input_key(as_text(each["output"])) for each in found}


@dataclass(frozen=True)
class SearchState:
    settings: Settings
    live: Content
    first: Content
    """Where the search began."""
    resumed: Content | None = None
    """The result of the last search like it, while that waits for review."""
    attempts: Sequence[Attempt] = ()
    fixes: Sequence[Candidate] = ()
    """The parts of the last diagnosis, if its edits lost together."""
    problems: Sequence[Example] = ()
    """Some training problems, for the length of a usual request."""
    worked: Mapping[str, str] = field(default_factory=dict)
    """A right answer to each input that may become an example. People's corrections come first."""

    @property
    def kept(self) -> list[Content]:
        return [each.candidate.content for each in self.attempts if each.is_kept]

    @property
    def incumbent(self) -> Content:
        return self.kept[-1] if self.kept else self.resumed or self.first

    def of(self, *moves: Move) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.candidate.move in moves]

    def has_tried(self, candidate: Candidate) -> bool:
        tried = (attempt.candidate for attempt in self.attempts)
        return any(candidate.content == each.content or candidate.option == each.option != "" for each in tried)

    def tokens_of(self, content: Content) -> float:
        """Guesses the tokens of a request."""
        asked = fmean(len(each.input) for each in self.problems) if self.problems else 0
        return (sum(map(len, content.components.values())) + asked + 1) / CHARACTERS_IN_A_TOKEN

    def cost_of(self, content: Content) -> float:
        """Guesses what a call costs, from its length and its model's price. It is infinite if that is not known."""
        model, live = self.settings.task_model(content), self.settings.task_model(self.live)
        if model and model.price and live and live.price:
            written = fmean(len(each.expected) for each in self.problems) if self.problems else 0
            return model.price.of(read=round(self.tokens_of(content)), written=round(written / CHARACTERS_IN_A_TOKEN))
        return self.tokens_of(content) if model == live else float("inf")

    def on_other_models(self, parent: Content) -> Iterator[Candidate]:
        """Offers only the alternatives. A task model that the live variant has left may have been retired."""
        for model in self.settings.alternatives:
            if (content := self.settings.on_model(parent, model)) != parent:
                yield Candidate(Move.PARAMETER, parent, content, f"the model {model}")

    def with_other_parameters(self, parent: Content) -> Iterator[Candidate]:
        settings, space = self.settings, Space(self.settings.parameters)
        for name in (name for name in settings.parameters if name in parent.parameters):
            # The chat runner sends the model no other, so another could change no score.
            is_used = settings.evolution.runner.name != "chat" or name in MODEL_OPTIONS - {"seed"}
            if is_used and not (name == MODEL and settings.alternatives):
                found = [space.stepped(parent, name, -1), space.stepped(parent, name, 1), *space.jumps(parent, name)]
                for content in (each for each in found if each and each != parent):
                    yield Candidate(Move.PARAMETER, parent, content, f"{name} {content.parameters[name]}")

    def with_examples(self, parent: Content) -> Iterator[Candidate]:
        """Adds worked examples, spread evenly over the answers: two of each label at first, then as many again."""
        if (name := self._examples_component(parent)) is None:
            return
        text, present = parent.components[name], examples_in(self.settings, parent)
        room = min(LONGEST_EXAMPLES, self.settings.evolution.gepa.max_chars or LONGEST_EXAMPLES) - len(text) - 1
        labels = sum(count > 1 for count in Counter(self.worked.values()).values())
        wanted, lines = max(min(2 * labels, MOST_EXAMPLES), FEWEST_EXAMPLES, len(present)), list[str]()
        for question in self._balanced(present):
            line = json.dumps({"input": question, "output": self.worked[question]}, ensure_ascii=False)
            if len(lines) < wanted and len(line) < min(room, LONGEST_EXAMPLE):
                lines.append(line)
                room -= len(line) + 1
        if lines:
            # A model leans towards the last examples, so they are not left in the order of their answers.
            rng_for(self.settings.evolution.gepa.seed, "examples", len(present)).shuffle(lines)
            kept = [text.rstrip()] if text.strip() else []
            content = parent.updated(Content({name: "".join(f"{line}\n" for line in [*kept, *lines])}))
            option = counted(len(present) + len(lines), "worked example")
            yield Candidate(Move.EXAMPLES, parent, content, option + self._on_model(parent))

    def with_fewer_examples(self, parent: Content) -> Iterator[Candidate]:
        name = self._examples_component(parent)
        if name and (lines := list(filter(str.strip, parent.components[name].split("\n")))):
            content = parent.updated(Content({name: "".join(f"{line}\n" for line in lines[1::2])}))
            yield Candidate(Move.REMOVE, parent, content, f"only {counted(len(lines) // 2, 'worked example')}")

    def _on_model(self, content: Content) -> str:
        model = content.parameters.get(MODEL)
        return f" on {model}" if model and model != self.live.parameters.get(MODEL) else ""

    def _examples_component(self, content: Content) -> str | None:
        kinds = self.settings.kinds_of(writable(self.settings, content))
        return next((name for name, kind in kinds.items() if kind == ComponentKind.EXAMPLES), None)

    def _balanced(self, present: Mapping[int, int]) -> list[str]:
        """Orders the possible examples so that each is of an answer that has the fewest so far."""
        used, ranks = Counter(present.values()), {}
        for question, answer in self.worked.items():
            if input_key(question) not in present:
                ranks[question] = used[input_key(answer)]
                used[input_key(answer)] += 1
        return sorted(ranks, key=ranks.__getitem__)
