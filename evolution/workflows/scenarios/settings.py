"""Changes a scenario's settings from a page, and keeps those changes when a file is applied."""

from collections.abc import Mapping
from typing import Any

from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.content import Content
from evolution.core.errors import Invalid, Stale
from evolution.core.roles import Permission
from evolution.core.seen import Seen, require_unchanged
from evolution.core.settings import editable
from evolution.core.settings.parameters import MODEL
from evolution.core.settings.scenario import Settings
from evolution.core.text import counted, storable_json
from evolution.formats.scenarios.scenario_file import ScenarioFile
from evolution.models import Actor, Proposal, Run, Scenario
from evolution.models.runs import UNFINISHED
from evolution.queries.people.access import require, require_unarchived
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.scenarios.settings import page_values, with_page_values
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.ratings.judges import follow_settings, with_live_rubrics
from evolution.workflows.rollouts.checkpoints import recount
from evolution.workflows.rollouts.environments import release_undeclared
from evolution.workflows.scenarios.task_model import keeping_served_model, model_notes, propose_task_model
from evolution.workflows.traffic.standards import save_and_recount
from evolution.workflows.transactions import locked

NEW_STANDARD = (
    "The judge of traffic has another rubric, model or pass mark, so its earlier verdicts no longer count as outcomes."
)


def change_settings(
    *, actor: Actor, scenario: Scenario, values: Mapping[str, Any], seen: Seen | None, reason: str
) -> list[str] | None:
    """Changes these settings. Returns what follows from that, or None if they had these values already.

    `seen` has the values that the actor started from. A setting that someone has changed since is refused.
    """
    require(actor, Permission.MANAGE, scenario)
    require_own_settings(scenario)
    with locked(scenario):
        require_unarchived(scenario)
        earlier, current = scenario.settings, page_values(scenario)
        after = {key: value for key, value in values.items() if key not in current or value != current[key]}
        for key, value in after.items():
            editable.check_change(key, value)
        if not (after := storable_json(after)):
            return None
        before = {key: current[key] for key in after}
        _require_changeable(scenario, before, seen)
        reason, settings = require_reason(reason), with_page_values(earlier, after, None)
        _require_workable(scenario, settings)
        scenario.page_settings = scenario.page_settings | after
        notes = store_settings(scenario, settings)
        if with_live_rubrics(scenario, settings) != settings:
            notes.append("The judge keeps the rubric that is live in its own scenario, since that changes by review.")
        if earlier.evolution.models != settings.evolution.models:
            before, after = before | audited_models(earlier), after | audited_models(settings)
        record_event(actor, AuditAction.SETTINGS_CHANGED, scenario, reason=reason, before=before, after=after)
        follow_settings(actor, scenario)
        release_undeclared(actor, scenario)
        notes += _consequences(scenario, earlier)
        return notes + model_notes(propose_task_model(actor, scenario, earlier=earlier)) + serving_warnings(scenario)


def store_settings(scenario: Scenario, settings: Settings) -> list[str]:
    """Saves the scenario with these settings, and counts its traffic again as they require. Needs its lock."""
    earlier, began = scenario.settings, timezone.now()
    notes = save_and_recount(scenario, with_live_rubrics(scenario, keeping_served_model(scenario, settings)))
    if settings.guard != earlier.guard:
        recount(scenario, since=None)
    return [*notes, NEW_STANDARD] if scenario.standards.last_change(after=began) else notes


def audited_models(settings: Settings) -> dict[str, Any]:
    models = settings.evolution.models
    return {"evolution.models": models and models.model_dump(mode="json", exclude_defaults=True)}


def serving_warnings(scenario: Scenario) -> list[str]:
    names = ", ".join(name for name, _, _ in current_deployment(scenario).differences_from(scenario.settings))
    warning = f"Searches now use other request settings than agents are served ({names}), until the next approval."
    return [warning] if names else []


def require_own_settings(scenario: Scenario) -> None:
    if scenario.parent:
        raise Invalid(f"{scenario} is the scenario of a judge, and takes its settings from {scenario.parent}.")


def _require_changeable(scenario: Scenario, current: Mapping[str, Any], seen: Seen | None) -> None:
    if owned := [key for key in scenario.file_keys if key in current]:
        how = "Change that in the file." if scenario.has_file else "Send the scenario again with that change."
        raise Stale(f"The scenario's file owns {', '.join(owned)}, so nothing was saved. {how}")
    require_unchanged(seen, current)


def _require_workable(scenario: Scenario, settings: Settings) -> None:
    earlier, scoring = scenario.settings, settings.evolution.evaluate
    if settings.evolution.models is None and (earlier.evolution.models or settings.traces.judge):
        raise Invalid("Choose the model that answers.")
    is_same_scorer = scoring.name == earlier.evolution.evaluate.name
    is_reworded = is_same_scorer and scoring != earlier.evolution.evaluate
    if is_reworded and with_live_rubrics(scenario, settings) != settings:
        own = " or ".join(each.name for each in scenario.judge_scenarios.all())
        raise Invalid(f"This rubric changes only by review. Propose the change in the scenario {own}.")
    if not is_same_scorer:
        for problem in scenario.problems.in_use().iterator():
            if cause := scoring.why_unscorable(problem.example):
                # The cause may quote the expected answer, and the test split is sealed.
                shown = "" if problem.in_test else cause
                raise Invalid(f"The {scoring.name} scorer cannot score problem {problem.pk}. {shown}".strip())
    if removed := earlier.alternatives.keys() - settings.alternatives.keys():
        # Such a variant would send the alternative's name to the task model's address.
        deployment, waiting = current_deployment(scenario), scenario.proposals.filter(status=Proposal.Status.OPEN)
        served = [deployment.variant, deployment.stable, *(pin.variant for pin in scenario.pins.all())]
        for variant in (*served, *(proposal.variant for proposal in waiting)):
            if (name := variant.parameters.get(MODEL)) in removed:
                raise Invalid(f"{variant} is served or proposed, and runs on {name}, so that alternative must stay.")


def _consequences(scenario: Scenario, earlier: Settings) -> list[str]:
    notes = [
        f"Run {run.pk} keeps the settings that it began with, until it is paused and resumed."
        for run in scenario.runs.filter(kind=Run.Kind.REFLECT, status__in=UNFINISHED)
        if run.is_active and earlier.evolution != scenario.settings.evolution
    ]
    if _scored_by(earlier) != _scored_by(scenario.settings):
        waiting = scenario.proposals.filter(status=Proposal.Status.OPEN).count()
        again = f" Score {counted(waiting, 'open proposal')} again before you decide." if waiting else ""
        notes.append(f"Earlier scores came from another model or scorer, and are not mixed with new ones.{again}")
    return notes


def _scored_by(settings: Settings) -> list[object]:
    """Returns those parts of a setup that a page can change."""
    evolution = settings.evolution
    called = filter(None, [settings.task_model(Content()), evolution.endpoints.get("judge")])
    return [evolution.evaluate.identity, *(each.identity for each in (*called, *settings.alternatives.values()))]


def with_page_settings(scenario: Scenario, file: ScenarioFile) -> tuple[Settings, list[str]]:
    """Returns a file's settings with those from pages that it does not give, and says which it overrides."""
    values = {key: editable.value_at(scenario.settings, key) for key in scenario.page_settings}
    kept = {key: value for key, value in values.items() if key not in file.given}
    try:
        settings = editable.with_values(file.settings, kept) if kept else file.settings
    except Invalid as refusal:
        raise Invalid(
            f"The file does not fit what was set on the Settings page ({', '.join(kept)}). {refusal}"
        ) from None
    lost = [key for key in file.keys if key in values and values[key] != editable.value_at(settings, key)]
    return settings, [f"The file now owns {key}, and replaces what was set on a page." for key in lost]
