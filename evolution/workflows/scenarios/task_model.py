"""A change of task model, which is a proposal of its own. Until it is approved, variants stay on the model they had."""

from django.db.models import Q

from evolution.core.content import Content
from evolution.core.review.titles import LONGEST_TITLE
from evolution.core.settings.editable import TASK
from evolution.core.settings.parameters import MODEL
from evolution.core.settings.scenario import Settings
from evolution.models import Actor, Evaluation, Proposal, Run, Scenario, Variant
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.review.proposals import Labels, close_proposal, open_proposal
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import queue_evaluation


def keeping_served_model(scenario: Scenario, settings: Settings) -> Settings:
    """Returns a scenario's next settings, with the task models that its variants run on."""
    if scenario.parent_id or _has_never_answered(scenario):
        return settings.model_copy(update={"task_models": {}})
    return settings.after(scenario.settings)


def propose_task_model(actor: Actor, scenario: Scenario, *, earlier: Settings) -> Proposal | None:
    """Proposes the live variant on the task model, if that is another than `earlier` had. Needs the scenario's lock."""
    settings, live = scenario.settings, live_variant(scenario)
    old, new, served = earlier.evolution.models, settings.evolution.models, settings.task_model(live.content)
    if not (old and new and served) or new.task.fields == old.task.fields:
        return None
    for waiting in scenario.proposals.filter(status=Proposal.Status.OPEN, key=TASK):
        close_proposal(actor, waiting, Proposal.Status.SUPERSEDED, reason="The task model was changed again.")
    if served.fields == new.task.fields:
        return None
    content = settings.canonical(live.content.updated(Content(parameters={MODEL: settings.task_name})))
    variant = store_variant(scenario, content, origin=Variant.Origin.HAND, parent=live)
    changes = (
        f"{name} from {served.fields.get(name, 'none')} to {new.task.fields.get(name, 'none')}"
        for name in served.fields | new.task.fields
        if served.fields.get(name) != new.task.fields.get(name)
    )
    note = f"The task model's settings change: {', '.join(changes)}."
    proposal = open_proposal(
        actor,
        scenario,
        variant,
        note=note,
        labels=Labels(f"Use the task model {settings.task_name}"[:LONGEST_TITLE], key=TASK),
    )
    if proposal.evidence_run is None:
        queue_evaluation(actor, proposal)
    return proposal


def model_notes(proposal: Proposal | None) -> list[str]:
    waiting = f"The new task model waits for review as {proposal}. Until then, agents and searches keep the one served."
    return [waiting] if proposal else []


def unserved_model_notes(scenario: Scenario) -> list[str]:
    """Says so if the task model's proposal is still open, or was rejected, overtaken or rolled back."""
    settings, proposal = scenario.settings, scenario.proposals.filter(key=TASK).first()
    served, models = settings.task_model(live_variant(scenario).content), settings.evolution.models
    if not (proposal and served and models) or served.fields == models.task.fields:
        return []
    return [f"Agents and searches still use {served.model}, and not the task model as it is set. See {proposal}."]


def _has_never_answered(scenario: Scenario) -> bool:
    """Says whether the model was tried in vain, as when its name is misspelt. Nothing can be measured against it."""
    if scenario.totals.exists() or Evaluation.objects.filter(variant__scenario=scenario, error="").exists():
        return False
    has_failed = Q(status__in=[Run.Status.PAUSED, Run.Status.FAILED]) | Q(evaluations__isnull=False)
    return scenario.runs.filter(has_failed).exists()
