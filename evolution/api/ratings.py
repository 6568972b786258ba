from typing import Annotated

from ninja import Query, Router
from pydantic import SkipValidation

from evolution.api.base import ApiRequest, Body, Paging, paged, within_limit
from evolution.core.ratings.reports import RatingReport
from evolution.core.roles import Permission
from evolution.models import Rating
from evolution.queries.paging import OpenPage
from evolution.queries.people.access import scenario_for
from evolution.queries.ratings.listing import RatingFilter, is_kept_blind, pair_ratings
from evolution.schemas.ratings import PairRatingDocument, RatingDocument, pair_rating_document
from evolution.workflows.ratings.imports import record_ratings
from evolution.workflows.ratings.ratings import record_ratings_shown
from evolution.workflows.traffic.traces import Receipt

router = Router(tags=["ratings"])


# Each item is checked by the workflow, so that a bad one is rejected alone.
class NewRatings(Body):
    ratings: list[Annotated[RatingReport, SkipValidation]]


@router.post("/scenarios/{name}/ratings", response=Receipt)
def report_ratings(request: ApiRequest, name: str, body: NewRatings) -> Receipt:
    """Stores ratings by the token's user. A second rating of an output replaces their first."""
    scenario = scenario_for(request.auth, name, Permission.RATE)
    return record_ratings(actor=request.auth, scenario=scenario, reports=within_limit(body.ratings))


@router.get("/scenarios/{name}/ratings", response=paged("ratings", RatingDocument))
def list_ratings(
    request: ApiRequest, name: str, filters: Query[RatingFilter], paging: Query[Paging]
) -> OpenPage[Rating]:
    """Lists people's ratings, oldest first."""
    scenario = scenario_for(request.auth, name)
    page = paging.of(filters.ratings(scenario))
    record_ratings_shown(request.auth, scenario, page.rows)
    return page


@router.get("/scenarios/{name}/pair-ratings", response=paged("ratings", PairRatingDocument))
def list_pair_ratings(request: ApiRequest, name: str, paging: Query[Paging]) -> OpenPage[PairRatingDocument]:
    """Lists the ratings and skips of blind pairs, on all of a scenario's proposals."""
    scenario = scenario_for(request.auth, name)
    is_blind = is_kept_blind(request.auth, scenario)
    return paging.of(pair_ratings(scenario)).map(lambda each: pair_rating_document(each, is_blind=is_blind))
