"""What a reviewer should know before trusting a change: cautions, and must-pass results."""

from dataclasses import dataclass
from typing import Self

from django.db.models import Min

from evolution.core.problems import Split
from evolution.core.ratings.agreement import agreement_caution
from evolution.core.ratings.judges import judges_in
from evolution.core.review.concerns import Concern, shrinking_gain, text_warnings, warning
from evolution.core.review.diffs import altered_passages
from evolution.core.search.fixes import AVOIDS
from evolution.core.text import counted, shorten
from evolution.models import Proposal, Purpose, Run, Scenario, Setup, Variant
from evolution.queries.ratings.agreement import Agreements
from evolution.queries.review.copies import copied_problems
from evolution.queries.review.discussions import locked_passages
from evolution.queries.review.evidence import Comparison, compare_variants
from evolution.queries.scenarios.scores import is_outdated, latest_setup, scoring_today


def cautions_about(before: Variant, after: Variant, evidence: list[Comparison]) -> list[Concern]:
    """Lists the concerns that are only warnings."""
    scenario, old, new = after.scenario, before.components, after.components
    cautions = [*text_warnings(old, new, scenario.settings.kinds_of(old | new)), *copied_problems(before, after)]
    for passage in altered_passages(old, new, locked_passages(scenario)):
        cautions.append(warning("alters_locked", f"It alters a locked passage: “{shorten(passage, 200)}”"))
    gains = {each.split: each.result.change.value for each in evidence if each.result and not each.pending}
    if Split.TEST in gains and Split.VALIDATION in gains:
        cautions += shrinking_gain(validation=gains[Split.VALIDATION], test=gains[Split.TEST])
    if any(AVOIDS in each.scores for each in evidence):
        cautions += _fix_cautions(before, after)
    elif scenario.settings.evolution.evaluate.uses_judge:
        cautions += _judge_cautions(scenario, evidence)
    return cautions


def on_own_problems(before: Variant, after: Variant) -> list[Comparison]:
    """Compares a fix on each of its scenario's own splits that someone has measured both sides on in full."""
    setup = latest_setup(after.scenario)
    if setup is None or is_outdated(setup, scoring_today(after.scenario)):
        return []
    return [each for each in compare_variants(before, after, setup) if each.result and not each.pending]


def _fix_cautions(before: Variant, after: Variant) -> list[Concern]:
    cautions = [warning("judge_unchecked", "A judge gave these scores, and nobody has checked it. Read a few replies.")]
    if after.scenario.problems.in_use().exists() and not on_own_problems(before, after):
        text = "It was scored on its failure mode's sessions, and not on the scenario's own problems."
        cautions.append(warning("own_problems_unscored", text))
    return cautions


def _judge_cautions(scenario: Scenario, evidence: list[Comparison]) -> list[Concern]:
    """Says how well each judge behind the evidence agrees with people, or that nobody has checked."""
    scored = next((pk for each in evidence for pair in each.pairs for pk in pair.after.ids), None)
    setup = Setup.objects.filter(evaluations=scored).first() if scored else None
    if setup is None or "judge" not in setup.description:
        return []
    agreements, cautions = Agreements(scenario), []
    today = {each.title: each for each in scenario.settings.evolution.evaluate.scorers}
    for name in judges_in(setup.description):
        subject = "A judge" if name == "judge" else f"A judge, {name},"
        if name in today and agreements.is_current(today[name], setup.description):
            row = agreements.of_scorer(today[name])
            cautions.append(agreement_caution(subject, row.figures, is_simulated=row.is_simulated))
        else:
            text = f"{subject} gave these scores under an earlier rubric or model, for which no agreement is shown."
            cautions.append(warning("judge_unchecked", text))
    return cautions


@dataclass(frozen=True)
class MustPass:
    problems: int
    failed: list[int]
    unscored: list[int]
    """With no score there is nothing to show that it passes."""

    @classmethod
    def of(cls, problems: list[int], scores: dict[int, float], threshold: float) -> Self:
        failed = [problem for problem in problems if scores.get(problem, threshold) < threshold]
        return cls(len(problems), failed, unscored=[problem for problem in problems if problem not in scores])

    @property
    def shortfall(self) -> str:
        parts = [
            f"{verb} {counted(len(found), 'must-pass problem')}"
            for verb, found in (("fails", self.failed), ("has no score on", self.unscored))
            if found
        ]
        return f"It {' and '.join(parts)}." if parts else ""


def must_pass_ids(scenario: Scenario) -> list[int]:
    return list(scenario.problems.in_use().filter(must_pass=True).values_list("pk", flat=True))


def scoring_run(proposal: Proposal) -> Run | None:
    """Returns the run that scored a proposal here: in full or, failing that, on the must-pass problems alone."""
    if proposal.evidence_run and not (proposal.is_imported or proposal.fix_run):
        return proposal.evidence_run
    return proposal.runs.filter(purpose=Purpose.MUST_PASS).first()


def must_pass_results(proposal: Proposal) -> MustPass:
    """Checks a proposal on the must-pass problems. A problem that was run several times must pass every time."""
    problems = must_pass_ids(proposal.scenario)
    if not problems:
        return MustPass(problems=0, failed=[], unscored=[])
    run = scoring_run(proposal)
    setup = run.setup_id if run else None
    scored = proposal.variant.evaluations.filter(setup=setup, problem__in=problems, error="")
    worst = dict(scored.order_by().values_list("problem").annotate(Min("score")))
    return MustPass.of(problems, worst, proposal.scenario.settings.pass_threshold)
