import sys
from argparse import ArgumentParser
from contextlib import nullcontext
from typing import Any

from django.core.management import CommandError
from django.urls import reverse

from evolution.core.errors import Stale
from evolution.core.spending import money
from evolution.core.text import counted
from evolution.management.base import ScenarioCommand
from evolution.management.foreground import require_success, search_in_foreground
from evolution.models import SYSTEM, Doubt, Run, Scenario
from evolution.queries.installation import public_address
from evolution.queries.people.access import scenario_for
from evolution.queries.review.blockers import Findings
from evolution.queries.review.conclusions import conclusion_as_text
from evolution.schemas.runs import plan_document, run_document
from evolution.workflows.ratings.judges import prepare_judge
from evolution.workflows.search.options import DEFAULT_SCORE_LOSS, SearchOptions
from evolution.workflows.search.outcomes import outcome_of
from evolution.workflows.search.plans import SearchPlan, plan_search
from evolution.workflows.search.runs import BudgetChoice, budget_choice, resume_run, unfinished_search
from evolution.workflows.transactions import rolled_back

OPTIONS = ("variant", "model", "cheaper", "within", "budget", "fix")


class Command(ScenarioCommand):
    help = "Searches for a better or cheaper variant in the foreground, or resumes an unfinished search."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--fix", type=int, metavar="MODE", help="Fix this failure mode, by its number.")
        parser.add_argument("--seed", type=int, help="In place of the scenario's seed.")
        parser.add_argument("--from", dest="variant", metavar="ID", help="Begin at this variant, and not the live one.")
        parser.add_argument("--model", metavar="ALTERNATIVE", help="Move to this model, and mend what breaks.")
        parser.add_argument("--cheaper", action="store_true", help="Seek the cheapest variant within a margin.")
        parser.add_argument(
            "--within", type=float, help=f"The score that it may lose. By default {DEFAULT_SCORE_LOSS}."
        )
        parser.add_argument("--budget", type=int, metavar="CALLS", help="In place of max_metric_calls, for this run.")
        parser.add_argument("--dry-run", action="store_true", help="Print the plan, and call no model.")
        parser.add_argument(
            "--new-budget", action="store_true", help="If a change rules out resuming, start with a whole budget."
        )
        parser.add_argument("--judge", action="store_true", help="Evolve the judge's rubric against people's ratings.")
        parser.add_argument("--scorer", metavar="NAME", help="With --judge, which of several judges.")

    def act(self, scenario: Scenario, *, judge: bool, scorer: str | None, **options: Any) -> None:
        if scorer and not judge:
            raise CommandError("--scorer names a judge, so it goes with --judge.")
        if not judge:
            return self.search(scenario, **options)
        with rolled_back() if options["dry_run"] else nullcontext():
            prepared = prepare_judge(actor=SYSTEM, scenario=scenario, name=scorer)
            self.warn(prepared.warnings)
            return self.search(scenario_for(SYSTEM, prepared.scenario.name), **options)

    def search(self, scenario: Scenario, *, seed: int | None, dry_run: bool, new_budget: bool, **given: Any) -> None:
        options = SearchOptions.asked(**{key: given[key] for key in OPTIONS})
        earlier = unfinished_search(scenario)
        is_resuming = earlier is not None and options == SearchOptions() and not dry_run
        plan = plan_search(
            scenario, seed=seed, options=SearchOptions.of(earlier) if earlier and is_resuming else options
        )
        self.warn(plan.all_warnings)
        if dry_run:
            self.show_plan(plan)
            return
        if (
            earlier
            and not is_resuming
            and (earlier.first_parent.content, earlier.within, earlier.own_budget, earlier.fixes)
            != (plan.content, plan.allowed_score_loss, plan.own_budget, plan.fixes)
        ):
            raise Stale(
                f"Run {earlier.pk} is {earlier.status}, and was started with other options. "
                f"Resume it with `gepa-web optimize {scenario}`, or cancel it on its page."
            )
        if earlier and (choice := budget_choice(earlier)):
            self.settle_budget(earlier, choice, is_new=new_budget)
        self.note(str(plan.estimate))
        run = search_in_foreground(scenario, seed=seed, options=options, note=self.note)
        self.document(run_document(run))
        require_success(run)
        self.report(*_report(run))

    def settle_budget(self, earlier: Run, choice: BudgetChoice, *, is_new: bool) -> None:
        """Replaces a search that cannot be resumed. It gets a whole budget only if someone asks for that."""
        if not is_new and sys.stdin.isatty():
            self.note(f"Run {earlier.pk} cannot be resumed, and has {choice.left:,} metric calls left.")
            is_new = self.confirm(f"Spend a new budget of {choice.new:,} instead?")
        run = resume_run(actor=SYSTEM, run=earlier, foreground=True, new_budget=is_new)
        budget = "a new budget of" if is_new else "what was left, as --new-budget was not given:"
        self.note(f"Run {earlier.pk} was cancelled. {earlier.cause}")
        self.note(f"Run {run.pk} takes its place, with {budget} {run.max_metric_calls:,} metric calls.")

    def show_plan(self, plan: SearchPlan) -> None:
        nothing = {"status": "dry_run", "metric_calls": 0, "reflection_calls": 0, "proposal": None}
        self.document(nothing | plan_document(plan).model_dump(mode="json"))
        self.report(*(f"{label + ':':17} {value}" for label, value in plan.summary().items()))
        self.report(f"\nOne request, for a training problem, exactly as it will be sent:\n{plan.request}")


def _report(run: Run) -> list[str]:
    outcome = outcome_of(run)
    calls = f"{run.metric_calls:,} metric calls, {run.test_calls:,} test calls"
    cost = "" if run.cost is None else f" They cost {money(run.cost, run.settings.currency)}."
    lines = [outcome.summary, f"Spent {calls} and {counted(run.reflection_calls, 'reflection')}.{cost}"]
    if run.proposal:
        findings = Findings(run.proposal)
        lines.append(conclusion_as_text(findings))
        if trade := findings.trade_at_todays_traffic:
            lines += (f"  {each}" for each in trade.details)
        lines += (f"Blocker: {each.text}" for each in findings.blockers)
        lines.append(f"Review it at {public_address()}{run.proposal.get_absolute_url()} while `gepa-web serve` runs.")
    if doubts := Doubt.objects.open().filter(step__run=run).count():
        address = public_address() + reverse("doubts", args=[run.scenario.name])
        lines.append(f"It doubts {counted(doubts, 'expected answer')}. See {address}")
    return lines + outcome.advice
