"""Creates a scenario, updates it from its file, and sets its review policy."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

from django.db import transaction

from evolution.agents.evaluator import load_hooks
from evolution.agents.hooks import load_redactor
from evolution.agents.runners import RUNNERS
from evolution.core.audit import AuditAction
from evolution.core.content import Content, check_lengths
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Example, Split
from evolution.core.requests import request_warnings
from evolution.core.review.rebasing import Clash, Merged, rebase
from evolution.core.roles import Permission, Role
from evolution.core.seen import Seen, require_unchanged
from evolution.core.settings.editable import STRATEGY
from evolution.core.settings.scenario import Review, Settings
from evolution.core.structured import why_malformed
from evolution.formats.scenarios.scenario_file import ScenarioFile, read_scenario_file
from evolution.formats.scenarios.yaml_document import Keys
from evolution.models import Actor, Deployment, Proposal, Scenario, User, Variant
from evolution.queries.people.access import require, require_may_create, require_unarchived
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.people.accounts import grant_role
from evolution.workflows.ratings.judges import follow_file, follow_settings
from evolution.workflows.review.proposals import propose_content
from evolution.workflows.rollouts.deployments import deploy
from evolution.workflows.rollouts.environments import release_undeclared
from evolution.workflows.scenarios.data_files import Placement, Sync, plan_sync, without_first_prompt, write_batch
from evolution.workflows.scenarios.settings import (
    require_own_settings,
    serving_warnings,
    store_settings,
    with_page_settings,
)
from evolution.workflows.scenarios.task_model import model_notes, propose_task_model, unserved_model_notes
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.traffic.imports import Imported, import_traces
from evolution.workflows.transactions import locked

ATTEMPTS = 3
BAD_ROWS_NAMED = 5
GAP_SECONDS = 0.02


class _Overtaken(Exception):
    """Another apply wrote to the scenario after this one had read it."""


class NameTaken(Stale):
    pass


@dataclass(frozen=True)
class Applied:
    scenario: Scenario
    created: bool
    changed: bool
    proposal: Proposal | None
    warnings: list[str]
    imported: Imported | None = None


def apply_file(*, actor: Actor, path: Path) -> Applied:
    file = read_scenario_file(path)
    checks: list[tuple[Keys, Callable[[Settings], object]]] = [
        (["evolution"], Settings.require_prices),
        (["evolution"], load_hooks),
        (["evolution", "runner"], RUNNERS[file.settings.evolution.runner.name].version),
        (["traces", "redact_hook"], load_redactor),
    ]
    for keys, check in checks:
        try:
            check(file.settings)
        except Invalid as error:
            raise file.error(keys, error) from None
    if file.log and not (file.log.exists() or Scenario.objects.filter(name=file.name).exists()):
        raise file.error(["log"], f"There is no file {file.log}.")
    return with_log(actor, apply_scenario(actor=actor, file=file, source=path.name), file.log)


def with_log(actor: Actor, applied: Applied, log: Path | IO[bytes] | None) -> Applied:
    """Imports a log's new traces. The scenario stands if that fails, since a log may be moved once it has been read."""
    if log is None:
        return applied
    try:
        imported = import_traces(actor=actor, scenario=applied.scenario, sources=[log])
    except Invalid as error:
        return replace(applied, warnings=[*applied.warnings, f"The log was not read. {error}"])
    faults = [*imported.warnings, *map(str, imported.bad_rows[:BAD_ROWS_NAMED])]
    changed = applied.changed or bool(imported.accepted or imported.completed)
    return replace(applied, changed=changed, warnings=[*applied.warnings, *faults], imported=imported)


def apply_scenario(*, actor: Actor, file: ScenarioFile, source: str, founder: User | None = None) -> Applied:
    """Creates or updates a scenario. With a `founder`, it must be new, and they become its admin.

    A file that changes more than a batch of problems takes several transactions, and no run starts between them.
    """
    check_lengths(file.content)
    file = without_first_prompt(file)
    for _ in range(ATTEMPTS):
        with suppress(_Overtaken):
            applied = _apply(actor, file, source, founder)
            return replace(applied, warnings=[*applied.warnings, *_request_warnings(applied.scenario, file)])
    raise Stale(f"Another apply of {file.name} is under way. Try again when it has ended.")


def _apply(actor: Actor, file: ScenarioFile, source: str, founder: User | None) -> Applied:
    scenario = Scenario.objects.filter(name=file.name).first()
    if scenario and founder:
        raise NameTaken(f"There is a scenario named {file.name} already.")
    if scenario:
        require(actor, Permission.CURATE, scenario)
        require_own_settings(scenario)
        # These refuse a file before any of its problems is stored.
        policy_after_apply(actor, scenario, file.settings.review)
        with_page_settings(scenario, file)
        if STRATEGY not in file.given:
            file = replace(file, settings=file.settings.with_search(strategy=scenario.settings.evolution.gepa.strategy))
    sync = plan_sync(scenario, file)
    batches, created = sync.batches, scenario is None
    if scenario is None:
        with transaction.atomic():
            scenario = _create(actor, file, sync, founder)
            _write(scenario, batches.pop(0), sync.variables, is_last=not batches)
    while batches:
        with transaction.atomic():
            was_half_applied = scenario.is_half_applied
            _write(scenario, batches.pop(0), sync.variables, is_last=not batches)
            if not (batches or created):
                return _update(actor, scenario, file, sync, source, was_half_applied=was_half_applied)
        # SQLite's lock has no queue, so other writers need a gap in which to take it.
        time.sleep(GAP_SECONDS)
    return Applied(scenario, created=True, changed=True, proposal=None, warnings=sync.warnings)


def _create(actor: Actor, file: ScenarioFile, sync: Sync, founder: User | None) -> Scenario:
    stored = {"stored_settings": file.settings.model_dump(), "stored_applied": asdict(file.content)}
    owners = {"file_keys": file.keys, "page_settings": file.page_settings}
    scenario, created = Scenario.objects.get_or_create(name=file.name, defaults=stored | owners)
    if not created:
        raise _Overtaken
    record_event(actor, AuditAction.SCENARIO_CREATED, scenario, after=_state(scenario, sync.sizes_after))
    baseline = store_variant(scenario, file.content, origin=Variant.Origin.BASELINE, parent=None)
    deploy(actor, scenario, Deployment(kind=Deployment.Kind.BASELINE, variant=baseline))
    if founder:
        grant_role(founder, founder, Role.ADMIN, scenario)
    return scenario


def _write(scenario: Scenario, batch: list[Placement], variables: set[str], *, is_last: bool) -> None:
    """Takes the scenario's lock for the rest of the caller's transaction, and writes a batch of problems."""
    planned_on = scenario.data_revision
    with locked(scenario):
        require_unarchived(scenario)
        if scenario.data_revision != planned_on:
            raise _Overtaken
        write_batch(scenario, batch, variables)
        scenario.data_revision += bool(batch)
        scenario.is_half_applied = not is_last
        scenario.save(update_fields=["data_revision", "is_half_applied"])


def _update(
    actor: Actor, scenario: Scenario, file: ScenarioFile, sync: Sync, source: str, *, was_half_applied: bool
) -> Applied:
    last_applied, before = scenario.applied, _state(scenario, sync.sizes_before)
    earlier = scenario.settings
    kept = {
        "review": policy_after_apply(actor, scenario, file.settings.review),
        "generation": scenario.settings.generation,
        "request_version": max(scenario.settings.request_version, file.settings.request_version),
    }
    settings, overridden = with_page_settings(scenario, file)
    on_pages = {key: value for key, value in scenario.page_settings.items() if key not in file.given}
    scenario.page_settings = file.page_settings | on_pages
    scenario.stored_applied, scenario.file_keys = asdict(file.content), file.keys
    warnings = sync.warnings + overridden + store_settings(scenario, settings.model_copy(update=kept))
    after, problems_changed = _state(scenario, sync.sizes_after), bool(sync.placements) or was_half_applied
    keys = [key for key in after if before[key] != after[key] or (key == "problems" and problems_changed)]
    if keys:
        before, after = ({key: state[key] for key in keys} for state in (before, after))
        record_event(actor, AuditAction.SCENARIO_UPDATED, scenario, before=before, after=after)
    rubric_notes, rubric_proposal = follow_file(actor, scenario, earlier=earlier, in_file=file.settings, source=source)
    release_undeclared(actor, scenario)
    # Only what the file changed is applied to the live variant, so applying again never undoes a promotion.
    live = live_variant(scenario)
    merged = _kept_valid(rebase(file.content, made_to=last_applied, onto=live.content), file, live)
    proposal = None
    if merged.content.digest != live.digest:
        proposal = propose_content(actor, scenario, merged, origin=Variant.Origin.FILE, note=f"Applied {source}")
    model_proposal = propose_task_model(actor, scenario, earlier=earlier)
    proposal, warnings = (
        proposal or model_proposal or rubric_proposal,
        warnings + (model_notes(model_proposal) or unserved_model_notes(scenario)) + rubric_notes,
    )
    return Applied(scenario, created=False, changed=bool(keys or proposal), proposal=proposal, warnings=warnings)


def _kept_valid(merged: Merged, file: ScenarioFile, live: Variant) -> Merged:
    """Takes the file's text, as a clash, wherever the merged text is not valid for its kind."""
    texts = {
        name: file.content.components[name]
        for name, kind in file.settings.kinds_of(merged.content.components).items()
        if name in file.content.components and why_malformed(merged.content.components[name], kind)
    }
    clashes = [Clash("components", name, None, live.components.get(name), text) for name, text in texts.items()]
    others = [clash for clash in merged.clashes if not any(map(clash.overlaps, clashes))]
    return Merged(merged.content.updated(Content(texts)), others + clashes)


def _request_warnings(scenario: Scenario, file: ScenarioFile) -> list[str]:
    warnings = request_warnings(file.settings, file.content, chain(file.unsplit, *file.splits.values()))
    return warnings + serving_warnings(scenario)


def create_scenario(
    *,
    actor: User,
    name: str,
    content: Content,
    examples: list[Example],
    settings: Settings,
    chosen: dict[str, Any],
    log: IO[bytes] | None = None,
) -> Applied:
    """Creates a scenario from the web form, on which the `chosen` settings were given. Its creator is its admin."""
    require_may_create(actor)
    file = ScenarioFile(
        name=name,
        content=content,
        settings=settings,
        splits={split: [] for split in Split},
        unsplit=examples,
        error=lambda _keys, cause: Invalid(str(cause)),
        page_settings=chosen,
    )
    return with_log(actor, apply_scenario(actor=actor, file=file, source="a page", founder=actor), log)


def _state(scenario: Scenario, sizes: dict[str, int]) -> dict[str, object]:
    return scenario.settings.model_dump(mode="json") | {"problems": sizes}


def set_review_policy(
    *, actor: Actor, scenario: Scenario, review: Review, reason: str, seen: Seen | None = None
) -> None:
    require(actor, Permission.MANAGE, scenario)
    require_own_settings(scenario)
    with locked(scenario):
        reason, earlier = require_reason(reason), scenario.settings.review
        require_unchanged(seen, earlier.model_dump())
        if review == earlier:
            raise Invalid("Nothing was changed.")
        scenario.applied_review = scenario.applied_review or earlier.model_dump()
        scenario.stored_settings = scenario.stored_settings | {"review": review.model_dump()}
        scenario.save()
        before, after = earlier.model_dump(), review.model_dump()
        record_event(actor, AuditAction.POLICY_CHANGED, scenario, reason=reason, before=before, after=after)
        follow_settings(actor, scenario)


def policy_after_apply(actor: Actor, scenario: Scenario, in_file: Review) -> Review:
    """Returns the review policy to use after `apply`. An admin's policy is kept until the file's policy changes."""
    if scenario.applied_review and Review(**scenario.applied_review) == in_file:
        return scenario.settings.review
    if in_file != scenario.settings.review:
        require(actor, Permission.MANAGE, scenario)
    scenario.applied_review = {}
    return in_file
