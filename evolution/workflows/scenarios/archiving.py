"""Archives and restores a scenario, with its judges' scenarios. Neither changes what agents are served."""

from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.roles import Permission
from evolution.models import Actor, Run, Scenario
from evolution.models.runs import UNFINISHED
from evolution.queries.people.access import require
from evolution.queries.rollouts.deployments import current_deployment
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.scenarios.named_models import update_named_models
from evolution.workflows.search.runs import end_run
from evolution.workflows.transactions import locked


def archive_scenario(*, actor: Actor, scenario: Scenario, reason: str) -> None:
    """Archives a scenario, and cancels its unfinished runs. Its open proposals wait until it is restored."""
    _require_may_archive(actor, scenario)
    with locked(scenario):
        if scenario.archived_at:
            raise Stale(f"{scenario} is archived already.")
        if (current := current_deployment(scenario)).is_canary:
            raise Stale(f"{current.variant} is a canary. Widen it to 100% or roll it back before you archive.")
        reason, now = require_reason(reason), timezone.now()
        for each in (scenario, *scenario.judge_scenarios.all()):
            unfinished = list(each.runs.filter(status__in=UNFINISHED))
            for run in unfinished:
                end_run(actor, run, Run.Status.CANCELLED, cause=f"{actor.username} archived the scenario.")
            each.archived_at = now
            each.save(update_fields=["archived_at"])
            after = {"runs_cancelled": [run.pk for run in unfinished]}
            record_event(actor, AuditAction.SCENARIO_ARCHIVED, each, reason=reason, after=after)


def restore_scenario(*, actor: Actor, scenario: Scenario) -> None:
    _require_may_archive(actor, scenario)
    with locked(scenario):
        if not scenario.archived_at:
            raise Stale(f"{scenario} is not archived.")
        for each in (scenario, *scenario.judge_scenarios.all()):
            each.archived_at = None
            each.save(update_fields=["archived_at"])
            record_event(actor, AuditAction.SCENARIO_RESTORED, each)
    scenario.refresh_from_db()
    update_named_models(scenario)


def _require_may_archive(actor: Actor, scenario: Scenario) -> None:
    require(actor, Permission.MANAGE, scenario)
    if scenario.parent:
        raise Invalid(f"{scenario} is the scenario of a judge, and is archived and restored with {scenario.parent}.")
