"""Which sessions a diagnosis would read, worked out without calling a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from evolution.core.errors import Invalid
from evolution.core.spending import CostEstimate
from evolution.core.text import counted
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import Rating, Reading, Scenario, Session, Trace
from evolution.queries.estimates import Estimates
from evolution.queries.failures.fixes import shipped_fixes
from evolution.queries.search.replay import held_out_among

DEFAULT_SESSIONS, MOST_SESSIONS = 200, 5_000


@dataclass(frozen=True)
class DiagnosisPlan:
    scenario: Scenario
    model: str
    picked: list[Session]
    """Read first, for a thumb, a rating or an error. They are no fair sample, so no rate is taken from them."""
    drawn: list[Session]
    held_out: int
    """How many were passed over, since a validation or test problem rests on them."""

    @property
    def sessions(self) -> list[Session]:
        return self.picked + self.drawn

    @cached_property
    def estimate(self) -> CostEstimate:
        return Estimates(self.scenario).of_diagnosis(self.sessions)

    @property
    def warnings(self) -> list[str]:
        left_out = f"It left out {counted(self.held_out, 'session')} that held-out problems rest on."
        return [left_out] if self.held_out else []

    def __str__(self) -> str:
        if not self.sessions:
            return f"{self.model} has read every session already."
        picked = f", and {len(self.picked):,} more for a thumb, a rating or an error" if self.picked else ""
        return f"{self.model} will read {counted(len(self.drawn), 'session')} drawn at random{picked}. {self.estimate}"


def plan_diagnosis(
    scenario: Scenario, *, sessions: int = DEFAULT_SESSIONS, since: datetime | None = None
) -> DiagnosisPlan:
    """Chooses among the sessions that the reflection model has not read as they now are.

    The draw takes them in the order of their keys' hashes, so that all diagnoses together make one random sample.
    A session with a complaint is as likely to be drawn as any other, or rates would come out too low.
    Those since the latest fix come first, or a long history would leave none of them to tell whether it worked.
    """
    if not 1 <= sessions <= MOST_SESSIONS:
        raise Invalid(f"A diagnosis reads from 1 to {MOST_SESSIONS:,} sessions.")
    model = scenario.settings.evolution.require_models().for_reflection.model
    readable, held_out = _with_texts(scenario), set[int]()
    if not readable.exists():
        raise Invalid(f"{scenario} has no production session with any text. Import a log, or report some traces.")
    readable = readable.filter(started_at__gte=since) if since else readable

    def allowed(found: QuerySet[Session]) -> Iterator[Session]:
        rest = found.iterator(chunk_size=sessions)
        while some := list(islice(rest, sessions)):
            barred = held_out_among(scenario, [each.pk for each in some])
            for session in some:
                if session.pk in barred:
                    held_out.add(session.pk)
                else:
                    yield session

    later = Trace.objects.filter(session=OuterRef("session"), pk__gt=OuterRef("trace"))
    read = Reading.objects.current().filter(~Exists(later), session=OuterRef("pk"), model=model)
    flagged = readable.filter(~Exists(read), _has_a_complaint()).order_by(F("started_at").desc(), "-id")
    picked, drawn = {each.pk: each for each in islice(allowed(flagged), sessions // 2)}, list[Session]()
    undrawn = readable.exclude(Exists(read.filter(is_random=True))).order_by("tiebreaker")
    if fix := next((each for each in shipped_fixes(scenario.rollouts.all()) if each.is_in_force), None):
        undrawn = undrawn.alias(is_older=Q(started_at__lt=fix.rollout.started_at)).order_by("is_older", "tiebreaker")
    for session in allowed(undrawn):
        if len(picked) + len(drawn) == sessions and session.pk not in picked:
            break
        picked.pop(session.pk, None)
        drawn.append(session)
    if held_out and not (picked or drawn or scenario.sessions.filter(readings__is_current=True).exists()):
        raise Invalid("Every session is behind a validation or test problem, so none may be read.")
    return DiagnosisPlan(scenario, model, list(picked.values()), drawn, len(held_out))


def _with_texts(scenario: Scenario) -> QuerySet[Session]:
    # What retention spares of an old session is mostly failures, and so is no fair sample.
    whole = scenario.sessions.filter(environment=PRODUCTION, erased_at=None, is_trimmed=False)
    return whole.filter(
        Exists(Trace.objects.filter(session=OuterRef("pk")).exclude(input="", output="", transcript=""))
    )


def _has_a_complaint() -> Q:
    failed = Trace.objects.filter(Q(passed=False) | Q(has_error=True), session=OuterRef("pk"))
    return Q(Exists(failed)) | Q(Exists(Rating.objects.filter(trace__session=OuterRef("pk"), passed=False)))
