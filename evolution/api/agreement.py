from typing import Annotated

from ninja import Router

from evolution.api.base import ApiRequest
from evolution.core.ratings.agreement import Agreement
from evolution.queries.people.access import scenario_for
from evolution.queries.ratings.agreement import Agreements, Omission
from evolution.schemas.base import Document, From

router = Router(tags=["ratings"])


class ScorerDocument(Document):
    name: str
    counts: str
    """Whose verdicts are held against people's."""
    n: Annotated[int, From("figures.n")]
    agreement: Annotated[float | None, From("figures.agreement")]
    low: Annotated[float | None, From("figures.low")]
    high: Annotated[float | None, From("figures.high")]
    kappa: Annotated[float | None, From("figures.kappa")]
    false_passes: Annotated[int, From("figures.false_passes")]
    false_failures: Annotated[int, From("figures.false_failures")]
    passed_by_people: Annotated[int, From("figures.passed_by_people")]
    left_out: dict[Omission, int]
    simulated: Annotated[bool, From("is_simulated")]
    scenario: Annotated[str | None, From("own_scenario.name")]
    """The scenario in which this judge's rubric is evolved."""


class AgreementDocument(Document):
    scorers: list[ScorerDocument]
    people: Agreement
    """Their agreement with each other, on the outputs that several rated."""
    not_random: int
    """The ratings that feed no figure, since their outputs were picked."""


@router.get("/scenarios/{name}/agreement", response=AgreementDocument)
def get_agreement(request: ApiRequest, name: str) -> Agreements:
    """Returns each scorer's agreement with people, on outputs that were drawn at random."""
    return Agreements(scenario_for(request.auth, name))
