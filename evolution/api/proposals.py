from datetime import datetime
from typing import Annotated

from ninja import Query, Router
from pydantic import AfterValidator, BaseModel, Field

from evolution.api.base import ApiRequest, Body, Paging, Reason, paged
from evolution.core.content import Content, ParameterValue
from evolution.core.review.checks import MAX_DROP
from evolution.core.review.rebasing import Side
from evolution.core.review.titles import LONGEST_TITLE
from evolution.core.text import storable
from evolution.core.traffic.metrics import Metric
from evolution.models import Check, Comment, PairRating, Proposal, Scenario, User
from evolution.models.proposals import LONGEST_COMMIT, LONGEST_KEY, ProposalStatus
from evolution.queries.paging import OpenPage
from evolution.queries.people.access import readable, scenario_for, variant_named
from evolution.queries.review.discussions import threads_of
from evolution.schemas.base import Document
from evolution.schemas.checks import CheckDocument, check_document
from evolution.schemas.proposals import PairAnswer, PairDocument, ProposalDocument, ProposalSummary, proposal_document
from evolution.workflows.ratings.pairs import draw_pairs, rate_pair, skip_pair
from evolution.workflows.review.checks import start_check
from evolution.workflows.review.comments import add_comment
from evolution.workflows.review.decisions import approve_proposal, reject_proposal
from evolution.workflows.review.proposals import Labels
from evolution.workflows.review.pushes import Folder, push_change
from evolution.workflows.review.revisions import edit_proposal, propose_again, request_changes, settle_clashes
from evolution.workflows.search.measurements import score_proposal

router = Router(tags=["proposals"])


class Change(Body):
    components: dict[str, str] = {}
    parameters: dict[str, ParameterValue] = {}
    note: str = ""


ONE_LINE = AfterValidator(lambda text: " ".join(storable(text).split()))


class PulledFolder(Body):
    """Edits to a pulled variant, to be merged with what has gone live since."""

    pulled: str
    deployment: int | None = None
    """As `variant.json` gives it."""
    components: dict[str, str] = {}
    parameters: dict[str, ParameterValue] = {}
    place: Annotated[str, Field(max_length=LONGEST_KEY), ONE_LINE] = ""
    """Tells the caller's folders apart when there is no key."""

    def sent_by(self, user: User, scenario: Scenario, *, key: str = "") -> Folder:
        changes = Content(self.components, self.parameters)
        return Folder(variant_named(scenario, self.pulled), self.deployment, changes, user.username, key, self.place)


class Push(Change):
    folder: PulledFolder | None = None
    authors: Annotated[list[Annotated[str, Field(max_length=500), ONE_LINE]], Field(max_length=200)] = []
    """Who wrote it, each as a user name or as git's `Name <address>`. They become coauthors."""
    title: Annotated[str, Field(max_length=LONGEST_TITLE), ONE_LINE] = ""
    """By default, one that says what changes."""
    key: Annotated[str, Field(max_length=LONGEST_KEY), ONE_LINE] = ""
    """Supersedes the caller's open proposal with the same key."""
    commit: Annotated[str, Field(max_length=LONGEST_COMMIT), ONE_LINE] = ""


class NewCheck(Body):
    components: dict[str, str] = {}
    parameters: dict[str, ParameterValue] = {}
    folder: PulledFolder | None = None
    max_drop: float = MAX_DROP
    strict: bool = False
    """Fails unless the interval rules out a drop of more than `max_drop`."""


class Approval(Body):
    deployment: int
    traffic: float | None = None
    """In percent. By default the first of the stages, or else 100."""
    stages: list[float] = []
    floors: dict[Metric, float | None] | None = None
    """Each takes the place of that metric's default floor, and null removes it. An empty object removes them all."""
    margin: float | None = None
    reason: str = ""
    override: str = ""
    """Why to approve despite its blockers. It is needed if there are any."""


class Repeat(Body):
    reason: str = ""
    mute_minutes: int = 0


class Settlement(Body):
    keep: list[Side] = []
    """One choice for each of the proposal's `clashes`, in their order."""


class Wishes(Body):
    reason: str
    component: str = ""


class NewComment(Body):
    text: str
    passage: str = ""
    component: str = ""
    thread: int | None = None


class PairCount(BaseModel):
    limit: Annotated[int, Field(ge=1, le=100)] = 20


class PairScores(Body):
    a: float
    """From 0 to 1, as is `b`."""
    b: float


class Pairs(BaseModel):
    pairs: list[PairDocument]


class CommentDocument(Document):
    id: int
    thread_id: int | None
    author: str
    text: str
    component: str
    passage: str
    resolved_by: str
    created_at: datetime


class Comments(BaseModel):
    comments: list[CommentDocument]


@router.get("/scenarios/{name}/proposals", response=paged("proposals", ProposalSummary))
def list_proposals(
    request: ApiRequest, name: str, paging: Query[Paging], status: ProposalStatus | None = None
) -> OpenPage[Proposal]:
    """Lists proposals, newest first."""
    found = scenario_for(request.auth, name).proposals.select_related("variant", "replaces")
    return paging.of(found.filter(status=status) if status else found)


@router.post("/scenarios/{name}/proposals", response=ProposalDocument)
def propose(request: ApiRequest, name: str, body: Push) -> ProposalDocument:
    """Proposes the live variant with these changes applied."""
    scenario, changes = scenario_for(request.auth, name), Content(body.components, body.parameters)
    labels = Labels(body.title, commit=body.commit, key=body.key)
    folder = body.folder.sent_by(request.auth, scenario, key=body.key) if body.folder else None
    proposal = push_change(
        actor=request.auth,
        scenario=scenario,
        changes=changes,
        note=body.note,
        labels=labels,
        folder=folder,
        authors=body.authors,
    )
    return proposal_document(proposal)


@router.post("/scenarios/{name}/checks", response=CheckDocument)
def check_change(request: ApiRequest, name: str, body: NewCheck) -> CheckDocument:
    """Has a worker score these changes against the live variant. It opens no proposal, and runs no test problem."""
    scenario, changes = scenario_for(request.auth, name), Content(body.components, body.parameters)
    terms = body.model_dump(include={"max_drop", "strict"})
    folder = body.folder.sent_by(request.auth, scenario) if body.folder else None
    return check_document(start_check(actor=request.auth, scenario=scenario, changes=changes, folder=folder, **terms))


@router.get("/checks/{int:id}", response=CheckDocument)
def get_check(request: ApiRequest, id: int) -> CheckDocument:
    """Returns a check. Poll while it is `queued` or `running`, and then read its `verdict`."""
    return check_document(readable(request.auth, Check, id))


@router.get("/proposals/{int:id}", response=ProposalDocument)
def get_proposal(request: ApiRequest, id: int) -> ProposalDocument:
    """Returns a proposal, with its edits, evidence, projection, `blockers` and `cautions`."""
    return proposal_document(readable(request.auth, Proposal, id))


@router.post("/proposals/{int:id}/approve", response=ProposalDocument)
def approve(request: ApiRequest, id: int, body: Approval) -> ProposalDocument:
    """Approves a proposal. `deployment` is the one that the caller last saw."""
    proposal = readable(request.auth, Proposal, id)
    approve_proposal(actor=request.auth, proposal=proposal, **dict(body))
    return proposal_document(proposal)


@router.post("/proposals/{int:id}/reject", response=ProposalDocument)
def reject(request: ApiRequest, id: int, body: Reason) -> ProposalDocument:
    """Rejects a proposal. No run proposes its variant again."""
    proposal = readable(request.auth, Proposal, id)
    return proposal_document(reject_proposal(actor=request.auth, proposal=proposal, reason=body.reason))


@router.post("/proposals/{int:id}/again", response=ProposalDocument)
def again(request: ApiRequest, id: int, body: Repeat) -> ProposalDocument:
    """Opens a new proposal that applies a closed one's change to the live variant."""
    proposal = readable(request.auth, Proposal, id)
    return proposal_document(propose_again(actor=request.auth, proposal=proposal, **dict(body)))


@router.post("/proposals/{int:id}/edit", response=ProposalDocument)
def edit(request: ApiRequest, id: int, body: Change) -> ProposalDocument:
    """Edits a proposal, and returns the new proposal that replaces it."""
    proposal, changes = readable(request.auth, Proposal, id), Content(body.components, body.parameters)
    return proposal_document(edit_proposal(actor=request.auth, proposal=proposal, changes=changes, note=body.note))


@router.post("/proposals/{int:id}/settle", response=ProposalDocument)
def settle(request: ApiRequest, id: int, body: Settlement) -> ProposalDocument:
    """Settles a proposal's clashes. If that changes its content, returns the new proposal that replaces it."""
    proposal = readable(request.auth, Proposal, id)
    return proposal_document(settle_clashes(actor=request.auth, proposal=proposal, keep=body.keep))


@router.post("/proposals/{int:id}/score", response=ProposalDocument)
def score(request: ApiRequest, id: int) -> ProposalDocument:
    """Scores a proposal again, on the current setup and problems. Stored scores are reused."""
    proposal = readable(request.auth, Proposal, id)
    score_proposal(actor=request.auth, proposal=proposal)
    return proposal_document(proposal)


@router.post("/proposals/{int:id}/revise", response=ProposalDocument)
def revise(request: ApiRequest, id: int, body: Wishes) -> ProposalDocument:
    """Requests changes. Once a worker has made them, `followed_by` names the revised proposal."""
    proposal = readable(request.auth, Proposal, id)
    request_changes(actor=request.auth, proposal=proposal, **dict(body))
    return proposal_document(proposal)


@router.get("/proposals/{int:id}/pairs", response=Pairs)
def list_pairs(request: ApiRequest, id: int, count: Query[PairCount]) -> Pairs:
    """Gives the caller's next pairs, blind. Rate them in order: one that is passed over counts as skipped."""
    drawn = draw_pairs(actor=request.auth, proposal=readable(request.auth, Proposal, id), count=count.limit)
    return Pairs(pairs=drawn)


@router.post("/proposals/{int:id}/pairs/{int:pair}", response=PairAnswer)
def score_pair(request: ApiRequest, id: int, pair: int, body: PairScores) -> PairRating:
    """Rates a pair, in place of the caller's earlier rating of it."""
    proposal = readable(request.auth, Proposal, id)
    return rate_pair(actor=request.auth, proposal=proposal, pair=pair, **dict(body))


@router.post("/proposals/{int:id}/pairs/{int:pair}/skip", response=PairAnswer)
def skip(request: ApiRequest, id: int, pair: int) -> PairRating:
    """Passes a pair on to other raters. Until one rates it, the figures allow for any verdict on it."""
    return skip_pair(actor=request.auth, proposal=readable(request.auth, Proposal, id), pair=pair)


@router.get("/proposals/{int:id}/comments", response=Comments)
def list_comments(request: ApiRequest, id: int) -> Comments:
    """Lists comments by thread, oldest first, including those on the proposals that this one follows."""
    threads = threads_of(readable(request.auth, Proposal, id))
    return Comments(comments=[comment for thread in threads for comment in (thread, *thread.replies.all())])


@router.post("/proposals/{int:id}/comments", response=CommentDocument)
def comment(request: ApiRequest, id: int, body: NewComment) -> Comment:
    """Comments on a proposal or on a passage of it, or replies in a thread."""
    proposal = readable(request.auth, Proposal, id)
    return add_comment(actor=request.auth, proposal=proposal, **dict(body))
