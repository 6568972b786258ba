"""How many cycles tuning takes to find the best temperature of a simulated agent.

python -m benchmarks.tuning [--seeds 100]
"""

import argparse
import math
import random
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np

from evolution.core.content import Content
from evolution.core.settings.parameters import Parameter
from evolution.core.settings.tuning import Tuning
from evolution.core.traffic.metrics import Metric, Moments
from evolution.core.tuning.cycle import plan_cycle
from evolution.core.tuning.values import KnownVariant

SESSIONS = 400
CYCLES = 20
NEAR = 0.15


@dataclass(frozen=True)
class Journey:
    """One simulated tuning run. `path` holds the live temperature after each cycle."""

    peak: float
    path: list[float]
    proposed: list[bool]

    @property
    def near(self) -> list[bool]:
        return [round(abs(temperature - self.peak), 9) <= NEAR for temperature in self.path]

    @property
    def arrival(self) -> float:
        return self.near.index(True) + 1 if any(self.near) else math.inf

    @property
    def settling(self) -> float:
        """The cycle from which it stays near the peak."""
        return next((cycle + 1 for cycle in range(len(self.path)) if all(self.near[cycle:])), math.inf)


def pass_rate(temperature: float, peak: float) -> float:
    return 0.9 - 1.2 * (temperature - peak) ** 2


def serve(variant: KnownVariant, peak: float, rng: np.random.Generator) -> KnownVariant:
    """Adds a cycle's sessions, each of one iteration."""
    passed = int(rng.binomial(SESSIONS, pass_rate(float(variant.content.parameters["temperature"]), peak)))
    earlier = variant.traffic[""][Metric.PASS_RATE] if variant.traffic else Moments()
    moments = earlier + Moments(SESSIONS, passed, SESSIONS, passed, SESSIONS, passed)
    return replace(variant, traffic={"": {Metric.PASS_RATE: moments}}, sessions=moments.sessions)


def simulate(*, start: float, peak: float, tuning: Tuning, seed: int, cycles: int = CYCLES) -> Journey:
    rng = np.random.default_rng(seed)
    parameters = {"temperature": Parameter(value=start, min=0, max=1, step=0.05, short="t")}
    live = "baseline-v0"
    variants = {live: KnownVariant(live, Content(parameters={"temperature": start}))}
    path, proposed = [], []
    for _ in range(cycles):
        variants[live] = serve(variants[live], peak, rng)
        cycle = plan_cycle(parameters=parameters, tuning=tuning, live=live, variants=[*variants.values()], taken=set())
        if cycle.proposal:
            live, point = cycle.proposal, cycle.point(cycle.proposal)
            variants.setdefault(live, KnownVariant(live, Content(parameters=point.parameters), point.parent))
        path.append(float(variants[live].content.parameters["temperature"]))
        proposed.append(cycle.proposal is not None)
    return Journey(peak, path, proposed)


def anywhere(seed: int) -> tuple[float, float]:
    """A start on the grid of steps, and a peak 0.3 to 0.7 away from it."""
    rng = random.Random(seed)
    while True:
        start, peak = rng.randint(2, 18) / 20, rng.uniform(0.15, 0.85)
        if 0.3 <= abs(start - peak) <= 0.7:
            return start, peak


def summary(journeys: list[Journey]) -> list[str]:
    return [
        f"{median(each.arrival for each in journeys):g}",
        f"{fmean(each.arrival <= 5 for each in journeys):.0%}",
        f"{median(each.settling for each in journeys):g}",
        f"{fmean(each.near[-1] for each in journeys):.0%}",
        f"{fmean(pass_rate(value, each.peak) for each in journeys for value in each.path):.3f}",
        f"{fmean(sum(each.proposed[-5:]) for each in journeys):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = range(parser.parse_args().seeds)
    print(
        "| start → peak | steps | median cycles to arrive | arrived by cycle 5 | median cycles to stay "
        f"| near at cycle {CYCLES} | mean pass rate | proposals in the last 5 cycles |"
    )
    print("| --- " * 8 + "|")
    routes = {
        "0.2 → 0.7": [(0.2, 0.7) for _ in seeds],
        "0.8 → 0.3": [(0.8, 0.3) for _ in seeds],
        "at random": [anywhere(seed) for seed in seeds],
    }
    for label, ends in routes.items():
        for tuning in (Tuning(steps="adaptive"), Tuning(steps="fixed")):
            journeys = [
                simulate(start=start, peak=peak, tuning=tuning, seed=seed) for seed, (start, peak) in enumerate(ends)
            ]
            print("|", " | ".join([label, tuning.steps, *summary(journeys)]), "|", flush=True)


if __name__ == "__main__":
    main()
