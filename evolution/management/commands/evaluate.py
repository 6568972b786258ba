from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from evolution.core.problems import Split
from evolution.core.spending import money
from evolution.core.text import counted
from evolution.management.base import ScenarioCommand
from evolution.management.foreground import carry_out
from evolution.models import SYSTEM, Run, Scenario
from evolution.queries.estimates import Estimates
from evolution.queries.people.access import variant_named
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.measurements import Measurement, measurement_of
from evolution.workflows.search.measurements import measure_variant
from evolution.workflows.search.plans import data_warnings
from evolution.workflows.search.runs import cancel_run


class Command(ScenarioCommand):
    help = "Scores one variant on a whole split, in the foreground. Stored scores are reused."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--variant", metavar="ID", help="By default the live one.")
        parser.add_argument("--split", choices=[split.value for split in Split], default=Split.VALIDATION.value)
        parser.add_argument("--dry-run", action="store_true", help="Say what it would cost, and call no model.")

    def act(self, scenario: Scenario, *, variant: str | None, split: str, dry_run: bool, **_: Any) -> None:
        chosen = variant_named(scenario, variant) if variant else live_variant(scenario)
        if not scenario.settings.evolution.can_evaluate:
            scenario.settings.evolution.require_models()
        self.warn(data_warnings(scenario.settings, chosen))
        estimate = Estimates(scenario, chosen).of(scenario.problems.in_split(Split(split)).count())
        if dry_run:
            self.document(estimate)
            self.report(str(estimate))
            return
        self.note(str(estimate))
        run = carry_out(measure_variant(actor=SYSTEM, variant=chosen, split=Split(split), foreground=True), self.note)
        if run.status != Run.Status.SUCCEEDED:
            cause = f"Run {run.pk} did not finish. {run.cause} What it scored is kept for the next time."
            if not run.is_finished:
                cancel_run(actor=SYSTEM, run=run)
            raise CommandError(cause)
        result = measurement_of(run, Split(split))
        self.document(_document(run, result))
        if result.mean is None:
            raise CommandError(f"No {split} problem could be scored.")
        self.report(*_report(run, result))


def _document(run: Run, result: Measurement) -> dict[str, Any]:
    mean = result.mean
    return {
        "score": mean and mean.value,
        "low": mean and mean.low,
        "high": mean and mean.high,
        "n": mean.n if mean else 0,
        "errors": result.errors,
        "scores": result.scores,
        "cost": result.cost,
        "agent_cost": result.agent_cost,
        "currency": run.settings.currency,
        "model": run.setup.model_of(run.best) if run.setup else None,
        "variant": run.best.name,
        "split": result.split,
        "seen": result.seen,
        "run": run.pk,
        "metric_calls": run.metric_calls,
        "simulated": run.settings.is_simulated,
    }


def _report(run: Run, result: Measurement) -> list[str]:
    assert result.mean is not None
    mean, simulated = result.mean, " (simulated)" if run.settings.is_simulated else ""
    score = mean.with_interval("{:.3f}".format)
    lines = [f"{run.best} scores {score} on {counted(mean.n, f'{result.split} problem')}{simulated}."]
    if len(result.scores) > 1:
        lines += [f"  {name}: {value:.3f}" for name, value in result.scores.items()]
    if result.errors:
        lines.append(f"{counted(result.errors, 'problem')} could not be scored.")
    if result.own_errors:
        lines.append(f"The live variant has a score on {result.own_errors:,} of them, which count as the lowest.")
    if result.seen:
        lines.append(f"A search has seen {result.seen:,} of these, so a variant that it found may score too high.")
    currency, has_judge = run.settings.currency, run.settings.evolution.evaluate.uses_judge
    cost = "" if result.cost is None else f" These evaluations cost {money(result.cost, currency)} in all."
    if has_judge and result.cost and result.agent_cost:
        cost += f" Of that, the agent's own calls cost {money(result.agent_cost, currency)}."
    return [*lines, f"Run {run.pk} made {counted(run.metric_calls, 'new metric call')}.{cost}"]
