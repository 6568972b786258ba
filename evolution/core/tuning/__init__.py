"""One cycle of tuning: measure the variants, make candidates, project them, and choose what to propose."""

from evolution.core.tuning.cycle import plan_cycle
from evolution.core.tuning.settings import Tuning
from evolution.core.tuning.values import Basis, Cycle, Known, Point, Projection

__all__ = ["Basis", "Cycle", "Known", "Point", "Projection", "Tuning", "plan_cycle"]
