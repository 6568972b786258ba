"""The sessions that the guard may count for a rollout."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from django.db.models import Exists, OuterRef, Q, QuerySet

from evolution.core.guard.backlog import Cause
from evolution.core.guard.rollouts import Floors
from evolution.core.traffic.metrics import Metric
from evolution.core.traffic.standards import JUDGED_METRICS
from evolution.core.traffic.traces import MIXED, PRODUCTION, UNTAGGED
from evolution.models import Decision, Judgement, Rollout, Session, Trace
from evolution.queries.rollouts.mutes import muted_sessions

HISTORY_SESSIONS = 2000
# A change to the history counts as one to a session that began before every other.
THE_START = datetime(1800, 1, 1, tzinfo=UTC)


class SessionPlace(NamedTuple):
    """The fields of a session that decide whether and where the guard counts it."""

    rollout: int | None
    variant: str
    environment: str
    started_at: datetime
    received_at: datetime

    @classmethod
    def of(cls, session: Session) -> Self:
        return cls(session.rollout_id, session.variant, session.environment, session.started_at, session.received_at)

    def is_history_of(self, rollout: Rollout) -> bool:
        is_earlier = self.rollout != rollout.pk and self.started_at < rollout.started_at
        return is_earlier and self.environment == PRODUCTION and self.variant == rollout.control.name

    def left_out_of(self, rollout: Rollout) -> Cause | None:
        """Says why a production session that arrived during a rollout is not in it. None if it is, or is older."""
        if self.rollout == rollout.pk or self.environment not in (PRODUCTION, MIXED):
            return None
        if self.started_at < rollout.started_at:
            # One that is dated earlier still concerns the rollout if its variant may have served it.
            return Cause.BEFORE_ROLLOUT if self.variant in (rollout.variant.name, MIXED) else None
        if MIXED in (self.variant, self.environment):
            return Cause.MIXED
        if self.variant == UNTAGGED:
            return Cause.UNTAGGED
        return Cause.OTHER_DEPLOYMENT if self.variant == rollout.variant.name else Cause.OTHER_VARIANT


@dataclass(frozen=True)
class UnsettledSessions:
    """Sessions whose outcome may still change. Counting them now would favour quick passes or quick complaints."""

    ids: set[int]
    in_rollout: int
    quiet_since: datetime
    """A session that has been quiet since this time is settled."""
    newly_settled: list[datetime]
    """The start times of those that time alone has settled since the last check."""
    settles_at: datetime | None
    """When the next of them will have been quiet for long enough."""


def unsettled_sessions(rollout: Rollout, now: datetime) -> UnsettledSessions:
    quiet = timedelta(seconds=rollout.scenario.settings.settle_seconds)
    quiet_since = now - quiet
    doubtful = rollout.scenario.sessions.filter(
        Q(ended=False) | Q(scored_late=True), received_at__gt=min(rollout.backlog.settled_until or now, quiet_since)
    )
    sessions = [
        (pk, has_ended, place)
        for pk, has_ended, *fields in doubtful.values_list("pk", "ended", *SessionPlace._fields)
        if (place := SessionPlace(*fields)).rollout == rollout.pk or place.is_history_of(rollout)
    ]
    # A late score waits while earlier sessions have none, since bad news tends to be sent first.
    unscored = rollout.sessions.filter(scenario=rollout.scenario, passed=None)
    starts = unscored.order_by("started_at").values_list("started_at", flat=True)
    first_unscored = starts.first() if any(has_ended for _, has_ended, _ in sessions) else None
    waiting = {
        pk: place
        for pk, has_ended, place in sessions
        if not has_ended or (first_unscored and place.started_at >= first_unscored)
    }
    unsettled = {pk: place for pk, place in waiting.items() if place.received_at > quiet_since}
    return UnsettledSessions(
        ids=set(unsettled),
        in_rollout=sum(place.rollout == rollout.pk for place in unsettled.values()),
        quiet_since=quiet_since,
        newly_settled=[
            place.started_at if place.rollout == rollout.pk else THE_START
            for pk, place in waiting.items()
            if pk not in unsettled
        ],
        settles_at=min((place.received_at + quiet for place in unsettled.values()), default=None),
    )


def sessions_after(rollout: Rollout, place: tuple[datetime, int] | None) -> QuerySet[Session]:
    """Lists the next sessions by start time, an order that does not depend on their outcome or reporting time."""
    sessions = _unmuted(rollout, rollout.sessions.order_by("started_at", "tiebreaker"))
    if changed_at := standard_changed_at(rollout):
        sessions = sessions.filter(started_at__gte=changed_at)
    return _later_than(place, sessions) if place else sessions


def start_of_the_last(rollout: Rollout, number: int, *, until: datetime) -> datetime | None:
    """Returns when the last so many sessions up to a time began. None if there are fewer."""
    earlier = rollout.sessions.filter(started_at__lte=until).order_by("-started_at")
    return next(iter(earlier.values_list("started_at", flat=True)[number : number + 1]), None)


def control_missed_since(rollout: Rollout) -> datetime | None:
    """Returns when the first session arrived that began after the control's last."""
    sessions = sessions_after(rollout, None)
    last = sessions.filter(variant=rollout.control.name).values_list("started_at", "tiebreaker").last()
    return sessions_after(rollout, last).values_list("received_at", flat=True).first()


def history_of(rollout: Rollout) -> QuerySet[Session]:
    """Lists the replaced variant's last sessions before the rollout, newest first.

    It stops at one that has lost its judged outcome. Beyond that only reported outcomes are left, and those alone
    may be better or worse than the mix that the live variant gets.
    """
    earlier = _before(rollout)
    if rollout.scenario.standards.last_change():
        lost = awaiting_a_new_verdict(rollout).order_by("-session__started_at", "-session__tiebreaker")
        if place := lost.values_list("session__started_at", "session__tiebreaker").first():
            earlier = _later_than(place, earlier)
    return earlier.order_by("-started_at", "-tiebreaker")[:HISTORY_SESSIONS]


def awaiting_a_new_verdict(rollout: Rollout) -> QuerySet[Trace]:
    """Selects the traces in a rollout's history whose only outcome was a verdict under an earlier standard."""
    verdicts = Judgement.objects.filter(trace=OuterRef("pk"))
    return Trace.objects.filter(
        Exists(verdicts.filter(is_sampled=True, passed__isnull=False)),
        ~Exists(verdicts.filter(standard=rollout.scenario.standards.current).exclude(error="")),
        session__in=_before(rollout).filter(erased_at=None),
        passed=None,
    )


def standard_changed_at(rollout: Rollout) -> datetime | None:
    """Returns when the judge's standard last changed during a rollout. The guard counts no earlier session of it."""
    return rollout.scenario.standards.last_change(after=rollout.started_at)


def lapsed_floors(rollout: Rollout) -> list[Metric]:
    """Lists the floors that were agreed on outcomes which another standard gave, and so no longer hold."""
    standards, floors = rollout.scenario.standards, [each for each in rollout.terms.floors if each in JUDGED_METRICS]
    if not (floors and standards.last_change()):
        return []
    approvals = rollout.proposal.decisions.filter(verdict=Decision.Kind.APPROVE).values_list("created_at", flat=True)
    return floors if any(map(standards.differs_from, approvals)) else []


def floors_in_force(rollout: Rollout) -> Floors:
    lapsed = lapsed_floors(rollout)
    return {metric: floor for metric, floor in rollout.terms.floors.items() if metric not in lapsed}


def standard_warnings(rollout: Rollout) -> list[str]:
    warnings = []
    if changed_at := standard_changed_at(rollout):
        warnings.append(
            f"The judge's rubric, model or pass mark changed at {changed_at:%Y-%m-%d %H:%M} UTC, so the guard began "
            "its count again. It compares only verdicts given since, and has the replaced variant judged again."
        )
    if lapsed := lapsed_floors(rollout):
        names = " and ".join(metric.label for metric in lapsed)
        warnings.append(f"The limit on {names} was agreed under the judge's earlier standard, and no longer applies.")
    return warnings


def _before(rollout: Rollout) -> QuerySet[Session]:
    earlier = rollout.scenario.sessions.filter(
        variant=rollout.control.name, environment=PRODUCTION, started_at__lt=rollout.started_at
    )
    return _unmuted(rollout, earlier.exclude(rollout=rollout))


def _later_than(place: tuple[datetime, int], sessions: QuerySet[Session]) -> QuerySet[Session]:
    return sessions.filter(Q(started_at__gt=place[0]) | Q(tiebreaker__gt=place[1]), started_at__gte=place[0])


def _unmuted(rollout: Rollout, sessions: QuerySet[Session]) -> QuerySet[Session]:
    return sessions.exclude(muted_sessions(rollout.scenario))
