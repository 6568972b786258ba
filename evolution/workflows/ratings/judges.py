"""Gives a judge a scenario of its own, and keeps that in step with the scenario whose judge it is."""

from dataclasses import asdict, dataclass
from itertools import count

from django.utils.text import slugify

from evolution.core.audit import AuditAction
from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.ratings.judges import Judge, judge_named, settings_for_judge, with_rubric
from evolution.core.review.rebasing import rebase
from evolution.core.roles import Permission
from evolution.core.scorers.rubrics import FAIL, PASS, RUBRIC
from evolution.core.settings.scenario import Settings
from evolution.core.text import counted
from evolution.models import Actor, Deployment, Proposal, Run, Scenario, Variant
from evolution.queries.people.access import require
from evolution.queries.ratings.judges import chosen_judge, scenario_of_judge
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.audit import record_event
from evolution.workflows.ratings.judge_problems import Intake, take_in_ratings
from evolution.workflows.review.proposals import propose_content
from evolution.workflows.rollouts.deployments import deploy
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import start_search, unfinished_search
from evolution.workflows.transactions import locked

# One input for each split, and then a few problems in each. Under ADVISED, a test can show only a large gain.
FEWEST_INPUTS, FEWEST_RATED, ADVISED = 3, 10, 100


@dataclass(frozen=True)
class Prepared:
    scenario: Scenario
    warnings: list[str]


def prepare_judge(*, actor: Actor, scenario: Scenario, name: str | None = None) -> Prepared:
    """Finds or creates the scenario of a judge, with today's ratings as its problems.

    While it has an unfinished search, its problems stay as they are, so that the search can go on.
    """
    require(actor, Permission.RUN, scenario)
    with locked(scenario):
        judge = chosen_judge(scenario, name)
        own = scenario_of_judge(scenario, judge) or _create(actor, scenario, judge)
        if unfinished_search(own):
            return Prepared(own, [])
        intake = take_in_ratings(actor, own)
        _require_enough(intake)
    warnings = [intake.note] if intake.note else []
    if (rated := len(intake.cases)) < ADVISED:
        warnings.append(f"With {rated} rated outputs, the test can show only a large gain. Rate {ADVISED} or more.")
    return Prepared(own, warnings)


def start_judge_search(*, actor: Actor, scenario: Scenario, name: str | None = None) -> tuple[Run, list[str]]:
    """Starts a search for a better rubric, or returns the unfinished one. Also returns any warnings."""
    with locked(scenario):
        prepared = prepare_judge(actor=actor, scenario=scenario, name=name)
        run = unfinished_search(prepared.scenario) or start_search(actor=actor, scenario=prepared.scenario)
    return run, prepared.warnings


def _create(actor: Actor, parent: Scenario, judge: Judge) -> Scenario:
    content, stem = Content({RUBRIC: judge.rubric}), f"{parent.name[:40]}-{slugify(judge.name)[:18] or 'judge'}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    own = Scenario.objects.create(
        name=next(name for name in names if not Scenario.objects.filter(name=name).exists()),
        parent=parent,
        judge_name=judge.name,
        stored_settings=settings_for_judge(parent.settings, judge).model_dump(),
        stored_applied=asdict(content),
    )
    record_event(actor, AuditAction.SCENARIO_CREATED, own, after={"judge": judge.name, "of": parent.name})
    baseline = store_variant(own, content, origin=Variant.Origin.BASELINE, parent=None)
    deploy(actor, own, Deployment(kind=Deployment.Kind.BASELINE, variant=baseline))
    return own


def _require_enough(intake: Intake) -> None:
    rated, inputs = len(intake.cases), len({case.input_key for case in intake.cases})
    if rated < FEWEST_RATED or inputs < FEWEST_INPUTS:
        raise Invalid(
            f"Evolving a rubric takes ratings of {FEWEST_RATED} different outputs, for {FEWEST_INPUTS} inputs or more. "
            f"It has {rated:,}, for {counted(inputs, 'input')}. Rate some more first. {intake.note}".strip()
        )
    for verdict in (PASS, FAIL):
        if all(case.example.expected == verdict for case in intake.cases):
            raise Invalid(
                f"People {verdict}ed every rated output, so the best rubric would {verdict} everything. "
                "Rate some of the other kind first."
            )


def with_live_rubrics(scenario: Scenario, settings: Settings) -> Settings:
    """Returns a file's settings, with the live rubric of each judge that has a scenario."""
    for own in scenario.judge_scenarios.all():
        settings = with_rubric(settings, own.judge_name, live_variant(own).components[RUBRIC])
    return settings


def follow_file(
    actor: Actor, scenario: Scenario, *, earlier: Settings, in_file: Settings, source: str
) -> tuple[list[str], Proposal | None]:
    """Brings the judges' scenarios in line with an applied file, and returns what to tell the operator.

    A rubric that the file changed is proposed, as a changed component is, and that proposal is returned too.
    Needs the scenario's lock.
    """
    notes, proposal = [], None
    follow_settings(actor, scenario)
    for own in scenario.judge_scenarios.all():
        if (judge := judge_named(in_file, own.judge_name)) is None:
            notes.append(f"The file has no judge {own.judge_name!r} any more, so the rubric of {own} is not used.")
            continue
        live, content, before = live_variant(own), Content({RUBRIC: judge.rubric}), judge_named(earlier, judge.name)
        merged = rebase(content, made_to=own.applied, onto=live.content)
        own.stored_applied = asdict(content)
        own.save(update_fields=["stored_applied"])
        is_new = merged.content.digest != live.digest
        if is_new or before is None or before.sees_transcript != judge.sees_transcript:
            take_in_ratings(actor, own)
        if content.digest != live.digest:
            notes.append(f"The rubric in force for {judge.name} is {live} of the scenario {own}, and not the file's.")
        if is_new:
            proposal = propose_content(actor, own, merged, origin=Variant.Origin.FILE, note=f"Applied {source}")
            notes.append(f"The file's change to that rubric waits for review, as proposal {proposal.pk}.")
    return notes, proposal


def follow_settings(actor: Actor, scenario: Scenario) -> None:
    """Gives the judges' scenarios this one's models, budget and review policy. Needs the scenario's lock."""
    for own in scenario.judge_scenarios.all():
        if (judge := judge_named(scenario.settings, own.judge_name)) is None:
            continue
        derived, before = settings_for_judge(scenario.settings, judge), own.settings.model_dump(mode="json")
        kept = {"generation": own.settings.generation, "simulated": own.settings.simulated or derived.simulated}
        own.stored_settings = derived.model_copy(update=kept).model_dump()
        after = own.settings.model_dump(mode="json")
        if keys := [key for key in after if before[key] != after[key]]:
            own.save(update_fields=["stored_settings"])
            before, after = ({key: state[key] for key in keys} for state in (before, after))
            record_event(actor, AuditAction.SCENARIO_UPDATED, own, before=before, after=after)
