"""Sets a scenario's stored scores aside, so that everything is scored again."""

from dataclasses import dataclass

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.roles import Permission
from evolution.core.text import counted
from evolution.models import Actor, Proposal, Run, Scenario
from evolution.models.runs import UNFINISHED
from evolution.queries.people.access import require
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.search.runs import end_run, queue_evaluation
from evolution.workflows.transactions import locked


@dataclass(frozen=True)
class Generation:
    generation: int
    cancelled_runs: list[int]
    evidence_runs: list[int]
    """The runs that score the open proposals again."""

    def __str__(self) -> str:
        return (
            f"Generation {self.generation} has begun, and uses no earlier score. "
            f"Cancelled {counted(len(self.cancelled_runs), 'unfinished run')}, "
            f"and queued the scoring of {counted(len(self.evidence_runs), 'open proposal')}."
        )


def start_generation(*, actor: Actor, scenario: Scenario, reason: str, current: int | None = None) -> Generation:
    """Starts a new generation of the setup. Earlier scores are kept, but not used again.

    If `current` is given, it must still be the scenario's generation, so that a repeated request discards nothing.
    """
    require(actor, Permission.RUN, scenario)
    with locked(scenario):
        reason, earlier = require_reason(reason), scenario.settings.generation
        if current not in (None, earlier):
            raise Stale(f"{scenario} is at generation {earlier} by now, so nothing was set aside.")
        if not scenario.settings.evolution.can_evaluate:
            raise Invalid(f"{scenario} has no task model, so nothing can be scored again.")
        scenario.stored_settings = scenario.stored_settings | {"generation": earlier + 1}
        scenario.save(update_fields=["stored_settings"])
        before, after = {"generation": earlier}, {"generation": earlier + 1}
        record_event(actor, AuditAction.SCORES_SET_ASIDE, scenario, reason=reason, before=before, after=after)
        # A revision rests on comments and a diagnosis on sessions, and not on scores.
        unfinished = list(
            scenario.runs.filter(status__in=UNFINISHED).exclude(kind__in=[Run.Kind.REVISE, Run.Kind.DIAGNOSE])
        )
        for run in unfinished:
            end_run(actor, run, Run.Status.CANCELLED, cause=f"Its scores were set aside by {actor.username}.")
        queued = [queue_evaluation(actor, each) for each in scenario.proposals.filter(status=Proposal.Status.OPEN)]
    return Generation(earlier + 1, [run.pk for run in unfinished], [run.pk for run in queued if run])
