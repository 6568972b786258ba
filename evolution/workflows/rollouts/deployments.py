"""Changing what is served."""

import secrets
from dataclasses import asdict
from typing import Any

from django.db.models import Q
from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid
from evolution.core.guard.rollouts import ALL_TRAFFIC, Terms, check_share, traded_metrics
from evolution.core.ratings.judges import judge_named, with_rubric
from evolution.core.requests import RequestFormat
from evolution.core.roles import Permission
from evolution.core.scorers.rubrics import RUBRIC
from evolution.core.settings.notices import Occasion
from evolution.core.structured import check_structured
from evolution.core.text import storable
from evolution.models import SYSTEM, Actor, Deployment, Proposal, Rollout, Scenario, Variant
from evolution.models.deployments import ADAPTATIONS
from evolution.queries.people.access import require
from evolution.queries.review.projections import Outlook
from evolution.queries.rollouts.deployments import require_current, rollback_targets
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.failures.modes import follow_fixes
from evolution.workflows.review.proposals import close_proposal
from evolution.workflows.rollouts.notices import notify
from evolution.workflows.traffic.standards import save_and_recount
from evolution.workflows.transactions import locked

ACTIONS = {
    Deployment.Kind.BASELINE: AuditAction.DEPLOYMENT_STARTED,
    Deployment.Kind.PROMOTION: AuditAction.DEPLOYMENT_PROMOTED,
    Deployment.Kind.WIDENING: AuditAction.DEPLOYMENT_WIDENED,
    Deployment.Kind.ROLLBACK: AuditAction.DEPLOYMENT_ROLLED_BACK,
}


def promote(actor: Actor, proposal: Proposal, terms: Terms, *, reason: str) -> Deployment:
    """Begins the rollout of an approved proposal. Needs the scenario's lock."""
    now, scenario = timezone.now(), proposal.scenario
    scenario.rollouts.filter(ended_at=None).update(ended_at=now)
    outlook = Outlook(proposal)
    rollout = scenario.rollouts.create(
        proposal=proposal,
        variant=proposal.variant,
        control=proposal.replaces,
        salt=secrets.token_hex(8),
        stored_terms=asdict(terms),
        traded=traded_metrics(terms.floors, projection=outlook.projection, live=outlook.live),
        due_at=now,
    )
    return _roll_out(actor, rollout, Deployment.Kind.PROMOTION, traffic=terms.traffic, reason=reason)


def widen(*, actor: Actor, scenario: Scenario, deployment: int, traffic: float, reason: str = "") -> Deployment:
    require(actor, Permission.DECIDE, scenario)
    with locked(scenario):
        current = require_current(scenario, deployment)
        check_share(traffic)
        if current.rollout is None or not current.is_canary:
            raise Invalid(f"{current.variant} has all the traffic already.")
        if traffic <= current.traffic:
            raise Invalid(f"The canary has {current.traffic:g}% already. Name a wider share, or roll it back.")
        reason = storable(reason).strip()
        return _roll_out(actor, current.rollout, Deployment.Kind.WIDENING, traffic=traffic, reason=reason)


def roll_back(
    *,
    actor: Actor,
    scenario: Scenario,
    deployment: int,
    reason: str,
    to: str | None = None,
    evidence: dict[str, Any] | None = None,
) -> Deployment:
    require(actor, Permission.DECIDE, scenario)
    with locked(scenario):
        current = require_current(scenario, deployment)
        reason = require_reason(reason)
        back = Deployment(kind=Deployment.Kind.ROLLBACK, variant=_rollback_target(scenario, to), reason=reason)
        deploy(actor, scenario, back, details={"evidence": evidence} if evidence else {})
        title = f"{actor.username} rolled {current.variant} back to {back.variant}"
        notify(scenario, Occasion.ROLLBACK, title=title, text=reason, link=(current.rollout or back).get_absolute_url())
        return back


def deploy(actor: Actor, scenario: Scenario, new: Deployment, *, details: dict[str, Any] | None = None) -> Deployment:
    """Creates a deployment, which is the only way to change what is served. Needs the scenario's lock."""
    previous = scenario.deployments.first()
    new.scenario, new.actor, new.number = scenario, actor.username, previous.number + 1 if previous else 1
    _freeze_request(new, previous)
    new.save()
    action, after = ACTIONS[Deployment.Kind(new.kind)], _state(new) | (details or {})
    record_event(actor, action, new, reason=new.reason, before=_state(previous), after=after)
    if previous and previous.rollout_id and previous.rollout_id != new.rollout_id:
        scenario.rollouts.filter(pk=previous.rollout_id).update(ended_at=new.created_at, ended_by=new)
    if previous and new.kind == Deployment.Kind.ROLLBACK:
        for variant in {previous.variant, previous.stable} - {new.variant}:
            scenario.rollouts.filter(pk__in=variant.rollouts.values("pk")[:1]).update(rolled_back_by=new)
        follow_fixes(scenario)
    # A canary that only grows leaves the live variant as it was.
    if not (new.kind == Deployment.Kind.WIDENING and new.is_canary):
        for overtaken in scenario.proposals.filter(status=Proposal.Status.OPEN):
            close_proposal(SYSTEM, overtaken, Proposal.Status.STALE, reason=f"{new.variant} went live as {new}.")
    if scenario.parent_id and previous:
        _put_rubric_in_force(actor, new)
    return new


def _put_rubric_in_force(actor: Actor, deployment: Deployment) -> None:
    """Gives a judge's parent the deployed rubric, and so a new setup. The judge's lock includes its parent's."""
    own, variant = deployment.scenario, deployment.variant
    parent = Scenario.objects.get(judge_scenarios=own)
    if (judge := judge_named(parent.settings, own.judge_name)) is None:
        return
    save_and_recount(parent, with_rubric(parent.settings, judge.name, variant.components[RUBRIC]))
    after = {"judge": judge.name, "scenario": own.name, "rubric": variant.name}
    reason = f"The rubric of {judge.name} is now {variant}, by {deployment} of {own}."
    record_event(actor, AuditAction.SCENARIO_UPDATED, parent, reason=reason, after=after)


def _freeze_request(new: Deployment, previous: Deployment | None) -> None:
    """Fixes the request format. An approval takes the scenario's, and otherwise a variant keeps its last one."""
    scenario, variant = new.scenario, new.variant
    if new.kind in (Deployment.Kind.BASELINE, Deployment.Kind.PROMOTION):
        form, adaptations = RequestFormat.of(scenario.settings, variant.content), scenario.adaptations
        check_structured(variant.components, scenario.settings.kinds_of(variant.components))
    else:
        last = scenario.deployments.filter(Q(variant=variant) | Q(control=variant))[0]
        form, adaptations = last.request_format(variant), last.adaptations
    new.stored_request = asdict(form) | {ADAPTATIONS: adaptations}
    if previous and new.control and (kept := previous.request_format(new.control)) != form:
        new.stored_control_request = asdict(kept)


def _roll_out(actor: Actor, rollout: Rollout, kind: Deployment.Kind, *, traffic: float, reason: str) -> Deployment:
    new = Deployment(
        kind=kind,
        variant=rollout.variant,
        traffic=traffic,
        control=rollout.control if traffic < ALL_TRAFFIC else None,
        rollout=rollout,
        proposal=rollout.proposal,
        reason=reason,
    )
    details = {"terms": rollout.stored_terms} if kind == Deployment.Kind.PROMOTION else {}
    return deploy(actor, rollout.scenario, new, details=details)


def _rollback_target(scenario: Scenario, name: str | None) -> Variant:
    targets = rollback_targets(scenario)
    if not targets:
        raise Invalid("There is no earlier variant to return to.")
    for variant in targets:
        if name in (None, variant.name):
            return variant
    names = ", ".join(variant.name for variant in targets)
    raise Invalid(f"A rollback returns to a variant that served before and was not itself rolled back: {names}.")


def _state(deployment: Deployment | None) -> dict[str, Any]:
    if deployment is None:
        return {}
    canary = {"traffic": deployment.traffic, "control": deployment.stable.name} if deployment.is_canary else {}
    return {"deployment": deployment.number, "variant": deployment.variant.name, **canary}
