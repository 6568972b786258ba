from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.urls import reverse

from evolution.core.spending import money
from evolution.core.statistics import Estimate
from evolution.core.text import counted
from evolution.management.base import ScenarioCommand
from evolution.management.foreground import carry_out, require_success
from evolution.models import SYSTEM, FailureMode, Run, Scenario
from evolution.queries.estimates import Estimates
from evolution.queries.failures.modes import Failures
from evolution.queries.failures.plans import DEFAULT_SESSIONS, DiagnosisPlan, plan_diagnosis
from evolution.queries.installation import public_address
from evolution.schemas.failures import diagnosis_document
from evolution.workflows.failures.diagnoses import start_diagnosis, unfinished_diagnosis
from evolution.workflows.search.outcomes import outcome_of
from evolution.workflows.search.runs import resume_run


class Command(ScenarioCommand):
    help = "Finds failure modes in a scenario's traffic, or resumes an unfinished diagnosis."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--sessions", type=int, default=DEFAULT_SESSIONS, help="How many to read, at most.")
        parser.add_argument("--dry-run", action="store_true", help="Say what it would cost, and call no model.")

    def act(self, scenario: Scenario, *, sessions: int, dry_run: bool, **_: Any) -> None:
        if dry_run:
            self.show_plan(plan_diagnosis(scenario, sessions=sessions))
            return
        if earlier := unfinished_diagnosis(scenario):
            run = resume_run(actor=SYSTEM, run=earlier, foreground=True)
            self.note(f"Resuming {run}. {Estimates(scenario).of_the_rest(run)}")
        else:
            self.note(str(plan_diagnosis(scenario, sessions=sessions)))
            run = start_diagnosis(actor=SYSTEM, scenario=scenario, sessions=sessions, foreground=True)
        self.warn(run.warnings)
        outcome = outcome_of(carry_out(run, self.note))
        self.document(diagnosis_document(run))
        require_success(run)
        cost = "" if run.cost is None else f" It cost {money(run.cost, run.settings.currency)}."
        self.report(outcome.summary + cost, *outcome.advice, *_report(run))

    def show_plan(self, plan: DiagnosisPlan) -> None:
        self.warn(plan.warnings)
        nothing = {"status": "dry_run", "unread": 0, "cost": 0, "failure_modes": []}
        counts = {"sessions": len(plan.sessions), "picked": len(plan.picked)}
        self.document(nothing | counts, estimate=plan.estimate.model_dump(), warnings=plan.warnings)
        self.report(str(plan))


def _report(run: Run) -> Iterator[str]:
    failures, name = Failures(run.scenario), run.scenario.name
    if rate := failures.rate:
        simulated = " (simulated)" if run.settings.is_simulated else ""
        sessions = counted(rate.n, "session") + (" since the last fix," if failures.since else "")
        yield f"Of {sessions} read at random, {_share(rate)} had a material mistake{simulated}."
        yield failures.basis
    for each in failures.modes:
        if each.mode.status != FailureMode.Status.DISMISSED:
            facts = [*([_share(each.rate)] if each.rate else []), f"seen in {counted(each.sessions, 'session')}"]
            yield f"\n{each.mode.pk:>3}. {each.mode.title}: {', '.join(facts)}. {each.mode.get_fixable_display()}."
            yield f"     {each.mode.test}"
            if each.fix and each.fix.is_in_force:
                yield f"     {each.mode.get_status_display()}. {each.fix}"
    if loose := failures.examples(None).count():
        yield f"\n{counted(loose, 'other mistake')} fitted no failure mode."
    yield f"\nSee them at {public_address()}{reverse('failures', args=[name])} while `gepa-web serve` runs."


def _share(rate: Estimate) -> str:
    return f"{rate.value:.1%} ({rate.low:.1%} to {rate.high:.1%})"
