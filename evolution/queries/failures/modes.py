"""Failure modes with their rates, and how far people's ratings bear them out."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from evolution.core.statistics import Estimate, wilson
from evolution.core.text import counted
from evolution.models import FailureMode, Occurrence, Problem, Rating, Reading, Run, Scenario, Session, Trace
from evolution.queries.search.seal import sessions_of

LAST = [FailureMode.Status.CLOSED, FailureMode.Status.DISMISSED]


def rate_of(count: int, among: int) -> Estimate | None:
    return Estimate(count / among, *wilson(count / among, among), among) if among else None


@dataclass(frozen=True)
class RankedMode:
    mode: FailureMode
    rate: Estimate | None
    """The share of the sessions read at random that have it. None if none was."""
    sessions: int
    """All that have it, the picked ones included."""
    rated: int
    """Those of them that people have rated."""
    failed_by_people: int

    @property
    def basis(self) -> str:
        if not self.rated:
            return "Judged by a model."
        rated = f"{self.rated:,} of the {counted(self.sessions, 'session')} that a model found"
        return f"People have rated the mistake in {rated}, and failed {self.failed_by_people:,}."


class Failures:
    """What a scenario's diagnoses have found. Each session counts once, by its latest reading."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.readings = Reading.objects.current().filter(run__scenario=scenario)
        self.occurrences = Occurrence.objects.filter(reading__run__scenario=scenario, reading__is_current=True)

    @cached_property
    def modes(self) -> list[RankedMode]:
        """Ranks the modes by their rates, with the closed and the dismissed last."""
        ratings = _by_people().filter(trace=OuterRef("trace"))
        is_rated, is_failed = Q(Exists(ratings)), Q(Exists(ratings.filter(passed=False)))
        having = {"drawn": Q(reading__is_random=True), "all": Q(), "rated": is_rated, "failed": is_failed}
        counts = {name: Count("reading", distinct=True, filter=each) for name, each in having.items()}
        rows = {mode: rest for mode, *rest in self.occurrences.order_by().values_list("mode").annotate(**counts)}
        ranked = []
        for mode in self.scenario.failure_modes.unmerged():
            drawn, *others = rows.get(mode.pk, [0] * len(counts))
            ranked.append(RankedMode(mode, rate_of(drawn, self.counts["drawn"]), *others))
        ranked.sort(key=lambda each: (each.rate.value if each.rate else 0, each.sessions), reverse=True)
        return sorted(ranked, key=lambda each: each.mode.status in LAST)

    def ranked(self, mode: FailureMode) -> RankedMode:
        return next(each for each in self.modes if each.mode.pk == (mode.merged_into_id or mode.pk))

    @cached_property
    def counts(self) -> dict[str, int]:
        """Counts the sessions read, and each outcome among those drawn at random."""
        drawn = Q(is_random=True)
        having = {
            "read": Q(),
            "drawn": drawn,
            "failing": drawn & Q(Exists(self._standing.filter(reading=OuterRef("pk")))),
            "breaches": drawn & Q(verdict=Reading.Verdict.BREACH),
            "customers": drawn & Q(verdict=Reading.Verdict.MISTAKE, fault=Reading.Fault.CUSTOMER),
        }
        return self.readings.aggregate(**{name: Count("pk", filter=each) for name, each in having.items()})

    @property
    def _standing(self) -> QuerySet[Occurrence]:
        return self.occurrences.exclude(mode__status=FailureMode.Status.DISMISSED)

    @property
    def rate(self) -> Estimate | None:
        """The share of sessions with a material mistake that nobody has dismissed."""
        return rate_of(self.counts["failing"], self.counts["drawn"])

    @cached_property
    def basis(self) -> str:
        """Says who judged, and how often people's ratings of replies in the random sample agree with the model."""
        ratings = _by_people().filter(trace__session__in=self.readings.filter(is_random=True).values("session"))
        faulted = Exists(self._standing.filter(trace=OuterRef("trace")))
        verdicts = list(ratings.values_list("passed", faulted))
        if not verdicts:
            return "A model judged these sessions, and no person has rated any."
        agreed = sum(passed != is_faulted for passed, is_faulted in verdicts)
        return (
            f"People gave {counted(len(verdicts), 'rating')} in these sessions, and {agreed:,} agreed with the model."
        )

    @cached_property
    def unread(self) -> int:
        """Counts the sessions that a diagnosis could not read, and that none has read since."""
        tried = Reading.objects.filter(run__scenario=self.scenario, verdict=Reading.Verdict.UNREADABLE)
        tried = tried.filter(session__erased_at=None, session__is_trimmed=False)
        return tried.exclude(session__in=self.readings.values("session")).values("session").distinct().count()

    def examples(self, mode: FailureMode | None) -> QuerySet[Occurrence]:
        """Selects a mode's occurrences, or those in no mode. Those behind a test problem stay out of sight."""
        found = self.occurrences.filter(mode=mode).exclude(description="")
        found = found.exclude(reading__session__in=sessions_of(self.scenario.problems.filter(in_test=True)))
        return found.select_related("reading__session").order_by("-reading__session__started_at", "-id")


def _by_people() -> QuerySet[Rating]:
    return Rating.objects.filter(is_simulated=False)


def reasons_for(sessions: Collection[Session]) -> dict[int, str]:
    """Says why each session went wrong, where a diagnosis, the judge or its own report gave a reason.

    One behind a test problem gets none, since a reason would give the problem away.
    """
    sealed = set(sessions_of(Problem.objects.filter(in_test=True, source__session__in=sessions)))
    sessions = [each for each in sessions if each.pk not in sealed]
    failed = Trace.objects.filter(Q(passed=False) | Q(has_error=True), session__in=sessions).order_by(
        "turn", "iteration"
    )
    reasons = {}
    for session, feedback, issues in failed.values_list("session", "feedback", "issues"):
        if reason := feedback or next((issue for kind in issues.values() for issue in kind), ""):
            reasons[session] = reason
    read = Reading.objects.current().filter(session__in=sessions, verdict=Reading.Verdict.MISTAKE).exclude(reason="")
    return reasons | dict(read.values_list("session", "reason"))


@dataclass(frozen=True)
class DiagnosisProgress:
    sessions: int
    done: int
    unread: int
    failing: int
    why_unread: str
    """The commonest cause."""

    @classmethod
    def of(cls, run: Run) -> "DiagnosisProgress":
        verdicts = dict(run.readings.order_by().values_list("verdict").annotate(Count("pk")))
        causes = run.readings.filter(verdict=Reading.Verdict.UNREADABLE).exclude(reason="")
        commonest = Counter(causes.values_list("reason", flat=True)).most_common(1)
        failing = run.readings.exclude(occurrences=None).count()
        sessions, unread = sum(verdicts.values()), verdicts.get(Reading.Verdict.UNREADABLE, 0)
        return cls(sessions, sessions - verdicts.get("", 0), unread, failing, commonest[0][0] if commonest else "")

    @property
    def summary(self) -> str:
        if not self.sessions:
            return "Every session had been read already."
        read = counted(self.done - self.unread, "session")
        return f"It read {read}, and found a material mistake in {self.failing:,}."

    @property
    def advice(self) -> list[str]:
        unread = f"{counted(self.unread, 'session')} could not be read, and no rate counts them. {self.why_unread}"
        return [unread.strip()] if self.unread else []
