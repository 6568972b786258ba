"""The statistics that hold a rollout to its floors and to the variant it replaced: see docs/guard-statistics.md."""

from evolution.core.guard.findings import Check, Finding
from evolution.core.guard.settings import GuardSettings
from evolution.core.guard.verdict import State, Verdict, judge
from evolution.core.guard.watch import Observation, Watch, observe, start_watch

__all__ = [
    "Check",
    "Finding",
    "GuardSettings",
    "Observation",
    "State",
    "Verdict",
    "Watch",
    "judge",
    "observe",
    "start_watch",
]
