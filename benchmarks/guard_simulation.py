"""Simulated agents and rollouts, and the ways in which the guard can be run on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from operator import attrgetter

import numpy as np
from numpy.random import Generator

from evolution.core.guard.assessment import Assessment, State, assess
from evolution.core.guard.findings import Alarm
from evolution.core.guard.state import GuardState, Observation, initial_state, observe
from evolution.core.traffic.metrics import MAIN_METRICS, Iteration, Metric, Tally, own_tally, tally

NEVER = math.inf
LOOK_EVERY = 50
WITHOUT_ERRORS = tuple(metric for metric in Metric if metric != Metric.ERROR_RATE)


@dataclass(frozen=True)
class Agent:
    """Tries until it passes or runs out of attempts, so the length of a session depends on its outcome."""

    pass_rate: float = 0.83
    attempts: int = 4
    latency_ms: float = 1000
    sigma: float = 1
    issues: float = 0.3
    in_step: bool = False
    """Instead, a session has any length up to `attempts`, and its iterations pass or fail together."""

    def sessions(self, rng: Generator, n: int) -> list[Tally]:
        if self.in_step:
            counts = rng.integers(1, self.attempts + 1, n)
            passes = counts * (rng.random(n) < self.pass_rate)
            retries = (counts - 1) * (passes == 0)
        else:
            needed = rng.geometric(self.pass_rate, n) if self.pass_rate else np.full(n, self.attempts + 1)
            counts, passes = np.minimum(needed, self.attempts), 1 * (needed <= self.attempts)
            retries = counts - 1
        # A session's iterations share one draw, which is harder on the guard than a draw for each.
        latency = counts * self.latency_ms * rng.lognormal(-(self.sigma**2) / 2, self.sigma, n)
        tokens = counts * rng.lognormal(6, 0.5, n)
        issues, scores = rng.poisson(self.issues * counts), 0.2 * counts + 0.7 * passes
        ones = np.ones_like(counts)
        totals = (passes, latency, issues, retries, scores, tokens, tokens * 2e-6)
        columns = [
            zip(total.tolist(), (ones if total is retries else counts).tolist(), strict=True) for total in totals
        ]
        return [dict(zip(WITHOUT_ERRORS, row, strict=True)) for row in zip(*columns, strict=True)]

    @property
    def means(self) -> dict[Metric, float]:
        retries = sum((1 - self.pass_rate) ** attempt for attempt in range(1, self.attempts))
        return dict(zip(MAIN_METRICS, (self.pass_rate, self.latency_ms, self.issues, retries), strict=True))


@dataclass(frozen=True)
class Crashing(Agent):
    """Makes one attempt, which may end in an error. Only a share of the others get an outcome."""

    errors: float = 0.02
    scored: float = 0

    def sessions(self, rng: Generator, n: int) -> list[Tally]:
        crashed = tally([Iteration(False, has_error=True)])
        answered = {passed: tally([Iteration(passed, has_error=False)]) for passed in (None, False, True)}
        return [
            crashed if error < self.errors else answered[passes < self.pass_rate if scored < self.scored else None]
            for error, scored, passes in rng.random((n, 3)).tolist()
        ]


USUAL = Agent()
BAD = Agent(pass_rate=0.45)
SLOW = Agent(latency_ms=2000)
OUTAGE = Agent(pass_rate=0.3, latency_ms=5000)


@dataclass(frozen=True)
class Phase:
    sessions: int
    live: Agent = USUAL
    share: float = 1
    control: Agent = USUAL
    reported: float = 1

    def observations(self, rng: Generator) -> list[Observation]:
        sides = rng.random(self.sessions) < self.share
        live = iter(self.live.sessions(rng, int(sides.sum())))
        control = iter(self.control.sessions(rng, int((~sides).sum())))
        arrived = sides[~sides | (rng.random(self.sessions) < self.reported)]
        return [
            Observation("live", next(live), self.share) if side else Observation("control", next(control), self.share)
            for side in arrived.tolist()
        ]


@dataclass(frozen=True)
class Fallback:
    """A canary whose failures are retried once, on the control. The control retries its own."""

    sessions: int
    live_rate: float
    retry_rate: float
    share: float = 0.2
    control_rate: float = 0.7

    def observations(self, rng: Generator) -> list[Observation]:
        sides = rng.random(self.sessions) < self.share
        passes = rng.random(self.sessions) < np.where(sides, self.live_rate, self.control_rate)
        recovers = rng.random(self.sessions) < self.retry_rate
        return [self._session(*each) for each in zip(sides.tolist(), passes.tolist(), recovers.tolist(), strict=True)]

    def _session(self, is_live: bool, passes: bool, recovers: bool) -> Observation:
        whole = tally([Iteration(True)] if passes else [Iteration(False), Iteration(recovers)])
        own = own_tally(tally([Iteration(False)]), whole=whole) if is_live and not passes else None
        return Observation("live" if is_live else "control", whole, self.share, own)


@dataclass(frozen=True)
class Rollout:
    phases: list[Phase]
    history: int = 600
    metrics: tuple[Metric, ...] = MAIN_METRICS
    floors: dict[Metric, float] = field(default_factory=lambda: USUAL.means)
    before: Agent | None = None
    """Gives the history, if traffic has changed since."""

    def start(self, rng: Generator) -> GuardState:
        history = (self.before or self.phases[0].control).sessions(rng, self.history)
        return initial_state(metrics=self.metrics, floors=self.floors, history=history)

    def observations(self, rng: Generator) -> list[Observation]:
        return [observation for phase in self.phases for observation in phase.observations(rng)]


def first_alarm(test: Alarm, rollout: Rollout, rng: Generator) -> float:
    """Returns when the test first alarmed, counted in sessions of the live variant."""
    return _alarm_at(test, observe(rollout.start(rng), rollout.observations(rng)))


def _alarm_at(test: Alarm, state: GuardState) -> float:
    found = assess(state).findings
    return min((each.alarm_at for each in found if each.test == test and each.alarm_at is not None), default=NEVER)


def first_look(answer: Callable[[Assessment], bool], every: int, rollout: Rollout, rng: Generator) -> float:
    """Returns when a polled answer first became true, counted in sessions of both sides."""
    state, [phase] = rollout.start(rng), rollout.phases
    for sessions in range(every, phase.sessions + 1, every):
        state = observe(state, replace(phase, sessions=every).observations(rng))
        if answer(assess(state)):
            return sessions
    return NEVER


@dataclass(frozen=True)
class Delays:
    """How long each side's reports take, counted in sessions. It never depends on how a session went."""

    live: int = 0
    control: int = 0
    is_random: bool = False
    """Instead of being fixed, a delay is exponential with that mean."""

    def arrivals(self, sessions: list[Observation], rng: Generator) -> np.ndarray:
        delays = np.array([self.live if each.side == "live" else self.control for each in sessions])
        return np.arange(len(sessions)) + (rng.exponential(delays) if self.is_random else delays)


def rollback_despite(delays: Delays, rollout: Rollout, rng: Generator) -> float:
    """Returns when a look first found a regression. Each look puts late sessions in their place, as the guard does."""
    state, sessions = rollout.start(rng), rollout.observations(rng)
    arrivals, whole = delays.arrivals(sessions, rng), 0
    for now in [*range(LOOK_EVERY, len(sessions) + max(delays.live, delays.control), LOOK_EVERY), NEVER]:
        has_come = np.append(arrivals < now, False)
        first_missing = int(has_come.argmin())
        state, whole = observe(state, sessions[whole:first_missing]), first_missing
        if assess(observe(state, compress(sessions[whole:], has_come[whole:]))).state == State.REGRESSED:
            return min(now, arrivals.max())
    return NEVER


def rollback_in_batches(size: int, rollout: Rollout, rng: Generator) -> float:
    """Returns when a regression was first found, if each side reports undated batches, and so is counted in runs."""
    state, sessions = rollout.start(rng), rollout.observations(rng)
    batches = (sessions[start : start + size] for start in range(0, len(sessions), size))
    return _alarm_at(
        Alarm.REGRESSED, observe(state, chain(*(sorted(each, key=attrgetter("side")) for each in batches)))
    )


def rollback_with(fallback: Fallback, rollout: Rollout, rng: Generator) -> float:
    return _alarm_at(Alarm.REGRESSED, observe(rollout.start(rng), fallback.observations(rng)))


def noticed(rollout: Rollout, rng: Generator) -> float:
    state = observe(rollout.start(rng), rollout.observations(rng))
    return NEVER if state.under_reporting.alarm_at is None else state.under_reporting.alarm_at
