"""Stores failure modes, and what reviewers decide about them.

The audit log can never be erased, so its events name a mode by its number and hold none of its words.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.utils import timezone

from evolution.agents.diagnosis import component_meant
from evolution.agents.session_diagnosis import MOST_MODES
from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.review.diffs import WORD
from evolution.core.roles import Permission
from evolution.core.seen import Seen, require_unchanged
from evolution.core.settings.notices import Occasion
from evolution.core.text import storable
from evolution.core.traffic.findings import Group
from evolution.models import SYSTEM, Actor, FailureMode, Occurrence, Run, Scenario
from evolution.queries.failures.fixes import shipped_fixes
from evolution.queries.people.access import require
from evolution.workflows.audit import record_event
from evolution.workflows.rollouts.notices import notify
from evolution.workflows.transactions import locked

LONGEST_NAME, LONGEST_TEST = 200, 1_000
# Past `MOST_MODES`, it takes this many findings to make another.
FINDINGS_FOR_ONE_MORE = 3


def store_groups(run: Run, groups: Sequence[Group]) -> None:
    """Puts each group's occurrences under the mode that it matches, or under a new one. Needs the scenario's lock."""
    modes = run.scenario.failure_modes
    for group in sorted(groups, key=lambda group: -len(group.findings)):
        mode, occurrences = _matching(group, list(modes.all())), Occurrence.objects.filter(pk__in=group.findings)
        if mode is None and len(group.findings) < FINDINGS_FOR_ONE_MORE and modes.unresolved().count() >= MOST_MODES:
            continue
        mode = mode or modes.create(fixable=group.fixable, component=_component_of(run, group))
        if not mode.name and group.name.strip():
            mode.name, mode.test = _line(group.name)[:LONGEST_NAME].rstrip("."), _line(group.test)[:LONGEST_TEST]
            mode.save(update_fields=["name", "test"])
            mode.sources.set([*occurrences.values_list("reading__session", flat=True), *_sessions_in(mode)])
        occurrences.update(mode=mode.survivor)


def _sessions_in(mode: FailureMode) -> list[int]:
    return list(mode.occurrences.exclude(description="").values_list("reading__session", flat=True))


def _matching(group: Group, modes: Sequence[FailureMode]) -> FailureMode | None:
    """Finds the mode that a group names by its number, or repeats word for word."""
    name, test = _words(group.name), _words(group.test)
    alike = [mode for mode in modes if (name and _words(mode.name) == name) or (test and _words(mode.test) == test)]
    return next(iter([mode for mode in modes if mode.pk == group.existing] or alike), None)


def _words(text: str) -> list[str]:
    return WORD.findall(text.casefold().rstrip("."))


def _component_of(run: Run, group: Group) -> str:
    names = run.settings.rewritable(run.start.components)
    meant = component_meant(group.component, names)
    return meant if group.fixable == "prompt" and meant in names else ""


def follow_fixes(scenario: Scenario) -> None:
    """Closes each mode that its fix made clearly rarer, and reopens each that has returned. Needs the lock."""
    for fix in shipped_fixes(scenario.rollouts.all()):
        mode, is_undone, link = fix.mode, not fix.is_in_force, fix.mode.get_absolute_url()
        if mode.status == FailureMode.Status.CLOSED:
            if is_undone or fix.has_returned(since=mode.watched_since or fix.rollout.started_at):
                reason = "Its fix was rolled back." if is_undone else "It is clearly more common again."
                _move(SYSTEM, mode, FailureMode.Status.OPEN, AuditAction.MODE_REOPENED, reason)
                notify(scenario, Occasion.WARNING, title=f"{scenario} has {mode} again", text=reason, link=link)
        elif mode.status != FailureMode.Status.DISMISSED and not is_undone and fix.is_rarer(since=mode.watched_since):
            _move(SYSTEM, mode, FailureMode.Status.CLOSED, AuditAction.MODE_CLOSED, str(fix))


def _move(actor: Actor, mode: FailureMode, status: str, action: AuditAction, reason: str = "") -> FailureMode:
    if mode.status != status:
        record_event(actor, action, mode, reason=reason, before={"status": mode.status}, after={"status": status})
        mode.status = status
        if action in (AuditAction.MODE_CLOSED, AuditAction.MODE_REOPENED):
            mode.watched_since = timezone.now()
        mode.save(update_fields=["status", "watched_since"])
    return mode


def confirm_mode(*, actor: Actor, mode: FailureMode) -> FailureMode:
    """Says that a mode is a real mistake. It also brings back one that was dismissed."""
    with _reviewing(actor, mode):
        return _move(actor, mode, FailureMode.Status.CONFIRMED, AuditAction.MODE_CONFIRMED)


def dismiss_mode(*, actor: Actor, mode: FailureMode, reason: str = "") -> FailureMode:
    """Says that a mode is no mistake. Later diagnoses still match their findings to it, so it does not come back."""
    with _reviewing(actor, mode):
        return _move(actor, mode, FailureMode.Status.DISMISSED, AuditAction.MODE_DISMISSED, reason)


def rename_mode(
    *, actor: Actor, mode: FailureMode, name: str, test: str | None = None, seen: Seen | None = None
) -> FailureMode:
    with _reviewing(actor, mode):
        before = {"name": mode.name, "test": mode.test}
        after = {"name": _line(name), "test": mode.test if test is None else _line(test)}
        if not 0 < len(after["name"]) <= LONGEST_NAME:
            raise Invalid(f"Give a name of up to {LONGEST_NAME} characters.")
        if test is not None and not 0 < len(after["test"]) <= LONGEST_TEST:
            raise Invalid(f"Give a test of up to {LONGEST_TEST:,} characters.")
        if changed := [field for field in before if before[field] != after[field]]:
            require_unchanged(seen, before)
            mode.name, mode.test = after["name"], after["test"]
            mode.save(update_fields=changed)
            record_event(actor, AuditAction.MODE_RENAMED, mode, after={"changed": changed})
    return mode


def merge_mode(*, actor: Actor, mode: FailureMode, into: int) -> FailureMode:
    """Moves a mode's occurrences to another, now and in later diagnoses. Returns that other."""
    with _reviewing(actor, mode):
        target = mode.scenario.failure_modes.unmerged().exclude(pk=mode.pk).filter(pk=into).first()
        if target is None:
            raise Invalid(f"Choose another failure mode of {mode.scenario}, and one that has not been merged.")
        mode.occurrences.update(mode=target)
        mode.merged.update(merged_into=target)
        mode.merged_into = target
        mode.save(update_fields=["merged_into"])
        record_event(actor, AuditAction.MODE_MERGED, mode, after={"into": target.pk})
    return target


@contextmanager
def _reviewing(actor: Actor, mode: FailureMode) -> Iterator[None]:
    require(actor, Permission.CURATE, mode.scenario)
    with locked(mode.scenario, mode):
        if mode.merged_into_id:
            raise Stale(f"Failure mode {mode.pk} has been merged into failure mode {mode.merged_into_id}.")
        yield


def _line(text: str) -> str:
    return " ".join(storable(text).split())
