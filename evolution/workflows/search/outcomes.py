"""How a run went, in plain words, and what to try next."""

from collections import Counter
from dataclasses import dataclass, field, replace

from django.db.models import Count, Min, Q, QuerySet

from evolution.core.problems import Split
from evolution.core.search.race import FEWEST_RACED
from evolution.core.search.state import Record
from evolution.core.text import counted, shorten
from evolution.models import Evaluation, Run, Step
from evolution.queries.failures.modes import DiagnosisProgress
from evolution.queries.rollouts.deployments import declined_ids
from evolution.queries.search.remote import process_owners, wait_for_a_process
from evolution.workflows.engine.strategies import strategy_for
from evolution.workflows.search.options import SearchOptions

ADVICE = {
    Step.Outcome.PERFECT: "Most steps found no failure. Add harder training problems, or raise minibatch_size.",
    Step.Outcome.LOST: (
        "Most changes did no better than what they changed. Try a stronger reflection model, "
        "feedback that says why an answer is wrong, or more problems."
    ),
    Step.Outcome.UNCHANGED: "Reflection had nothing new to try. Try a stronger model, or check the expected answers.",
    Step.Outcome.UNUSABLE: "Most reflections could not be used.",
    Step.Outcome.DECLINED: "The search kept reaching variants that were turned down. Try another seed or new problems.",
    Step.Outcome.UNSCORED: "Most steps could not be scored.",
}
MOST_NAMED = 5
LIMITS = (Run.End.BUDGET, Run.End.TOKENS, Run.End.COST, Run.End.REFLECTIONS)
NOTHING_TRIED = "It could try no change, so there may still be something to gain."
TO_CONFIRM_A_FIX = "Edits did better at first, but that did not hold. Diagnose more sessions, to have more to test on."
TO_FIND_A_SAVING = "Let it lose more score, or try another priced model under evolution.models.alternatives."


@dataclass(frozen=True)
class FailedProblem:
    """A problem on which a run stored an error, with the first such evaluation."""

    evaluation: Evaluation
    times: int

    @property
    def error(self) -> str:
        """Returns the error, unless it could quote a test problem to someone who has not opened it."""
        is_sealed = self.evaluation.problem.in_test
        return "It is a test problem, so its evaluation has the error." if is_sealed else self.evaluation.error

    def __str__(self) -> str:
        problem, others = self.evaluation.problem, self.times - 1
        name = f"Problem {problem.pk}" + ("" if problem.in_test else f" (“{shorten(problem.input, 80)}”)")
        again = f", or in {counted(others, 'other evaluation')}" if others else ""
        return f"{name} could not be scored for {self.evaluation.variant}{again}. {shorten(self.error, 500)}"


@dataclass(frozen=True)
class Outcome:
    summary: str
    advice: list[str]
    failed: list[FailedProblem] = field(default_factory=list)
    """The problems that failed most often."""
    failed_count: int = 0

    @property
    def failures(self) -> list[str]:
        unnamed = self.failed_count - len(self.failed)
        return [*map(str, self.failed), *([f"{counted(unnamed, 'more problem')} had errors."] if unnamed else [])]


def outcome_of(run: Run) -> Outcome:
    outcome = Outcome(delay_of(run), []) if run.is_active else _ending(run)
    errors = run.evaluations.exclude(error="").values("problem").annotate(times=Count("id"), first=Min("id"))
    counts = list(errors.order_by("-times", "first").values_list("first", "times"))
    named = dict(counts[:MOST_NAMED])
    first = Evaluation.objects.select_related("problem", "variant").defer("transcript").in_bulk(named)
    failed = [FailedProblem(first[pk], times) for pk, times in named.items()]
    return replace(outcome, advice=outcome.advice + _to_approve(run), failed=failed, failed_count=len(counts))


def delay_of(run: Run) -> str:
    """Says what holds up the run's calls at this moment, if anything does."""
    if waiting := wait_for_a_process(run):
        return waiting
    return run.leases.exclude(delay="").values_list("delay", flat=True).first() or ""


def _ending(run: Run) -> Outcome:
    if run.kind == Run.Kind.DIAGNOSE:
        progress = DiagnosisProgress.of(run)
        return Outcome(run.cause or progress.summary, progress.advice)
    if run.status != Run.Status.SUCCEEDED:
        return Outcome(run.cause, [])
    if run.kind == Run.Kind.TUNE:
        return Outcome(run.cycle["reason"], [])
    if run.kind == Run.Kind.IMPORT:
        return Outcome(f"{run.get_end_display()}. {run.cause}".strip(), [])
    never_began = run.kind != Run.Kind.REFLECT or run.phase == Run.Phase.BASELINE
    if run.end in (Run.End.TOKENS, Run.End.COST) and never_began:
        return Outcome(f"It reached {run.end} before the live variant was scored.", [f"Raise {run.end}."])
    if run.end == Run.End.BUDGET and never_began:
        needed = len(run.problems(Split.VALIDATION))
        summary = f"The budget of {counted(run.max_metric_calls, 'metric call')} could not pay for validation."
        return Outcome(summary, [f"Raise max_metric_calls. Scoring one variant takes up to {needed:,}."])
    ended = f"{run.get_end_display()}."
    if run.kind != Run.Kind.REFLECT:
        return Outcome(ended, [])
    if run.proposal_id and run.fixes_id:
        return Outcome(f"It wrote {run.best} against {run.fixes}.", _to_waste_less(run))
    if run.proposal_id:
        return Outcome(f"It found {run.best}, which {_merit(run)}. {ended}", _to_waste_less(run) + _to_go_on(run))
    outcomes = set(run.steps.values_list("outcome", flat=True)) - {Step.Outcome.STOPPED}
    if outcomes == {Step.Outcome.UNUSABLE}:
        return Outcome(NOTHING_TRIED, _to_find_something(run))
    if not (outcomes or run.cause) and run.end in LIMITS:
        return Outcome(f"{NOTHING_TRIED} {ended}", _to_find_something(run) + _to_go_on(run))
    if run.within is not None:
        summary = run.cause or f"It found nothing cheaper that stays within {run.within:g} of the live score."
        return Outcome(f"{summary} {ended}", [TO_FIND_A_SAVING, *_to_go_on(run)])
    summary = run.cause or "It found nothing better than the live variant."
    return Outcome(f"{summary} {ended}", _to_find_something(run) + _to_go_on(run))


def _merit(run: Run) -> str:
    if run.within is not None:
        return "is the cheapest that seemed to score well enough"
    # A move is proposed even if it loses to the live variant.
    if model := SearchOptions.of(run).model:
        return f"is its best on {model}"
    return strategy_for(run.search).wording.merit


def scored_problems(run: Run) -> list[int]:
    """Lists the validation problems behind the run's start and best scores."""
    if run.kind == Run.Kind.REFLECT:
        return strategy_for(run.search).scored_problems(run)
    return run.problems(Split.VALIDATION)


def _to_go_on(run: Run) -> list[str]:
    stopped = run.steps.filter(parent=run.best_id, outcome=Step.Outcome.STOPPED)
    last = stopped.values_list("state", flat=True).last() if run.end == Run.End.BUDGET else None
    if last and (record := Record(**last)).surveyed >= FEWEST_RACED and not record.failures:
        passed = f"{run.best} passed all {record.surveyed:,} training problems that it was run on"
        return [f"{passed}, so a larger budget could find only rare failures."]
    if run.end in LIMITS:
        limit = "its budget" if run.end == Run.End.BUDGET and run.own_budget else run.end
        return [f"To search further, run again or raise {limit}. What was scored is not paid for twice."]
    return []


def _to_approve(run: Run) -> list[str]:
    is_found = run.kind == Run.Kind.REFLECT and run.proposal and run.proposal.is_open
    owners = process_owners(run, run.start, run.best) if is_found else []
    if not owners or run.scenario.settings.review.self_approval:
        return []
    return [
        f"Its agent was run by {' and '.join(owners)}, so someone else must approve it. If you work alone, "
        'let authors approve in the review policy, or give review={"self_approval": True} to the SDK\'s create.'
    ]


def _to_waste_less(run: Run) -> list[str]:
    causes = Counter(run.steps.filter(outcome=Step.Outcome.UNUSABLE).values_list("note", flat=True))
    if causes.total() * 4 <= run.reflection_calls:
        return []
    return [f"{causes.total()} of {run.reflection_calls} reflections could not be used. {causes.most_common(1)[0][0]}"]


def _to_find_something(run: Run) -> list[str]:
    if run.end == Run.End.NO_FAILURES and run.steps.filter(outcome=Step.Outcome.KEPT).exists():
        # It was an edited variant that passed everything, and not the live one.
        return [TO_CONFIRM_A_FIX if run.fixes_id else strategy_for(run.search).wording.unconfirmed]
    if run.end == Run.End.NO_FAILURES and run.fixes_id:
        return ["The live variant has not made this mistake since its last fix, in traffic or in a replay."]
    if run.end == Run.End.NO_FAILURES:
        return ["A search learns from failures in training. Add training problems that the live variant gets wrong."]
    if run.end == Run.End.PERFECT:
        return ["These problems leave nothing to gain. Add ones that the live variant gets wrong."]
    advice = (
        _to_mend_the_agent(run.evaluations.all(), "evaluation")
        or _to_mend_the_agent(run.evaluations.exclude(variant=run.start_id), "child evaluation")
        or _to_mend_the_steps(run)
    )
    if declined := len(declined_ids(run.scenario)):
        advice.append(f"It skipped {counted(declined, 'variant')} that people rejected or rolled back.")
    return advice


def _to_mend_the_agent(evaluations: QuerySet[Evaluation], noun: str) -> list[str]:
    """Gives the cause, if most of these evaluations had nothing to score."""
    silent = Q(error="", output="", score__lte=0)
    counts = evaluations.aggregate(
        made=Count("id"), errors=Count("id", filter=~Q(error="")), silent=Count("id", filter=silent)
    )
    if 2 * (counts["errors"] + counts["silent"]) <= counts["made"]:
        return []
    made = counted(counts["made"], noun)
    if counts["errors"] >= counts["silent"]:
        return [f"{counts['errors']:,} of {made} ended in an error. Fix its cause, and run again."]
    feedback = evaluations.filter(silent, problem__in_test=False).values_list("feedback", flat=True).first()
    return [f"The agent gave no answer in {counts['silent']:,} of {made}. The first: {shorten(feedback or '', 300)}"]


def _to_mend_the_steps(run: Run) -> list[str]:
    known = ADVICE | {Step.Outcome.KEPT: strategy_for(run.search).wording.unconfirmed}
    # A race of examples or of a parameter says nothing about reflection.
    rewrites = run.steps.filter(outcome__in=known).exclude(request="", child__isnull=False)
    steps = list(rewrites.values_list("outcome", "note"))
    if not steps:
        return []
    [(commonest, _)] = Counter(outcome for outcome, _ in steps).most_common(1)
    advice = known[Step.Outcome(commonest)]
    if commonest not in (Step.Outcome.UNUSABLE, Step.Outcome.UNSCORED):
        return [advice, *_to_waste_less(run)]
    [(cause, _)] = Counter(note for outcome, note in steps if outcome == commonest).most_common(1)
    return [f"{advice} {cause}".strip()]
