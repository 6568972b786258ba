"""What goes into a cycle, and what comes out."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel
from pydantic.dataclasses import dataclass as validated_dataclass

from evolution.core.content import Content, ParameterValue
from evolution.core.statistics import Estimate
from evolution.core.traffic.metrics import Metric, Moments


@dataclass(frozen=True)
class KnownVariant:
    """A stored variant.

    `traffic` is by segment, where "" is no segment, and holds only traces of the current model. `offline` holds
    paired changes against the live variant. A `declined` variant was rejected or rolled back.
    """

    id: str
    content: Content
    parent: str | None = None
    traffic: dict[str, dict[Metric, Moments]] = field(default_factory=dict)
    sessions: int = 0
    first_at: datetime | None = None
    last_at: datetime | None = None
    declined: bool = False
    offline: dict[Metric, Estimate] = field(default_factory=dict)


class Basis(StrEnum):
    """From the weakest to the strongest."""

    PROVISIONAL = "provisional"
    ESTIMATED = "estimated"
    OFFLINE = "offline"
    MEASURED = "measured"

    @property
    def origin(self) -> str:
        return {
            Basis.PROVISIONAL: "by a rule of thumb",
            Basis.ESTIMATED: "from similar variants",
            Basis.OFFLINE: "from its scores",
            Basis.MEASURED: "from its own traffic",
        }[self]


@validated_dataclass(frozen=True)
class Projection(Estimate):
    """`n` counts the sessions behind the figure: problems if it is offline, and none if it is provisional."""

    basis: Basis
    why: str


Projections = dict[Metric, Projection]


class Point(BaseModel, frozen=True):
    """A variant or a candidate. A candidate has its parent's components."""

    id: str
    parent: str | None
    parameters: dict[str, ParameterValue]
    change: str
    projection: Projections
    sessions: int = 0
    declined: bool = False


class Cycle(BaseModel, frozen=True):
    """`metrics` are those of the front. `reason` says why the proposal was made, or why none was."""

    live: str
    points: list[Point]
    candidates: list[str]
    metrics: list[Metric]
    front: list[str]
    best: str | None
    proposal: str | None
    aim: Metric | None = None
    """The metric that the proposal was chosen for."""
    reason: str
    sessions_needed: int | None
    warnings: list[str]

    def point(self, variant: str) -> Point:
        return next(point for point in self.points if point.id == variant)
