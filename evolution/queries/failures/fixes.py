"""What a fix did to its failure mode: on sessions that its search never read, and then in traffic."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from statistics import fmean

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.problems import Split
from evolution.core.search.fixes import AS_GOOD, AVOIDS, MISTAKEN_REPLY, PASS_AT
from evolution.core.statistics import Estimate, difference, paired_change, wilson
from evolution.core.text import counted
from evolution.models import FailureMode, Occurrence, Problem, Proposal, Reading, Rollout, TestExposure
from evolution.queries.review.evidence import Attempts, Comparison

# A return is looked for in this many of the latest sessions, so that a long good record cannot hide it.
LATEST_SESSIONS = 200
# Until this many of a fix's sessions have been read, it is too soon to go by them.
SESSIONS_TO_TELL = 50


@dataclass(frozen=True)
class FixResult:
    """A proposal's results on its test sessions, replayed under both variants."""

    failure_mode: int
    rate: Estimate | None
    """How often the mistake was made in traffic before the proposal."""
    replayed: int
    """The sessions that had the mistake. The next two count those in which each variant makes it again."""
    before: int
    after: int
    could_be_chance: bool
    checked: int
    """Those, and the sound sessions. The next counts those in which only the proposal's reply has another fault."""
    harmed: int
    is_sealed: bool

    @property
    def is_clear(self) -> bool:
        return self.after < self.before and not self.could_be_chance

    @property
    def sentences(self) -> list[str]:
        told = []
        if rate := self.rate:
            sessions = f"{round(rate.value * rate.n):,} of {counted(rate.n, 'session')}"
            told.append(f"It happened in {rate.value:.0%} of traffic ({sessions}).")
        if not self.replayed:
            return [*told, "No session with the mistake has been replayed apart from the search, so this is untested."]
        unread = " that the search never read" if self.is_sealed else ", which a search or an author may have read"
        if self.before or self.after:
            doubt = "; this could be chance" if self.could_be_chance and self.before != self.after else ""
            found = f"it still happens in {self.after:,}, against {self.before:,} without this change{doubt}."
        else:
            found = "neither variant repeated it, so only a rollout can show a gain. Is the task model the agent's?"
        return [
            *told,
            f"On {counted(self.replayed, 'such session')}{unread}, {found}",
            f"It is worse in another way on {self.harmed:,} of {counted(self.checked, 'session')} replayed.",
            "A model judged these.",
        ]


def result_of_fix(proposal: Proposal, evidence: list[Comparison]) -> FixResult | None:
    if (run := proposal.fix_run) is None or run.fixes is None:
        return None
    mode = run.fixes.survivor
    test = next((each for each in evidence if each.split == Split.TEST), Comparison(Split.TEST, []))
    extras = dict(Problem.objects.filter(pk__in=run.problems(Split.TEST)).values_list("pk", "extra"))
    pairs = [pair for pair in test.pairs if pair.scores and extras[pair.problem]]
    mistakes = [pair for pair in pairs if MISTAKEN_REPLY in extras[pair.problem]]
    before = [float(_fails(pair.before, AVOIDS)) for pair in mistakes]
    after = [float(_fails(pair.after, AVOIDS)) for pair in mistakes]
    others = ((pair, name) for pair in pairs for name in (AS_GOOD, AVOIDS) if name == AS_GOOD or pair not in mistakes)
    exposures = TestExposure.objects.filter(problem__in=extras, user__username__in=proposal.authors)
    return FixResult(
        failure_mode=mode.pk,
        rate=_rate(mode, _readings(mode).filter(run__created_at__lte=proposal.created_at)),
        replayed=len(mistakes),
        before=int(sum(before)),
        after=int(sum(after)),
        could_be_chance=not mistakes or paired_change(before, after).could_be_chance,
        checked=len(pairs),
        harmed=len({pair.problem for pair, name in others if _fails(pair.after, name) > _fails(pair.before, name)}),
        is_sealed=not (test.seen or exposures.exists()),
    )


def _fails(attempts: Attempts, judge: str) -> bool:
    """An error fails, so that a variant cannot seem to avoid the mistake by giving no reply."""
    return fmean(json.loads(each or "{}").get(judge, 0) for each in attempts.named) < PASS_AT


@dataclass(frozen=True)
class ShippedFix:
    """A failure mode's rate in traffic, before and after its latest fix was rolled out."""

    mode: FailureMode
    rollout: Rollout

    def __str__(self) -> str:
        if not self.is_in_force:
            return "Its fix was rolled back."
        before, after = (
            each and f"{each.value:.1%} of {counted(each.n, 'session')}" for each in (self.before, self.after)
        )
        return f"Before its fix: {before or 'not read'}. After: {after or 'not read yet'}."

    @cached_property
    def before(self) -> Estimate | None:
        return _rate(self.mode, _readings(self.mode).filter(session__started_at__lt=self.rollout.started_at))

    @cached_property
    def after(self) -> Estimate | None:
        return _rate(self.mode, self.readings_after)

    @property
    def is_in_force(self) -> bool:
        return self.rollout.rolled_back_by_id is None

    @property
    def sessions_read(self) -> int:
        return self.after.n if self.after else 0

    def is_rarer(self, *, since: datetime | None = None) -> bool:
        served = self.readings_after.filter(session__started_at__gte=since) if since else self.readings_after
        return _is_clearly_lower(_rate(self.mode, served), than=self.before)

    def has_returned(self, *, since: datetime) -> bool:
        latest = self.readings_after.filter(session__started_at__gte=since).order_by("-session__started_at")
        now = _rate(
            self.mode, Reading.objects.filter(pk__in=list(latest.values_list("pk", flat=True)[:LATEST_SESSIONS]))
        )
        return _is_clearly_lower(_rate(self.mode, self.readings_after.filter(session__started_at__lt=since)), than=now)

    @property
    def readings_after(self) -> QuerySet[Reading]:
        """Selects the fix's sessions. Once it has had all the traffic, those are all but the old variant's."""
        rollout = self.rollout
        whole = rollout.deployments.filter(traffic=ALL_TRAFFIC, variant=rollout.variant_id).values("created_at")
        is_later = Q(session__started_at__gte=whole.order_by("number")[:1]) & ~Q(session__variant=rollout.control.name)
        has_it = Q(session__variant=rollout.variant.name) | is_later
        served = _readings(self.mode).filter(has_it, session__started_at__gte=rollout.started_at)
        return served.filter(session__started_at__lt=back.created_at) if (back := rollout.rolled_back_by) else served


def shipped_fixes(rollouts: QuerySet[Rollout]) -> Iterator[ShippedFix]:
    """Yields the latest fix of each mode among these rollouts, the latest first."""
    fixing = rollouts.filter(proposal__evidence_run__fixes__isnull=False)
    modes = set()
    for rollout in fixing.select_related("proposal__evidence_run__fixes", "variant", "control", "rolled_back_by"):
        run = rollout.proposal.evidence_run
        if run and run.fixes and (mode := run.fixes.survivor) not in modes:
            modes.add(mode)
            yield ShippedFix(mode, rollout)


def rate_of(count: int, among: int) -> Estimate | None:
    return Estimate(count / among, *wilson(count / among, among), among) if among else None


def _readings(mode: FailureMode) -> QuerySet[Reading]:
    return Reading.objects.for_rates().filter(run__scenario=mode.scenario_id)


def _rate(mode: FailureMode, readings: QuerySet[Reading]) -> Estimate | None:
    has_it = Exists(Occurrence.objects.filter(reading=OuterRef("pk"), mode=mode))
    read, found = readings.aggregate(read=Count("pk"), found=Count("pk", filter=Q(has_it))).values()
    return rate_of(found, read)


def _is_clearly_lower(rate: Estimate | None, *, than: Estimate | None) -> bool:
    return bool(rate and than and (difference(than, rate).high or 0) < 0)
