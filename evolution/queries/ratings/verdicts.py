"""What was said of one output by the scorers and by whoever reported its outcome, each kept apart.

A trace has a judgement for each rubric that judged it. For a list of traces, use `prefetch_related("judgements")`.
"""

from dataclasses import dataclass

from evolution.core.ratings.judges import TRAFFIC_JUDGE, overall_pass_mark, traffic_judge, traffic_standard
from evolution.core.settings.scenario import Settings
from evolution.models import Evaluation, Trace

REPORTED = "reported"


@dataclass(frozen=True)
class Grading:
    by: str
    passed: bool
    score: float | None
    feedback: str = ""


def scorer_verdict(output: Trace | Evaluation, settings: Settings) -> Grading | None:
    """Returns an evaluation's overall verdict, or the judge's on a trace. None if it was not scored."""
    if isinstance(output, Trace):
        return _judged(output, settings)
    if output.score is None:
        return None
    passed = output.score >= overall_pass_mark(settings)
    return Grading(settings.evolution.evaluate.name, passed, output.score, output.feedback)


def customer_verdict(output: Trace | Evaluation) -> Grading | None:
    """Returns the outcome that was reported for a trace, such as a thumb or the result of the agent's own check."""
    if isinstance(output, Evaluation) or output.passed is None or output.has_failed_by_error:
        return None
    if any(each.is_its_outcome for each in output.judgements.all()):
        return None
    return Grading(REPORTED, output.passed, output.score, output.feedback)


def _judged(trace: Trace, settings: Settings) -> Grading | None:
    """Prefers the verdict under today's rubric. For many traces, use `prefetch_related("judgements")`."""
    judge, standard = traffic_judge(settings), traffic_standard(settings)
    if not (given := [each for each in trace.judgements.all() if each.passed is not None]):
        return None
    shown = next((each for each in given if each.standard == standard), given[-1])
    name = judge.name + " (earlier rubric)" * (shown.standard != standard) if judge else TRAFFIC_JUDGE
    return Grading(name, bool(shown.passed), shown.score, shown.feedback)
