"""A search's results as JSON: our own archive, upstream's result or candidates, Reef's archive, or a DSPy program."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from evolution.core.content import ParameterValue
from evolution.core.errors import Invalid, first_fault
from evolution.core.problems import Split
from evolution.core.ratings.reports import ArchivedRating
from evolution.core.text import storable_json
from evolution.formats.files import read_text
from evolution.formats.scenarios.variant_folder import replace_file

Index = Annotated[int, Field(ge=0)]


class _Entry(BaseModel, allow_inf_nan=False):
    pass


class Candidate(_Entry):
    """An archived variant. `parent` and `val_scores` are redundant, and kept for readers of Reef's format."""

    id: str = ""
    texts: dict[str, str]
    parameters: dict[str, ParameterValue] = {}
    origin: str = ""
    standing: str = ""
    parent: Index | None = None
    parents: list[Index] = []
    val_scores: list[float | None] | None = None


class ArchivedProblem(_Entry):
    input: str
    expected: str = ""
    extra: dict[str, Any] = {}
    splits: list[Split] = []


class ArchivedEvaluation(_Entry):
    candidate: Index
    problem: Index
    setup: Index = 0
    sample: Annotated[int, Field(ge=0, lt=2**31)] = 0
    score: float | None = None
    scores: dict[str, float] = {}
    error: str = ""
    output: str = ""
    feedback: str = ""
    transcript: list[dict[str, Any]] = []
    latency_ms: float | None = None
    tokens: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    cost: float | None = None
    agent_tokens: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    agent_cost: float | None = None
    input_tokens: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    cached_tokens: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    ratings: list[ArchivedRating] = []


class ArchivedStep(_Entry):
    parent: Index
    other_parent: Index | None = None
    child: Index | None = None
    minibatch: list[Index]
    outcome: Annotated[str, Field(min_length=1, max_length=20)]
    component: Annotated[str, Field(max_length=200)]
    note: str
    request: str
    reply: str
    parent_sum: float | None
    child_sum: float | None
    validation_score: float | None


class ArchiveFile(_Entry):
    """A whole archive. Entries refer to each other by list index. The first setup is that of `val_scores`."""

    format: Literal["gepa-web/1"] = "gepa-web/1"
    scenario: str = ""
    candidates: list[Candidate] = Field(min_length=1)
    problems: list[ArchivedProblem] = []
    validation: list[Index] = []
    seen: list[Index] = []
    """The problems that a search had seen, whichever split they are in now."""
    setups: list[dict[str, Any]] = [{}]
    evaluations: list[ArchivedEvaluation] = []
    steps: list[ArchivedStep] = []

    @model_validator(mode="after")
    def _every_place_exists(self) -> Self:
        places = {
            "candidates": chain(
                (place for each in self.candidates for place in each.parents),
                (each.candidate for each in self.evaluations),
                (place for each in self.steps for place in (each.parent, each.other_parent, each.child) if place),
            ),
            "problems": chain(
                self.validation,
                self.seen,
                (each.problem for each in self.evaluations),
                *(each.minibatch for each in self.steps),
            ),
            "setups": (each.setup for each in self.evaluations),
        }
        for name, used in places.items():
            if (last := max(used, default=-1)) >= len(getattr(self, name)):
                raise ValueError(f"It names number {last} of its {name}, and has {len(getattr(self, name))}.")
        if any((each.score is None) != bool(each.error) for each in self.evaluations):
            raise ValueError("An evaluation has either a score or an error.")
        return self

    def best(self, among: Iterable[int]) -> int | None:
        """Of those scored on the most validation problems, the first with the highest mean."""
        validation, scores = set(self.validation), defaultdict(list)
        for each in self.evaluations:
            if each.problem in validation and (each.setup, each.sample) == (0, 0) and each.score is not None:
                scores[each.candidate].append(each.score)
        return max(
            (place for place in among if scores[place]),
            key=lambda place: (len(scores[place]), fmean(scores[place])),
            default=None,
        )


class UnscoredArchive(ArchiveFile):
    """A file of a kind that holds no scores. Its last candidate is the one that its search arrived at last."""

    notes: list[str] = Field(default=[], exclude=True)
    """What the file held that was left out."""

    def best(self, among: Iterable[int]) -> int | None:
        last = len(self.candidates) - 1
        return last if last in among else None


# What DSPy's `named_predictors()` calls a program that is itself a predictor.
ITSELF = "self"


class _Signature(BaseModel):
    instructions: str


class _Predictor(BaseModel):
    signature: _Signature
    demos: list[dict[str, Any]] = []
    lm: dict[str, Any] | None = None


def _is_dspy_program(document: object) -> bool:
    return isinstance(document, dict) and any(map(_is_predictor, (document, *document.values())))


def _read_dspy_program(state: dict[str, Any], components: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the program's texts by component, and notes on what was left out.

    A predictor's instructions go under its name, and its demos under NAME.demos if that is among the `components`.
    """
    parts = {ITSELF: state} if _is_predictor(state) else {name: state[name] for name in state if name != "metadata"}
    found = {name: part for name, part in parts.items() if _is_predictor(part)}
    texts, notes = {}, [f"{name} was left out, since it is no predictor." for name in parts if name not in found]
    for name, predictor in TypeAdapter(dict[str, _Predictor]).validate_python(found).items():
        texts[name] = predictor.signature.instructions
        if (demos := f"{name}.demos") in components:
            texts[demos] = "".join(json.dumps(demo, ensure_ascii=False) + "\n" for demo in predictor.demos)
        elif predictor.demos:
            notes.append(f"The demos of {name} were left out. To keep them, add a component {demos}, and import again.")
        if predictor.lm:
            notes.append(f"The model settings of {name} were left out, since the agent's own code sets those.")
    return texts, [*notes, "The fields' descriptions were left out, since the program's signatures give them."]


def _is_predictor(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("signature"), dict) and "instructions" in part["signature"]


class _Upstream(_Entry):
    candidates: list[dict[str, str]]
    parents: list[list[Index | None]]
    val_subscores: list[dict[str, float | None] | list[float | None]]

    @model_validator(mode="after")
    def _lists_agree(self) -> Self:
        if not len(self.candidates) == len(self.parents) == len(self.val_subscores):
            raise ValueError("candidates, parents and val_subscores differ in length.")
        return self


class _Reef(_Entry):
    candidates: list[Candidate]


def read_archive(path: Path, *, components: Collection[str] = ()) -> ArchiveFile:
    """Reads a file of any of the kinds. The scenario's `components` say whether a DSPy program's demos have a place."""
    if path.suffix.lower() in (".pkl", ".pickle", ".bin"):
        raise Invalid(
            f"{path}: A pickle can run code, so none is ever read. "
            'Save json.dumps(result.to_dict()) instead, or in DSPy call program.save("program.json").'
        )
    try:
        given = storable_json(json.loads(read_text(path)))
        # First, since a predictor may have any name.
        if _is_dspy_program(given):
            texts, notes = _read_dspy_program(given, components)
            return UnscoredArchive(candidates=[Candidate(texts=texts)], notes=notes)
        if isinstance(given, list) and given:
            listed = TypeAdapter(list[dict[str, str]]).validate_python(given)
            return UnscoredArchive(candidates=[Candidate(texts=texts) for texts in listed])
        if isinstance(given, dict) and "format" in given:
            return ArchiveFile.model_validate(given)
        if isinstance(given, dict) and "val_subscores" in given:
            return _from_upstream(_Upstream.model_validate(given), path.name)
        reef = _Reef.model_validate(given).candidates
        for each in reef:
            each.parents = [] if each.parent is None else [each.parent]
        return _with_unnamed_problems(reef, [_by_key(each.val_scores or []) for each in reef], path.name)
    except ValidationError as error:
        place, cause = first_fault(error)
        cause = f"{place}: {cause}." if place else cause
        kinds = "export, GEPAResult.to_dict(), candidates.json, Reef archive.json or saved DSPy program"
        raise Invalid(f"{path}: This is no {kinds}. {cause}") from None
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path}: This is not valid JSON ({error}).") from None


def keep_copy(path: Path, archive: ArchiveFile) -> None:
    try:
        replace_file(path, archive.model_dump_json())
    except OSError as error:
        raise Invalid(f"The copy of the archive could not be written to {path}: {error.strerror}.") from None


def _from_upstream(result: _Upstream, source: str) -> ArchiveFile:
    candidates = [
        Candidate(texts=texts, parents=[parent for parent in parents if parent is not None])
        for texts, parents in zip(result.candidates, result.parents, strict=True)
    ]
    return _with_unnamed_problems(candidates, list(map(_by_key, result.val_subscores)), source)


def _by_key(scores: dict[str, float | None] | list[float | None]) -> dict[str, float | None]:
    return scores if isinstance(scores, dict) else {str(place): score for place, score in enumerate(scores)}


def _with_unnamed_problems(
    candidates: list[Candidate], scores: list[dict[str, float | None]], source: str
) -> ArchiveFile:
    """Adds placeholder problems. These files give only problem numbers, so they cannot be matched to a scenario's."""
    places = {key: place for place, key in enumerate(dict.fromkeys(key for each in scores for key in each))}
    return ArchiveFile(
        candidates=candidates,
        problems=[ArchivedProblem(input=f"Validation problem {key} of {source}") for key in places],
        validation=list(places.values()),
        evaluations=[
            ArchivedEvaluation(candidate=candidate, problem=places[key], score=score)
            for candidate, each in enumerate(scores)
            for key, score in each.items()
            if score is not None
        ],
    )
