"""Which output a rater gets next, and how far the rating has come."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from random import Random
from typing import Any

from django.db.models import Count, Exists, Q, QuerySet, Subquery
from django.db.models.expressions import OuterRef
from django.utils import timezone

from evolution.core.roles import Role
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import Evaluation, Rating, Reading, Scenario, Trace, User
from evolution.models.ratings import Draw, Output
from evolution.queries.ratings.agreement import Agreements

HELD_FOR = timedelta(hours=1)
OVERLAP_EVERY = 10
ROUND = 20
PROBES = 500
ROUNDS = 8


class Source(StrEnum):
    """What outputs are drawn from. The first that a scenario has is its default."""

    TRAFFIC = "traffic"
    EVALUATIONS = "evaluations"
    DIAGNOSED = "diagnosed"
    """The traffic that a diagnosis read at random. Rating it also checks the diagnosis."""

    @property
    def link(self) -> str:
        """The field by which a rating or a draw points at one of its outputs."""
        return "evaluation" if self == Source.EVALUATIONS else "trace"


def scenarios_to_rate(user: User) -> QuerySet[Scenario]:
    """Selects the scenarios on which rating is the user's role."""
    roles = user.memberships.filter(role=Role.RATER)
    is_held = Exists(roles.filter(Q(scenario=None) | Q(scenario=OuterRef("pk"))))
    return Scenario.objects.filter(is_held, archived_at=None).order_by("name")


def outputs_in(scenario: Scenario, source: Source) -> QuerySet[Any]:
    """Selects the outputs that can be shown. Test problems are left out, so that rating does not use them up."""
    if source == Source.EVALUATIONS:
        in_reach = Q(problem__in_train=True) | Q(problem__in_validation=True)
        return Evaluation.objects.filter(in_reach, problem__scenario=scenario, error="").order_by()
    # What retention spares of an old session is mostly failures, and so is no fair sample.
    traces = Trace.objects.filter(session__scenario=scenario, session__is_trimmed=False, environment=PRODUCTION)
    if source == Source.DIAGNOSED:
        traces = traces.filter(Exists(Reading.objects.for_rates().filter(session=OuterRef("session"))))
    return traces.exclude(output="", transcript="")


def sources_of(scenario: Scenario) -> list[Source]:
    return [each for each in Source if outputs_in(scenario, each).exists()]


def choose_output(scenario: Scenario, source: Source, *, rater: str, rng: Random) -> Output | None:
    """Chooses an output that this rater has not had and that nobody else is looking at, blind to its content.

    Those that others passed over come first, since the sample is fair only if all of it is rated. Every tenth is one
    that a colleague has rated. The rest are drawn uniformly from those that were never drawn.
    """
    outputs, link = outputs_in(scenario, source), source.link
    draws = scenario.draws.filter(**{f"{link}__isnull": False}).order_by()
    ratings = scenario.ratings.filter(is_random=True, **{f"{link}__isnull": False}).order_by()
    taken = draws.filter(Q(rater=rater) | Q(answer="", changed_at__gt=timezone.now() - HELD_FOR))
    free = outputs.exclude(pk__in=taken.values(link)).exclude(pk__in=ratings.filter(rater=rater).values(link))
    by_people = ratings.filter(is_simulated=False).values(link)
    rated_once = by_people.annotate(raters=Count("pk")).filter(raters=1).values(link)
    passed_over = draws.exclude(**{f"{link}__in": ratings.values(link)}).values(link)
    fresh = outputs.exclude(_points_here(Draw.objects.all(), link)).exclude(
        _points_here(Rating.objects.filter(is_random=True), link)
    )
    # A rating checks only the scorer that scored its output.
    current = Agreements(scenario).current_setups() if source == Source.EVALUATIONS else []
    is_overlap = draws.filter(rater=rater).count() % OVERLAP_EVERY == OVERLAP_EVERY // 2
    chosen = (
        (is_overlap and _one_of(free, rated_once, rng))
        or _one_of(free, passed_over, rng)
        or (current and _drawn_from(fresh.filter(setup__in=current), rng))
        or _drawn_from(fresh, rng)
        or _one_of(free, ratings.values(link), rng)
    )
    return outputs.model.objects.filter(pk=chosen).first() if chosen else None


def _points_here(rows: QuerySet[Any], link: str) -> Exists:
    return Exists(rows.filter(**{link: OuterRef("pk")}))


def _one_of(outputs: QuerySet[Any], ids: QuerySet[Any, Any], rng: Random) -> int | None:
    found: list[int] = sorted(_among(outputs, Subquery(ids)))
    return rng.choice(found) if found else None


def _drawn_from(outputs: QuerySet[Any], rng: Random) -> int | None:
    ids = outputs.model.objects.order_by("pk").values_list("pk", flat=True)
    if found := probe(range(ids.first() or 0, (ids.last() or 0) + 1), lambda tried: _among(outputs, tried), rng):
        return found
    few: list[int] = sorted(outputs.values_list("pk", flat=True))
    return rng.choice(few) if few else None


def _among(outputs: QuerySet[Any], ids: Sequence[int] | Subquery) -> list[int]:
    # Tested row by row, or SQLite would walk the scenario's sessions and not look these ids up.
    eligible = Exists(outputs.filter(pk=OuterRef("pk")))
    return list(outputs.model.objects.filter(eligible, pk__in=ids).order_by().values_list("pk", flat=True))


def unrated_skips(scenario: Scenario) -> QuerySet[Draw]:
    """Selects the skips whose output nobody has rated since. They are the holes in the random sample."""
    filled = Q(trace=OuterRef("trace")) | Q(evaluation=OuterRef("evaluation"))
    return scenario.draws.filter(answer=Draw.Answer.SKIPPED).exclude(
        Exists(Rating.objects.filter(filled, is_random=True))
    )


@dataclass(frozen=True)
class Sample:
    """The outputs that were drawn at random."""

    rated: int
    skipped: int
    simulated: int = 0
    """Those of the rated that no person has rated."""

    @property
    def drawn(self) -> int:
        return self.rated + self.skipped


def sample_of(scenario: Scenario) -> Sample:
    ratings = scenario.ratings.filter(is_random=True)
    parts = (ratings, unrated_skips(scenario), ratings.filter(is_simulated=False))
    rated, skipped, by_people = (part.order_by().values("trace", "evaluation").distinct().count() for part in parts)
    return Sample(rated, skipped, simulated=rated - by_people)


@dataclass(frozen=True)
class Progress:
    """One rater's work in the last day, in rounds of about ten minutes."""

    rated: int
    skipped: int
    """Of any day, that nobody has rated since."""

    @property
    def goal(self) -> int:
        return max(math.ceil(self.rated / ROUND), 1) * ROUND


def progress_of(scenario: Scenario, source: Source, rater: str) -> Progress:
    since = timezone.now() - timedelta(days=1)
    rated = scenario.draws.filter(rater=rater, answer=Draw.Answer.RATED, changed_at__gt=since).count()
    return Progress(rated, own_draws(unrated_skips(scenario), scenario, source, rater).count())


def own_draws(draws: QuerySet[Draw], scenario: Scenario, source: Source, rater: str) -> QuerySet[Draw]:
    """Narrows draws to this rater's whose output can still be shown."""
    return draws.filter(Exists(outputs_in(scenario, source).filter(pk=OuterRef(source.link))), rater=rater)


def probe(ids: range, eligible_among: Callable[[Sequence[int]], Sequence[int]], rng: Random) -> int | None:
    """Tries random ids until some are eligible, and returns one. Returns None if they are too rare to hit.

    Taking the next eligible row after a random id would be quicker, and would favour rows that follow a gap.
    """
    for _ in range(ROUNDS if len(ids) > PROBES else 1):
        if found := eligible_among(rng.sample(ids, min(PROBES, len(ids)))):
            return rng.choice(sorted(found))
    return None
