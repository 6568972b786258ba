"""Proposals as JSON."""

from datetime import datetime
from typing import Annotated, Any

from evolution.core.content import ParameterValue
from evolution.core.problems import Split
from evolution.core.ratings.pairs import Preference
from evolution.core.review.concerns import Concern
from evolution.core.review.rebasing import Clash
from evolution.core.review.trades import Claim, Saving
from evolution.core.spending import CostEstimate
from evolution.core.statistics import Estimate, PairedChange
from evolution.core.traffic.metrics import Metric
from evolution.models import Proposal
from evolution.queries.estimates import estimate_if_queued
from evolution.queries.failures.fixes import FixResult, result_of_fix
from evolution.queries.ratings.outputs import variables_of_pair
from evolution.queries.review.approvals import approvers_of
from evolution.queries.review.blockers import Findings
from evolution.queries.review.cautions import MustPass
from evolution.queries.review.edits import EditReview
from evolution.queries.review.projections import stored_form
from evolution.queries.rollouts.deployments import current_deployment
from evolution.schemas.base import Document, From, Name
from evolution.schemas.edits import EditDocument, edit_document


class EvidenceDocument(Document):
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


class RatedDocument(Document):
    """The change as people would score it, from the scorer on every problem and their blind ratings of some."""

    change: Estimate
    """On the scored problems of `split`. A fixed-sample interval, which closes once every differing pair is rated."""
    on_new_problems: Estimate
    verdict: Preference
    """About new problems. Unlike the intervals, it may be read after every pair."""
    pairs_to_settle: int | None
    disagrees: bool
    """Whether the verdict is for the side that the scorer puts behind."""
    split: Annotated[Split, From("comparison.split")]
    problems: int
    differing: Annotated[int, From(lambda review: len(review.candidates))]
    pairs: Annotated[int, From("sample.pairs")]
    better: Annotated[int, From("sample.better")]
    worse: Annotated[int, From("sample.worse")]
    skipped: Annotated[int, From("sample.skipped")]
    """The intervals allow for any rating of these, and a verdict is reached only if it would be in spite of them."""
    not_counted: int
    """Rated pairs that scoring again, or an erasure, has put out of the sample."""
    raters: Annotated[dict[str, int], From("sample.raters")]
    changed: Annotated[int, From("sample.changed")]
    """How many ratings were changed after they were given."""
    simulated: Annotated[bool, From(lambda review: review.sample.simulated > 0)]
    """Whether any of the ratings is simulated."""


class PairDocument(Document):
    """Two outputs for one input. Nothing in it tells which variant gave which."""

    id: int
    input: Annotated[str, From("problem.input")]
    variables: Annotated[dict[str, Any], From(variables_of_pair)]
    expected: Annotated[str, From("problem.expected")]
    a: str
    b: str


class PairAnswer(Document):
    id: Annotated[int, From("pair_id")]
    a: float | None
    b: float | None


class TradeDocument(Document):
    headline: str
    details: list[str]
    within: Annotated[float | None, From("allowed_score_loss")]
    claim: Claim | None
    """None if there is no margin, or if every problem may have helped to choose the variant."""
    saving: Saving | None
    models: tuple[str | None, str | None]
    monthly_saving: float | None


class ProposalSummary(Document):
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
    components: Annotated[dict[str, str], From("variant.components")]
    parameters: Annotated[dict[str, ParameterValue], From("variant.parameters")]
    edits: list[EditDocument]
    deployment: int
    approvals: list[str]
    approvals_needed: Annotated[int, From("scenario.settings.review.approvals")]
    floors: dict[Metric, float]
    """Those that were frozen, or those that an approval would set by default."""
    evidence: list[EvidenceDocument]
    rated: RatedDocument | None
    """It is null until a pair is rated."""
    estimate: CostEstimate | None
    """What its scoring may cost, while it is queued."""
    evidence_run: Annotated[int | None, From("evidence_run_id")]
    trade: TradeDocument | None
    fix: FixResult | None
    imported: Annotated[bool, From("is_imported")]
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
    follows: Annotated[int | None, From("follows_id")]
    followed_by: list[int]
    simulated: Annotated[bool, From("scenario.settings.is_simulated")]


def proposal_document(proposal: Proposal) -> ProposalDocument:
    findings = Findings(proposal)
    rated = findings.blind.comparison and findings.blind.sample.result
    return ProposalDocument.of(
        proposal,
        projection=proposal.projection | stored_form(findings.projection),
        floors=findings.floors,
        edits=list(map(edit_document, EditReview(proposal).shown)),
        deployment=current_deployment(proposal.scenario).number,
        approvals=approvers_of(proposal),
        evidence=findings.evidence,
        rated=RatedDocument.of(findings.blind, **vars(rated)) if rated else None,
        cautions=findings.cautions,
        blockers=findings.blockers,
        must_pass=findings.must_pass,
        ran_by=findings.ran_by,
        same_key=_open_with_its_key(proposal),
        followed_by=list(proposal.successors.values_list("pk", flat=True)),
        trade=findings.trade_at_todays_traffic,
        fix=result_of_fix(proposal, findings.evidence),
        estimate=estimate_if_queued(proposal.evidence_run),
    )


def _open_with_its_key(proposal: Proposal) -> list[int]:
    others = proposal.scenario.proposals.filter(status=Proposal.Status.OPEN, key=proposal.key).exclude(pk=proposal.pk)
    return list(others.values_list("pk", flat=True)) if proposal.key and proposal.is_open else []
