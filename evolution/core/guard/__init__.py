"""Tests a rollout against its floors and the variant it replaced: see benchmarks/guard.md."""

from evolution.core.guard.assessment import Assessment, State, assess
from evolution.core.guard.findings import Alarm, Finding
from evolution.core.guard.state import GuardState, Observation, initial_state, observe
from evolution.core.settings.guard import GuardSettings

__all__ = [
    "Alarm",
    "Assessment",
    "Finding",
    "GuardSettings",
    "GuardState",
    "Observation",
    "State",
    "assess",
    "initial_state",
    "observe",
]
