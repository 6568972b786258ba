"""Deployments and the guard's report as JSON."""

from datetime import datetime
from typing import Annotated

from evolution.core.guard.assessment import State
from evolution.core.traffic.metrics import Metric
from evolution.models import Scenario
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.rollouts.guard import Report, is_worker_alive, report_of
from evolution.queries.rollouts.mutes import mute_in_force
from evolution.queries.rollouts.sessions import floors_in_force
from evolution.schemas.base import Document, From, Name


class DeploymentDocument(Document):
    deployment: Annotated[int, From("number")]
    kind: str
    variant: Name
    traffic: float
    control: Name | None
    actor: str
    reason: str
    at: Annotated[datetime, From("created_at")]


class GuardDocument(Report):
    summary: str
    deployment: int
    rollout: int | None
    variant: str
    control: str | None
    traffic: float
    stages: list[float]
    floors: dict[Metric, float]
    muted_until: datetime | None
    worker_alive: bool


def guard_document(scenario: Scenario) -> GuardDocument:
    current = current_deployment(scenario)
    rollout, mute = current.rollout, mute_in_force(scenario, current.rollout)
    report = report_of(rollout) if rollout else Report(state=State.IDLE, waiting="")
    return GuardDocument(
        **dict(report),
        summary=report.verdict,
        deployment=current.number,
        rollout=current.rollout_id,
        variant=current.variant.name,
        control=rollout.control.name if rollout else None,
        traffic=current.traffic,
        stages=rollout.terms.stages_beyond(current.traffic) if rollout else [],
        floors=floors_in_force(rollout) if rollout else {},
        muted_until=mute.until if mute else None,
        worker_alive=is_worker_alive(),
    )
