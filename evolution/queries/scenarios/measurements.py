"""One variant's result on one split."""

from collections import defaultdict
from dataclasses import dataclass
from math import fsum
from statistics import fmean

from django.db.models import Sum

from evolution.core.problems import Split
from evolution.core.statistics import Estimate
from evolution.models import Run
from evolution.queries.scenarios.scores import pass_scores
from evolution.queries.search.archive import evaluations_of
from evolution.queries.search.seal import count_seen


@dataclass(frozen=True)
class Measurement:
    split: Split
    mean: Estimate | None
    errors: int
    own_errors: int
    """The errors that the mean counts as the lowest score, because the live variant has a score there."""
    scores: dict[str, float]
    """The mean of each named score, over the problems that have it."""
    cost: float | None
    """Of the evaluations behind the mean, whichever run paid for them."""
    agent_cost: float | None
    """Without the judge's."""
    seen: int


def measurement_of(run: Run, split: Split) -> Measurement:
    problems, scorers = run.problems(split), run.settings.evolution.evaluate.scorers
    rows = list(evaluations_of(run, run.best, problems).values_list("problem", "score", "scores", "cost"))
    scored = {problem for problem, score, _, _ in rows if score is not None}
    named = defaultdict(list)
    for _, score, scores, _ in rows:
        if score is not None:
            for name, value in (({scorers[0].title: score} if len(scorers) == 1 else {}) | scores).items():
                named[name].append(value)
    mean, costs = next(iter(pass_scores(run, split)), None), [cost for *_, cost in rows if cost is not None]
    agent_cost = evaluations_of(run, run.best, problems).aggregate(total=Sum("agent_cost"))["total"]
    if agent_cost is None and run.settings.evolution.runner.calls_the_task_model:
        # Any total would lack the agent's part.
        costs = []
    return Measurement(
        split=split,
        mean=mean,
        errors=len(problems) - len(scored),
        own_errors=mean.n - len(scored) if mean else 0,
        scores={name: fmean(values) for name, values in named.items()},
        cost=fsum(costs) if costs else None,
        agent_cost=agent_cost,
        seen=count_seen(run, problems),
    )
