"""Runs the guard on simulated rollouts: python -m benchmarks.guard [--runs N] [--only TEXT]

Exits with 1 if a target is missed. The guard keeps the session at which it first alarmed, so one batch gives the same
result as a look after every session.
"""

import argparse
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.guard_simulation import (
    BAD,
    NEVER,
    OUTAGE,
    SLOW,
    USUAL,
    WITHOUT_ERRORS,
    Agent,
    Crashing,
    Delays,
    Fallback,
    Phase,
    Rollout,
    first_alarm,
    first_look,
    noticed,
    rollback_despite,
    rollback_in_batches,
    rollback_with,
)
from evolution.core.guard.assessment import Assessment, State, assess
from evolution.core.guard.findings import Alarm
from evolution.core.guard.state import GuardState, observe
from evolution.core.traffic.metrics import MAIN_METRICS, Metric


@dataclass(frozen=True)
class Case:
    name: str
    run: Callable[[Rollout, Generator], float]
    rollout: Rollout
    at_most: float | None = None
    """The target for a case in which nothing should happen: the fraction of runs in which it may."""
    within: tuple[int, float] | None = None
    """The target for a case in which something should: by which session, and in what fraction of runs."""
    change_at: int = 0
    run_limit: int = 10**9

    def times(self, runs: int) -> np.ndarray:
        seed = zlib.crc32(self.name.encode())
        rngs = (np.random.default_rng([seed, run]) for run in range(min(runs, self.run_limit)))
        times = np.array([self.run(self.rollout, rng) for rng in rngs]) - self.change_at
        # An alarm before the change did not detect it.
        return np.where(times > 0, times, NEVER) if self.change_at else times

    def is_met(self, times: np.ndarray) -> bool:
        if self.within:
            return bool(np.mean(times <= self.within[0]) >= self.within[1])
        return self.at_most is None or bool(np.mean(times < NEVER) <= self.at_most)

    def report(self, times: np.ndarray) -> str:
        line = f"{self.name}: {np.mean(times < NEVER):.1%} of {len(times)} runs"
        if self.at_most is None:
            median, high, last = np.quantile(times, [0.5, 0.9, 1], method="higher")
            line += f"; median {median:.0f}, 90% by {high:.0f}, all by {last:.0f}"
        if self.within:
            line += f"; {np.mean(times <= self.within[0]):.1%} within {self.within[0]}"
        return line if self.is_met(times) else f"{line}  MISSED"


floor_alarm = partial(first_alarm, Alarm.BELOW_PROJECTION)
rollback = partial(first_alarm, Alarm.REGRESSED)


def floor_cases() -> Iterator[Case]:
    def held(*phases: tuple[int, float], attempts: int = 1, in_step: bool = False) -> Rollout:
        agents = [Phase(n, Agent(rate, attempts, in_step=in_step)) for n, rate in phases]
        return Rollout(agents, history=0, metrics=(), floors={Metric.PASS_RATE: 0.8})

    yield Case("floor, at 0.80", floor_alarm, held((2000, 0.8)), at_most=0.05)
    yield Case("floor, at 0.60", floor_alarm, held((2000, 0.6)), within=(45, 0.5))
    yield Case("floor, all fail", floor_alarm, held((2000, 0)), within=(8, 1))
    yield Case("floor, late drop", floor_alarm, held((1000, 0.85), (1000, 0.6)), within=(140, 0.5), change_at=1000)
    yield Case("floor, at 0.80 with retries", floor_alarm, held((2000, 0.8), attempts=4), at_most=0.05)
    yield Case("floor, at 0.80 in step", floor_alarm, held((2000, 0.8), attempts=10, in_step=True), at_most=0.05)
    yield Case("floor, four metrics at their limits", floor_alarm, Rollout([Phase(2000)]), at_most=0.05)
    yield Case("floor, doubled latency", floor_alarm, Rollout([Phase(400, SLOW)]), within=(300, 0.9))


def full_traffic_cases() -> Iterator[Case]:
    wild = Agent(sigma=2)
    unchanged = Rollout([Phase(2000)])
    yield Case("full, unchanged", rollback, unchanged, at_most=0.05)
    yield Case("full, unchanged on seven metrics", rollback, replace(unchanged, metrics=WITHOUT_ERRORS), at_most=0.05)
    yield Case("full, unchanged after 30 of history", rollback, replace(unchanged, history=30), at_most=0.05)
    yield Case("full, unchanged with sigma 2", rollback, Rollout([Phase(2000, wild, control=wild)]), at_most=0.05)
    yield Case("full, pass rate 0.45", rollback, Rollout([Phase(400, BAD)]), within=(100, 0.99))
    once = Phase(400, replace(BAD, attempts=1), control=Agent(attempts=1))
    yield Case("full, pass rate 0.45 with no retries", rollback, Rollout([once]), within=(100, 0.99))
    yield Case("full, doubled latency", rollback, Rollout([Phase(1000, SLOW)]), within=(300, 0.9))
    yield Case("full, late pass rate 0.45", rollback, Rollout([Phase(1000), Phase(400, BAD)]), change_at=1000)


def canary_cases() -> Iterator[Case]:
    outage = [Phase(800, share=0.2), Phase(400, OUTAGE, 0.2, OUTAGE), Phase(800, share=0.2)]
    stages = [Phase(700, share=0.1), Phase(600, share=0.5), Phase(700)]
    steady = Phase(2000, Agent(sigma=0.1), 0.5)
    yield Case("canary, unchanged", rollback, Rollout([Phase(2000, share=0.2)]), at_most=0.05)
    yield Case("canary, outage on both sides", rollback, Rollout(outage), at_most=0.05)
    yield Case("canary, unchanged through stages", rollback, Rollout(stages, history=0), at_most=0.05)
    yield Case("canary, steadier at the same mean", rollback, Rollout([steady], history=0), at_most=0.05)
    yield Case("canary, steadier at 90%", rollback, Rollout([replace(steady, share=0.9)]), at_most=0.05)
    yield Case("canary, steadier at 90% with no history", rollback, Rollout([replace(steady, share=0.9)], 0), 0.05)
    yield Case("canary, half unreported", rollback, Rollout([Phase(2000, share=0.2, reported=0.5)]), at_most=0.05)
    yield Case("canary, pass rate 0.45", rollback, Rollout([Phase(1000, BAD, 0.2)]))
    yield Case("canary, pass rate 0.45 with no history", rollback, Rollout([Phase(1000, BAD, 0.2)], history=0))
    yield Case("canary, doubled latency", rollback, Rollout([Phase(2000, SLOW, 0.2)]))
    yield Case("canary, doubled latency at 50%", rollback, Rollout([Phase(2000, SLOW, 0.5)]))


def delay_cases() -> Iterator[Case]:
    def late(name: str, delays: Delays, rollout: Rollout) -> Case:
        return Case(f"delay, {name}", partial(rollback_despite, delays), rollout, at_most=0.05, run_limit=200)

    easier = Rollout([Phase(600, share=0.5)], floors={}, before=Agent(0.7, latency_ms=1500))
    harder = replace(easier, before=Agent(0.95, latency_ms=700))
    outage = Rollout([Phase(300, share=0.2), Phase(300, OUTAGE, 0.2, OUTAGE)], floors={})
    recovery = Rollout(outage.phases[::-1], floors={})
    yield late("canary late on easier traffic", Delays(live=300), easier)
    yield late("control late on harder traffic", Delays(control=300), harder)
    yield late("control late in an outage", Delays(control=200), outage)
    yield late("canary late as an outage ends", Delays(live=200), recovery)
    yield late("both at random in an outage", Delays(live=30, control=150, is_random=True), outage)
    batches = partial(rollback_in_batches, 600)
    yield Case("delay, undated batches on easier traffic", batches, easier, at_most=0.05, run_limit=200)
    yield Case(
        "delay, undated batches at pass rate 0.45",
        batches,
        Rollout([Phase(600, BAD, 0.5)]),
        within=(100, 0.9),
        run_limit=200,
    )


def fallback_cases() -> Iterator[Case]:
    def retried(name: str, fallback: Fallback, **target: Any) -> Case:
        rollout = Rollout([], history=0, floors={}, before=USUAL)
        return Case(
            f"retried on the control, {name}", partial(rollback_with, fallback), rollout, run_limit=300, **target
        )

    yield retried("unchanged with easy retries", Fallback(2000, 0.7, 0.95), at_most=0.05)
    yield retried("unchanged with hard retries", Fallback(2000, 0.7, 0.2), at_most=0.05)
    yield retried("pass rate 0.47 against 0.90", Fallback(1000, 0.47, 0.9, control_rate=0.9), within=(75, 0.9))


def error_cases() -> Iterator[Case]:
    metrics = (*MAIN_METRICS, Metric.ERROR_RATE)

    def case(name: str, sessions: int, live: Agent, share: float, control: Agent, **target: Any) -> Case:
        rollout = Rollout([Phase(sessions, live, share, control)], metrics=metrics, floors={})
        return Case(f"errors, {name} at {share:.0%}", rollback, rollout, run_limit=300, **target)

    usual, rare = Crashing(), Crashing(errors=0.002)
    for share in (0.2, 1):
        yield case("unchanged at 2%", 2000, usual, share, usual, at_most=0.05)
        yield case("unchanged at 0.2%", 2000, rare, share, rare, at_most=0.05)
        yield case("all crash", 300, Crashing(errors=1), share, usual, within=(20, 0.9))
        yield case("a fifth crash", 1500, Crashing(errors=0.2), share, usual)
        yield case("none, and pass rate 0.45", 1000, BAD, share, USUAL)
    yield case("unchanged with fewer outcomes", 2000, Crashing(scored=0.1), 1, Crashing(scored=1), at_most=0.05)
    quiet = Crashing(errors=0, scored=1)
    yield case("first reported, at 30%", 2000, Crashing(errors=0.3, scored=1), 1, quiet, at_most=0.05)
    yield case("first reported, all crash", 300, Crashing(errors=1), 1, quiet, within=(20, 0.9))


def stage_cases() -> Iterator[Case]:
    def stage(name: str, phase: Phase, metrics: tuple[Metric, ...], at_most: float | None = None) -> Case:
        widens = partial(first_look, attrgetter("no_worse"), round(25 / phase.share))
        return Case(name, widens, Rollout([phase], 0, metrics, floors={}), at_most, run_limit=300)

    yield stage("stage, unchanged at 10%", Phase(30000, share=0.1), MAIN_METRICS)
    yield stage("stage, unchanged at 50%", Phase(10000, share=0.5), MAIN_METRICS)
    yield stage("stage, pass rate at its margin", Phase(3000, Agent(0.78), 0.5), (Metric.PASS_RATE,), 0.05)
    yield stage("stage, latency at its margin", Phase(3000, Agent(latency_ms=1250), 0.5), (Metric.LATENCY,), 0.05)


def verdict_cases() -> Iterator[Case]:
    def canary(name: str, answer: Callable[[Assessment], bool], phase: Phase, at_most: float | None = None) -> Case:
        return Case(
            f"verdict, {name}",
            partial(first_look, answer, 20),
            Rollout([phase], floors={}),
            at_most=at_most,
            run_limit=200,
        )

    yield canary("unchanged is healthy", lambda found: found.state == State.HEALTHY, Phase(2000, share=0.5))
    yield canary("unchanged is warned of", attrgetter("is_unexplained"), Phase(1000, share=0.5), at_most=0.05)


def reporting_cases() -> Iterator[Case]:
    def canary(reported: float) -> Rollout:
        return Rollout([Phase(2000, share=0.2, reported=reported)], history=0, metrics=(), floors={})

    notice = partial(first_look, attrgetter("under_reporting"), 10)
    yield Case("reporting, all", noticed, canary(1), at_most=0.05)
    yield Case("reporting, a quarter", notice, canary(0.25))
    yield Case("reporting, none", notice, canary(0))


CASES = [
    *floor_cases(),
    *full_traffic_cases(),
    *canary_cases(),
    *delay_cases(),
    *fallback_cases(),
    *error_cases(),
    *stage_cases(),
    *verdict_cases(),
    *reporting_cases(),
]


def report_cost() -> str:
    rng = np.random.default_rng(0)
    rollout = Rollout([Phase(20000, share=0.5)], history=2000, metrics=tuple(Metric))
    state, sessions = rollout.start(rng), rollout.observations(rng)
    started = time.process_time()
    stored = observe(state, sessions).model_dump_json()
    replayed = time.process_time()
    for session in sessions[:100]:
        assess(observe(GuardState.model_validate_json(stored), [session]))
    check_ms = (time.process_time() - replayed) * 10
    return f"cost: replay of 20,000 {replayed - started:.2f} s, check {check_ms:.0f} ms, {len(stored):,} bytes"


def main() -> int:
    parser = argparse.ArgumentParser(description="Runs the guard on simulated rollouts.")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    options = parser.parse_args()
    missed = False
    for case in CASES:
        if options.only in case.name:
            times = case.times(options.runs)
            missed |= not case.is_met(times)
            print(case.report(times), flush=True)
    print(report_cost())
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
