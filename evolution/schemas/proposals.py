"""Proposals as JSON."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from evolution.core.content import ParameterValue
from evolution.core.problems import Split
from evolution.core.ratings.pairs import Preference
from evolution.core.review.concerns import Concern
from evolution.core.review.rebasing import Clash
from evolution.core.review.trades import Claim, Saving
from evolution.core.spending import CostEstimate
from evolution.core.statistics import Estimate, PairedChange
from evolution.core.traffic.metrics import Metric
from evolution.models import BlindPair, PairRating, Proposal
from evolution.queries.estimates import estimate_if_queued
from evolution.queries.failures.fixes import FixResult, result_of_fix
from evolution.queries.ratings.outputs import variables_of_pair
from evolution.queries.ratings.pairs import BlindReview
from evolution.queries.review.approvals import approvers_of
from evolution.queries.review.blockers import Findings
from evolution.queries.review.cautions import MustPass
from evolution.queries.review.edits import EditReview
from evolution.queries.review.projections import stored_form
from evolution.queries.rollouts.deployments import current_deployment
from evolution.schemas.edits import EditDocument, edit_document

Name = Annotated[str, BeforeValidator(str)]


class EvidenceDocument(BaseModel, from_attributes=True):
    split: Split
    result: PairedChange | None
    scores: dict[str, PairedChange]
    """The same for each scorer, each field of a JSON answer and each score that a hook named, if there are several."""
    errors: int
    pending: int
    held_back_of: int | None
    """The size of the split, if only a part of it is scored: one that played no part in choosing the variant."""
    sample_of: int | None
    """The size of the split, if the budget paid for only a fixed sample of it."""


class RatedDocument(BaseModel, use_attribute_docstrings=True):
    """The change as people would score it, from the scorer on every problem and their blind ratings of some."""

    change: Estimate
    """On the scored problems of `split`. A fixed-sample interval, which closes once every differing pair is rated."""
    on_new_problems: Estimate
    verdict: Preference
    """About new problems. Unlike the intervals, it may be read after every pair."""
    pairs_to_settle: int | None
    disagrees: bool
    """Whether the verdict is for the side that the scorer puts behind."""
    split: Split
    problems: int
    differing: int
    pairs: int
    better: int
    worse: int
    skipped: int
    """The intervals allow for any rating of these, and a verdict is reached only if it would be in spite of them."""
    not_counted: int
    """Rated pairs that scoring again, or an erasure, has put out of the sample."""
    raters: dict[str, int]
    changed: int
    """How many ratings were changed after they were given."""
    simulated: bool
    """Whether any of the ratings is simulated."""


class PairDocument(BaseModel):
    """Two outputs for one input. Nothing in it tells which variant gave which."""

    id: int
    input: str
    variables: dict[str, Any]
    expected: str
    a: str
    b: str


class PairAnswer(BaseModel):
    id: int
    a: float | None
    b: float | None


class TradeDocument(BaseModel, from_attributes=True):
    headline: str
    details: list[str]
    within: float | None = Field(validation_alias=AliasChoices("within", "allowed_score_loss"))
    claim: Claim | None
    """None if there is no margin, or if every problem may have helped to choose the variant."""
    saving: Saving | None
    models: tuple[str | None, str | None]
    monthly_saving: float | None


class ProposalSummary(BaseModel, from_attributes=True):
    id: int
    scenario: Name
    title: str
    status: str
    variant: Name
    replaces: Name
    author: str
    note: str
    key: str
    commit: str
    created_at: datetime
    projection: dict[str, Any]


class ProposalDocument(ProposalSummary):
    components: dict[str, str]
    parameters: dict[str, ParameterValue]
    edits: list[EditDocument]
    deployment: int
    approvals: list[str]
    approvals_needed: int
    floors: dict[Metric, float]
    """Those that were frozen, or those that an approval would set by default."""
    evidence: list[EvidenceDocument]
    rated: RatedDocument | None
    """It is null until a pair is rated."""
    estimate: CostEstimate | None
    """What its scoring may cost, while it is queued."""
    evidence_run: int | None
    trade: TradeDocument | None
    fix: FixResult | None
    imported: bool
    """Whether its scores were read from another system's file, and not measured here."""
    cautions: list[Concern]
    blockers: list[Concern]
    """What an approval has to override. A closed proposal has none."""
    clashes: list[Clash]
    coauthors: list[str]
    """Others who wrote its text or proposed it again, and so may not approve it."""
    must_pass: MustPass
    unsealed_by: dict[str, int]
    """How many test problems each person who shaped it had seen."""
    ran_by: list[str]
    """Those whose remote processes made its evidence, and were sent the test inputs."""
    earlier_tries: int
    """How many earlier versions of it were scored on the test split. Each one makes its test figure less fair."""
    same_key: list[int]
    """Open proposals with its key that someone else pushed or edited, and that it therefore did not supersede."""
    follows: int | None
    followed_by: list[int]
    simulated: bool


def pair_document(pair: BlindPair) -> PairDocument:
    problem, variables = pair.problem, variables_of_pair(pair)
    return PairDocument(
        id=pair.pk, input=problem.input, variables=variables, expected=problem.expected, a=pair.a, b=pair.b
    )


def pair_answer(rating: PairRating) -> PairAnswer:
    return PairAnswer(id=rating.pair_id, a=rating.a, b=rating.b)


def rated_document(review: BlindReview) -> RatedDocument | None:
    sample = review.sample
    if sample.result is None or review.comparison is None:
        return None
    return RatedDocument(
        **vars(sample.result),
        disagrees=review.disagrees,
        split=review.comparison.split,
        problems=review.problems,
        differing=len(review.candidates),
        pairs=sample.pairs,
        better=sample.better,
        worse=sample.worse,
        skipped=sample.skipped,
        not_counted=review.not_counted,
        raters=sample.raters,
        changed=sample.changed,
        simulated=sample.simulated > 0,
    )


def _open_with_its_key(proposal: Proposal) -> list[int]:
    others = proposal.scenario.proposals.filter(status=Proposal.Status.OPEN, key=proposal.key).exclude(pk=proposal.pk)
    return list(others.values_list("pk", flat=True)) if proposal.key and proposal.is_open else []


def proposal_document(proposal: Proposal) -> ProposalDocument:
    findings = Findings(proposal)
    settings, evidence = proposal.scenario.settings, findings.evidence
    return ProposalDocument(
        **dict(ProposalSummary.model_validate(proposal))
        | {"projection": proposal.projection | stored_form(findings.projection)},
        floors=findings.floors,
        components=proposal.variant.components,
        parameters=proposal.variant.parameters,
        edits=list(map(edit_document, EditReview(proposal).shown)),
        deployment=current_deployment(proposal.scenario).number,
        approvals=approvers_of(proposal),
        approvals_needed=settings.review.approvals,
        evidence=evidence,
        rated=rated_document(findings.blind),
        cautions=findings.cautions,
        imported=proposal.is_imported,
        blockers=findings.blockers,
        clashes=proposal.clashes,
        coauthors=proposal.coauthors,
        must_pass=findings.must_pass,
        unsealed_by=proposal.unsealed_by,
        ran_by=findings.ran_by,
        earlier_tries=proposal.earlier_tries,
        same_key=_open_with_its_key(proposal),
        follows=proposal.follows_id,
        followed_by=list(proposal.successors.values_list("pk", flat=True)),
        trade=findings.trade_at_todays_traffic,
        fix=result_of_fix(proposal, evidence),
        evidence_run=proposal.evidence_run_id,
        estimate=estimate_if_queued(proposal.evidence_run),
        simulated=settings.is_simulated,
    )
