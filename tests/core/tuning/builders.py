"""Variants with traffic, and the scenario of the manual."""

from evolution.core.content import Content
from evolution.core.settings.parameters import Parameter
from evolution.core.settings.tuning import Tuning
from evolution.core.traffic.metrics import Metric, Moments
from evolution.core.tuning.cycle import plan_cycle
from evolution.core.tuning.values import KnownVariant

BASELINE = "baseline-v0"
TEMPERATURE = {"temperature": {"value": 0.2, "min": 0, "max": 1, "step": 0.05, "short": "t"}}
STEPS = {
    "max_steps": {"value": 80, "min": 10, "scale": [0.75, 1.5], "short": "s"},
    "max_llm_calls": {"value": 60, "min": 5, "follows": "max_steps"},
}
EXAMPLE = TEMPERATURE | STEPS


def sums(rate, sessions=400, **means):
    """Sessions of one iteration. Other metrics vary by a tenth either side of their mean."""
    passed = round(rate * sessions)
    others = {
        Metric(name): Moments(sessions, mean * sessions, sessions, 1.01 * mean**2 * sessions, sessions, mean * sessions)
        for name, mean in means.items()
    }
    return {Metric.PASS_RATE: Moments(sessions, passed, sessions, passed, sessions, passed), **others}


def known(name, parameters, traffic=None, *, prompt="Be brief.", **fields):
    segments = {"": traffic} if traffic and Metric.PASS_RATE in traffic else traffic or {}
    sessions = sum(each[Metric.PASS_RATE].sessions for each in segments.values())
    return KnownVariant(name, Content({"rules": prompt}, parameters), traffic=segments, sessions=sessions, **fields)


def at(temperature, traffic=None, name=None, **fields):
    return known(name or f"t{temperature}", {"temperature": temperature}, traffic, **fields)


def baseline(declared, traffic=None, **fields):
    return known(BASELINE, {name: rule["value"] for name, rule in declared.items()}, traffic, **fields)


def plan(declared, live, *others, taken=(), **tuning):
    parameters = {name: Parameter(**rule) for name, rule in declared.items()}
    return plan_cycle(
        parameters=parameters, tuning=Tuning(**tuning), live=live.id, variants=[*others, live], taken=set(taken)
    )


def values(cycle, name="temperature"):
    return [cycle.point(each).parameters[name] for each in cycle.candidates]


def figure(cycle, variant, metric=Metric.PASS_RATE):
    return cycle.point(variant).projection[metric]
