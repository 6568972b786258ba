"""A proposal's edits: measuring each, and leaving some out."""

from typing import Annotated

from ninja import Query, Router
from pydantic import BaseModel, Field

from evolution.api.base import ApiRequest, Body
from evolution.models import Proposal
from evolution.queries.people.access import readable
from evolution.queries.review.edits import AblationPlan, EditReview
from evolution.schemas.edits import AblationPlanDocument
from evolution.schemas.proposals import ProposalDocument, proposal_document
from evolution.schemas.runs import RunDocument, run_document
from evolution.workflows.review.revisions import leave_out_edits
from evolution.workflows.search.measurements import measure_edits

router = Router(tags=["proposals"])
Budget = Annotated[int, Field(ge=0, le=10**9)]


class PlanQuery(BaseModel):
    budget: Budget | None = None
    edits: list[str] = []


class Measurement(Body):
    budget: Budget
    """The most metric calls to spend."""
    edits: list[str] | None = None
    """By default those with no result yet or, failing that, all."""


class LeftOutEdits(Body):
    edits: list[str]
    """The ids of the edits to leave out."""
    note: str = ""


@router.get("/proposals/{int:id}/edits/plan", response=AblationPlanDocument)
def plan_edits(request: ApiRequest, id: int, asked: Query[PlanQuery]) -> AblationPlan:
    """Says what measuring would cover and cost, and calls no model. The default budget is `max_metric_calls`."""
    review = EditReview(readable(request.auth, Proposal, id))
    budget = review.usual_budget if asked.budget is None else asked.budget
    return review.plan(budget=budget, ids=asked.edits or None)


@router.post("/proposals/{int:id}/edits/measure", response=RunDocument)
def measure(request: ApiRequest, id: int, body: Measurement) -> RunDocument:
    """Starts a run that scores the proposal without each edit. The results appear in the proposal's `edits`."""
    proposal = readable(request.auth, Proposal, id)
    return run_document(measure_edits(actor=request.auth, proposal=proposal, **dict(body)))


@router.post("/proposals/{int:id}/edits/leave-out", response=ProposalDocument)
def leave_out(request: ApiRequest, id: int, body: LeftOutEdits) -> ProposalDocument:
    """Leaves edits out, and returns the new proposal that has the rest."""
    proposal = readable(request.auth, Proposal, id)
    return proposal_document(leave_out_edits(actor=request.auth, proposal=proposal, **dict(body)))
