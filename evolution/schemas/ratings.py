from datetime import datetime
from typing import Annotated

from evolution.models import PairRating
from evolution.schemas.base import Document, From, NullIfBlank


class RatingDocument(Document):
    """One person's verdict. It names either a trace, by session, turn and iteration, or an evaluation."""

    id: int
    session: Annotated[str | None, From("trace.session.key")]
    turn: Annotated[int | None, From("trace.turn")]
    iteration: Annotated[int | None, From("trace.iteration")]
    trace_id: Annotated[NullIfBlank, From("trace.trace_id")]
    evaluation: Annotated[int | None, From("evaluation_id")]
    rater: str
    passed: bool
    score: float
    comment: str
    expected: str
    random: Annotated[bool, From("is_random")]
    simulated: Annotated[bool, From("is_simulated")]
    blind_passed: bool | None
    blind_score: float | None
    rated_at: datetime


class PairRatingDocument(Document):
    """One person's answer on a pair. It has `a` and `b`, or `before` and `after`: both would tell the sides."""

    proposal: Annotated[int, From("pair.proposal_id")]
    problem: Annotated[int, From("pair.problem_id")]
    rater: str
    skipped: Annotated[bool, From("is_skipped")]
    a: float | None = None
    """Given with `b` to someone who may still rate the proposal."""
    b: float | None = None
    before: float | None = None
    """Their score for the live variant's output."""
    after: float | None = None
    changed: Annotated[bool, From("is_changed")]
    simulated: Annotated[bool, From("is_simulated")]
    answered_at: datetime | None


def pair_rating_document(rating: PairRating, *, is_blind: bool) -> PairRatingDocument:
    hidden = ("before", "after") if is_blind and rating.pair.proposal.is_open else ("a", "b")
    return PairRatingDocument.of(rating, **dict.fromkeys(hidden))
