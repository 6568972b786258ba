"""Failure modes with their rates, and how far people's ratings bear them out."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from evolution.core.ratings.inference import corrected_mean
from evolution.core.statistics import Estimate, wilson
from evolution.core.text import counted
from evolution.models import FailureMode, Occurrence, Problem, Reading, Run, Scenario, Session, Trace
from evolution.queries.failures.fixes import SESSIONS_TO_TELL, ShippedFix, rate_of, shipped_fixes
from evolution.queries.ratings.settled import OutputId, RatedOutput, random_sample, rated_outputs
from evolution.queries.search.seal import sessions_of
from evolution.queries.traffic.judged import FEWEST_RATINGS

LAST = [FailureMode.Status.CLOSED, FailureMode.Status.DISMISSED]
FEWEST_RATINGS_OF_A_MODE = 5


@dataclass(frozen=True)
class RankedMode:
    mode: FailureMode
    found: Estimate | None
    """The share of the sessions read at random in which the model found it. None if none was read."""
    sessions: int
    """All that have it, the picked ones included."""
    verdicts: list[bool]
    """Whether people failed the reply, for each of those that they rated in a random draw."""
    fix: ShippedFix | None

    @property
    def rate(self) -> Estimate | None:
        """Its rate since its fix, or else the share of the model's rate that people bear out.

        A rating names no mode, so it can take a session out of one and never put one in.
        """
        if self.fix and self.fix.is_in_force and self.fix.after:
            return self.fix.after
        if (found := self.found) is None or len(self.verdicts) < FEWEST_RATINGS_OF_A_MODE:
            return found
        low, high = wilson(agreed := fmean(self.verdicts), len(self.verdicts))
        return Estimate(found.value * agreed, (found.low or 0) * low, (found.high or 0) * high, found.n)

    @property
    def basis(self) -> str:
        if (rated := len(self.verdicts)) < FEWEST_RATINGS_OF_A_MODE or (self.fix and self.rate is self.fix.after):
            return "Judged by a model."
        return f"People failed {sum(self.verdicts):,} of {rated:,} such replies, and the rate counts only that share."


class Failures:
    """What a scenario's diagnoses have found. Each session counts once, by its latest reading."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.readings = Reading.objects.current().filter(run__scenario=scenario)
        self.occurrences = Occurrence.objects.filter(reading__run__scenario=scenario, reading__is_current=True)
        self._standing = self.occurrences.exclude(mode__status=FailureMode.Status.DISMISSED)

    @cached_property
    def modes(self) -> list[RankedMode]:
        """Ranks the modes by their rates, with the closed and the dismissed last."""
        drawn = self.readings.filter(is_random=True).count() if self.since else self.counts["drawn"]
        fixes = {each.mode: each for each in self.fixes}
        rows = list(self.occurrences.values_list("mode", "reading", "reading__is_random", "trace__pk"))
        ranked, failed = [], self._failed_in_draws
        for mode in self.scenario.failure_modes.unmerged():
            sessions = {reading for pk, reading, _, _ in rows if pk == mode.pk}
            at_random = {trace: reading for pk, reading, is_random, trace in rows if pk == mode.pk and is_random}
            found = rate_of(len(set(at_random.values())), drawn)
            verdicts = [failed[trace] for trace in at_random if trace in failed]
            ranked.append(RankedMode(mode, found, len(sessions), verdicts, fixes.get(mode)))
        ranked.sort(key=lambda each: (each.rate.value if each.rate else 0, each.sessions), reverse=True)
        return sorted(ranked, key=lambda each: each.mode.status in LAST)

    def ranked(self, mode: FailureMode) -> RankedMode:
        return next(each for each in self.modes if each.mode == mode.survivor)

    @cached_property
    def fixes(self) -> list[ShippedFix]:
        return list(shipped_fixes(self.scenario.rollouts.all()))

    @cached_property
    def since(self) -> ShippedFix | None:
        """The latest fix, once enough of its sessions are read. The overall rate is then of those alone."""
        return next((fix for fix in self.fixes if fix.is_in_force and fix.sessions_read >= SESSIONS_TO_TELL), None)

    @property
    def _sample(self) -> QuerySet[Reading]:
        return self.since.readings_after if self.since else self.readings.filter(is_random=True)

    @cached_property
    def counts(self) -> dict[str, int]:
        """Counts the sessions behind the overall rate, and each outcome among them."""
        having = {
            "drawn": Q(),
            "failing": Q(Exists(self._standing.filter(reading=OuterRef("pk")))),
            "breaches": Q(verdict=Reading.Verdict.BREACH),
            "customers": Q(verdict=Reading.Verdict.MISTAKE, fault=Reading.Fault.CUSTOMER),
            "of_several_traces": Q(session__iterations__gt=1),
        }
        return _counts(self._sample, having)

    @cached_property
    def rate(self) -> Estimate | None:
        """The share of sessions with a material mistake that nobody has dismissed."""
        if not ((found := rate_of(self.counts["failing"], self.counts["drawn"])) and self._corrections):
            return found
        scores, ratings = zip(*self._corrections, strict=True)
        return replace(
            corrected_mean(scorer_mean=found.value, total=found.n, scores=scores, ratings=ratings), n=found.n
        )

    @cached_property
    def basis(self) -> str:
        """Says who judged, and how often people's ratings of replies in the sample agree with the model."""
        if not (verdicts := self._corrections or self._beside_the_model(_failed(rated_outputs(self.scenario)))):
            return "A model judged these sessions, and no person has rated any."
        agreed = sum(found == failed for found, failed in verdicts)
        judges = "Corrected by people, who" if self._corrections else "A model judged these sessions. People"
        return f"{judges} rated {counted(len(verdicts), 'reply', 'replies')}, and agreed with the model on {agreed:,}."

    @cached_property
    def _corrections(self) -> list[tuple[bool, bool]]:
        """The verdicts that correct the overall rate. A rating of one trace cannot speak for a session of several."""
        verdicts = [] if self.counts["of_several_traces"] else self._beside_the_model(self._failed_in_draws)
        return verdicts if len(verdicts) >= FEWEST_RATINGS else []

    @cached_property
    def _failed_in_draws(self) -> dict[int, bool]:
        return _failed(random_sample(self.scenario))

    def _beside_the_model(self, failed: Mapping[int, bool]) -> list[tuple[bool, bool]]:
        """Says of each rated trace in the sample whether the model found a mistake, and whether people failed it."""
        traces = Trace.objects.filter(pk__in=failed, session__in=self._sample.values("session"))
        rows = traces.values_list("pk", Exists(self._standing.filter(trace=OuterRef("pk"))))
        return [(found, failed[trace]) for trace, found in rows]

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


def _counts(readings: QuerySet[Reading], having: Mapping[str, Q]) -> dict[str, Any]:
    return readings.aggregate(**{name: Count("pk", filter=each) for name, each in having.items()})


def _failed(outputs: Mapping[OutputId, RatedOutput]) -> dict[int, bool]:
    """Gives people's settled verdicts on traces."""
    settled = ((trace, each.passed) for (trace, _), each in outputs.items() if not each.is_simulated)
    return {trace: not passed for trace, passed in settled if trace and passed is not None}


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
    picked: int
    """Those that were read for a complaint, and so make `failing` no rate."""
    why_unread: str
    """The commonest cause."""

    @classmethod
    def of(cls, run: Run) -> "DiagnosisProgress":
        unread = Q(verdict=Reading.Verdict.UNREADABLE)
        having = {
            "sessions": Q(),
            "done": ~Q(verdict=""),
            "unread": unread,
            "failing": Q(Exists(Occurrence.objects.filter(reading=OuterRef("pk")))),
            "picked": Q(is_random=False) & ~unread,
        }
        causes = Counter(run.readings.filter(unread).exclude(reason="").values_list("reason", flat=True))
        return cls(**_counts(run.readings.all(), having), why_unread=max(causes, key=causes.__getitem__, default=""))

    @property
    def summary(self) -> str:
        if not self.sessions:
            return "Every session had been read already."
        picked = f" ({self.picked:,} of them picked for a complaint)" if self.picked else ""
        read = counted(self.done - self.unread, "session")
        return f"It read {read}{picked}, and found a material mistake in {self.failing:,}."

    @property
    def advice(self) -> list[str]:
        unread = f"{counted(self.unread, 'session')} could not be read, and no rate counts them. {self.why_unread}"
        return [unread.strip()] if self.unread else []
