"""The JSON that the API answers with and commands print."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from evolution.core.cautions import Caution
from evolution.core.content import ParameterValue
from evolution.core.examples import Split
from evolution.core.metrics import Metric
from evolution.core.statistics import PairedChange
from evolution.models import AuditEvent, Deployment, Proposal, Run, Variant
from evolution.queries.cautions import cautions_about
from evolution.queries.deployments import current_deployment
from evolution.queries.evidence import evidence_for
from evolution.queries.must_pass import MustPass, must_pass_results
from evolution.queries.outcomes import outcome_of
from evolution.queries.projections import floors_of, live_projection, stored_form
from evolution.queries.reviews import approvers_of


class VariantDocument(BaseModel):
    id: str
    components: dict[str, str]
    parameters: dict[str, ParameterValue]


class DeploymentDocument(BaseModel):
    deployment: int
    kind: str
    variant: str
    traffic: float
    control: str | None
    actor: str
    reason: str
    at: datetime


class EvidenceDocument(BaseModel):
    split: Split
    result: PairedChange | None
    errors: int
    pending: int
    held_back_of: int | None
    """The size of the split, if only a part of it is scored: one that played no part in choosing the variant."""


class ProposalSummary(BaseModel):
    id: int
    scenario: str
    status: str
    variant: str
    replaces: str
    author: str
    note: str
    created_at: datetime
    projection: dict[str, Any]


class ProposalDocument(ProposalSummary):
    components: dict[str, str]
    parameters: dict[str, ParameterValue]
    deployment: int
    approvals: list[str]
    approvals_needed: int
    floors: dict[Metric, float]
    """Those that were frozen, or those that an approval would set by default."""
    evidence: list[EvidenceDocument]
    evidence_run: int | None
    imported: bool
    """Whether its scores were read from another system's file, and not measured here."""
    cautions: list[Caution]
    must_pass: MustPass
    unsealed_by: dict[str, int]
    """How many test problems each person who shaped it had seen."""
    follows: int | None
    followed_by: list[int]
    simulated: bool


class StepDocument(BaseModel):
    number: int
    outcome: str | None
    parent: str
    other_parent: str | None
    served_traces: int
    """How many traces of the parent's took the place of running it."""
    child: str | None
    component: str | None
    parent_sum: float | None
    child_sum: float | None
    validation_score: float | None
    lead: float | None
    note: str


class RunDocument(BaseModel):
    id: int
    scenario: str
    kind: str
    status: str
    reason: str | None
    summary: str
    advice: list[str]
    warnings: list[str]
    seed: int
    max_metric_calls: int
    metric_calls: int
    test_calls: int
    reflection_calls: int
    tokens: int | None
    cost: float | None
    strategy: str
    start_score: float | None
    best_score: float | None
    scored_on: int
    """The number of validation problems behind those two scores."""
    best: VariantDocument
    proposal: int | None
    simulated: bool
    steps: list[StepDocument]


class EventDocument(BaseModel):
    number: int
    at: datetime
    actor: str
    action: str
    scenario: Annotated[str | None, BeforeValidator(lambda scenario: scenario and str(scenario))]
    subject: str
    link: str
    reason: str
    before: dict[str, Any]
    after: dict[str, Any]
    hash: str


def variant_document(variant: Variant) -> VariantDocument:
    return VariantDocument(id=variant.name, components=variant.components, parameters=variant.parameters)


def deployment_document(deployment: Deployment) -> DeploymentDocument:
    return DeploymentDocument(
        deployment=deployment.number,
        kind=deployment.kind,
        variant=deployment.variant.name,
        traffic=deployment.traffic,
        control=deployment.control.name if deployment.control else None,
        actor=deployment.actor,
        reason=deployment.reason,
        at=deployment.created_at,
    )


def proposal_summary(proposal: Proposal) -> ProposalSummary:
    return ProposalSummary(
        id=proposal.pk,
        scenario=proposal.scenario.name,
        status=proposal.status,
        variant=proposal.variant.name,
        replaces=proposal.replaces.name,
        author=proposal.author,
        note=proposal.note,
        created_at=proposal.created_at,
        projection=proposal.projection,
    )


def proposal_document(proposal: Proposal) -> ProposalDocument:
    settings, evidence = proposal.scenario.settings, evidence_for(proposal)
    projection = live_projection(proposal, evidence)
    return ProposalDocument(
        **dict(proposal_summary(proposal)) | {"projection": proposal.projection | stored_form(projection)},
        floors=floors_of(proposal, projection),
        components=proposal.variant.components,
        parameters=proposal.variant.parameters,
        deployment=current_deployment(proposal.scenario).number,
        approvals=approvers_of(proposal),
        approvals_needed=settings.review.approvals,
        evidence=[EvidenceDocument.model_validate(each, from_attributes=True) for each in evidence],
        cautions=cautions_about(proposal.replaces, proposal.variant, evidence),
        imported=proposal.is_imported,
        must_pass=must_pass_results(proposal),
        unsealed_by=proposal.unsealed_by,
        follows=proposal.follows_id,
        followed_by=list(proposal.successors.values_list("pk", flat=True)),
        evidence_run=proposal.evidence_run_id,
        simulated=settings.is_simulated,
    )


def run_document(run: Run) -> RunDocument:
    outcome = outcome_of(run)
    steps = [
        StepDocument(
            number=step.number,
            outcome=step.outcome or None,
            parent=step.parent.name,
            other_parent=step.other_parent.name if step.other_parent else None,
            served_traces=len(step.uses.all()),
            child=step.child.name if step.child else None,
            component=step.component or None,
            parent_sum=step.parent_sum,
            child_sum=step.child_sum,
            validation_score=step.validation_score,
            lead=step.lead,
            note=step.note,
        )
        for step in run.steps.select_related("parent", "other_parent", "child")
        .prefetch_related("uses")
        .defer("request", "reply", "new_text")
    ]
    return RunDocument(
        id=run.pk,
        scenario=run.scenario.name,
        kind=run.kind,
        status=run.status,
        reason=run.end or None,
        summary=outcome.summary,
        advice=outcome.advice,
        warnings=run.warnings,
        seed=run.search.seed,
        max_metric_calls=run.max_metric_calls,
        metric_calls=run.metric_calls,
        test_calls=run.test_calls,
        reflection_calls=run.reflection_calls,
        tokens=run.tokens,
        cost=run.cost,
        strategy=run.search.strategy,
        scored_on=len(run.held_back if run.is_lean else run.problems(Split.VALIDATION)),
        start_score=run.start_score,
        best_score=run.best_score,
        best=variant_document(run.best),
        proposal=run.proposal_id,
        simulated=run.settings.is_simulated,
        steps=steps,
    )


def event_document(event: AuditEvent) -> EventDocument:
    return EventDocument.model_validate(event, from_attributes=True)
