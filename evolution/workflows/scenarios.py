"""Creating and updating a scenario from its file."""

from dataclasses import asdict, dataclass
from pathlib import Path

from django.db import transaction

from evolution.agents import scorers
from evolution.agents.evaluator import load_hooks
from evolution.core.errors import Invalid
from evolution.core.examples import Split, tidy
from evolution.core.roles import Permission
from evolution.formats.scenario_file import SPLIT_KEYS, ScenarioFile, read_scenario_file
from evolution.models import Actor, Deployment, Proposal, Scenario, Variant
from evolution.queries.access import require
from evolution.queries.deployments import live_variant
from evolution.workflows.audit import record_event
from evolution.workflows.checkpoints import look_again
from evolution.workflows.deployments import deploy
from evolution.workflows.locking import locked
from evolution.workflows.problems import deal_into_splits, replace_problems
from evolution.workflows.proposals import propose_content
from evolution.workflows.traces import redaction_hook
from evolution.workflows.variants import store_variant


@dataclass(frozen=True)
class Applied:
    scenario: Scenario
    created: bool
    changed: bool
    proposal: Proposal | None
    warnings: list[str]


def apply_file(*, actor: Actor, path: Path) -> Applied:
    file = read_scenario_file(path, check=scorers.complaint)
    try:
        load_hooks(file.settings)
    except Invalid as error:
        raise file.error(["evolution"], error) from None
    try:
        redaction_hook(file.settings)
    except Invalid as error:
        raise file.error(["traces", "redact_hook"], error) from None
    return apply_scenario(actor=actor, file=file, source=path.name)


@transaction.atomic
def apply_scenario(*, actor: Actor, file: ScenarioFile, source: str) -> Applied:
    stored = {"stored_settings": file.settings.model_dump(), "stored_applied": asdict(file.content)}
    scenario, created = Scenario.objects.get_or_create(name=file.name, defaults=stored)
    with locked(scenario):
        if not created:
            require(actor, Permission.PROPOSE, scenario)
        last_applied, before = scenario.applied, _state(scenario)
        scenario.stored_settings, scenario.stored_applied = (stored["stored_settings"], stored["stored_applied"])
        scenario.save()
        problems_changed, warnings = _store_problems(scenario, file)
        after = _state(scenario)
        if created:
            record_event(actor, "scenario.created", scenario, after=after)
            baseline = store_variant(scenario, file.content, origin=Variant.Origin.BASELINE, parent=None)
            deploy(actor, scenario, Deployment(kind=Deployment.Kind.BASELINE, variant=baseline))
            return Applied(scenario, created=True, changed=True, proposal=None, warnings=warnings)
        keys = [key for key in after if before[key] != after[key] or (key == "problems" and problems_changed)]
        if keys:
            before, after = ({key: state[key] for key in keys} for state in (before, after))
            record_event(actor, "scenario.updated", scenario, before=before, after=after)
        if "guard" in keys:
            look_again(scenario, since=None)
        # Only what the file changed is laid over the live variant, so applying again never undoes a promotion.
        live = live_variant(scenario)
        content = live.content.with_edit(before=last_applied, after=file.content)
        proposal = None
        if content.digest != live.digest:
            proposal = propose_content(actor, scenario, content, origin=Variant.Origin.FILE, note=f"Applied {source}")
        return Applied(scenario, created=False, changed=bool(keys or proposal), proposal=proposal, warnings=warnings)


def _store_problems(scenario: Scenario, file: ScenarioFile) -> tuple[bool, list[str]]:
    given = deal_into_splits(scenario, file.undivided) if file.undivided else file.splits
    splits, warnings = tidy(given)
    for split in Split:
        if given[split] and not splits[split]:
            cause = "Every problem here is also in the test split, which a search may never see."
            raise file.error(["evolution", SPLIT_KEYS[split]], cause)
    changed, more_warnings = replace_problems(scenario, splits)
    return changed, warnings + more_warnings


def _state(scenario: Scenario) -> dict[str, object]:
    sizes = {split.value: scenario.problems.in_split(split).count() for split in Split}
    return scenario.settings.model_dump(mode="json") | {"problems": sizes}
