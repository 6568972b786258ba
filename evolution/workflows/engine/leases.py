"""Hands a run's calls to the processes that make them, and takes their results back."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.db.models.functions import Now
from filelock import FileLock, Timeout

from evolution.agents.chat import total
from evolution.agents.evaluator import Result
from evolution.agents.reflection import Rewrite
from evolution.models import Call, Evaluation, Lease, Run
from evolution.models.runs import ACTIVE
from evolution.workflows.locking import locked
from evolution.workflows.waking import wake

LEASE_TIME = timedelta(seconds=20)


@contextmanager
def hold_lease(run: Run) -> Iterator[Lease]:
    """The file lock dies with its process, so this machine can tell at once that a holder was killed."""
    key = uuid.uuid4()
    with FileLock(_lock_path(key)):
        try:
            yield run.leases.create(id=key, expires_at=Now() + LEASE_TIME)
        finally:
            _release(run, key)


def renew(lease: Lease) -> bool:
    """Returns False if the lease was lost. Times are the database's, so workers' clocks need not agree."""
    return bool(Lease.objects.filter(pk=lease.pk).update(expires_at=Now() + LEASE_TIME))


def break_dead_leases() -> None:
    expired = set(Lease.objects.filter(expires_at__lt=Now()).values_list("pk", flat=True))
    for lease in Lease.objects.select_related("run__scenario"):
        if lease.pk in expired or _holder_is_dead(lease):
            _release(lease.run, lease.pk)


def wake_unattended_runs() -> None:
    break_dead_leases()
    for run in Run.objects.filter(status__in=ACTIVE, leases=None).order_by("id").values_list("pk", flat=True):
        wake("drive_run", run)


def claim(run: Run, lease: Lease) -> list[Call]:
    """Takes waiting calls, up to the run's concurrency across all holders."""
    with locked(run.scenario, run):
        if not run.is_active or not renew(lease):
            return []
        if run.is_spent:
            run.calls.filter(lease=None).delete()
        room = max(run.search.concurrency - run.calls.exclude(lease=None).count(), 0)
        # Another run may be paying for the same evaluation at this moment.
        in_flight = Call.objects.filter(
            **{key: OuterRef(key) for key in ("variant", "problem", "sample")},
            run__setup=run.setup_id,
            lease__isnull=False,
        )
        waiting = run.calls.filter(~Exists(in_flight), lease=None)
        calls = list(waiting.select_related("variant", "problem", "step")[:room])
        Call.objects.filter(pk__in=[call.pk for call in calls]).update(lease=lease)
        return calls


def record(run: Run, lease: Lease, answers: Sequence[tuple[Call, Result | Rewrite]]) -> None:
    """Drops any answer whose call this lease no longer holds: its new holder will record it."""
    with locked(run.scenario, run):
        held = set(lease.calls.values_list("pk", flat=True))
        for call, answer in answers:
            if call.pk not in held:
                continue
            if isinstance(answer, Rewrite):
                _record_rewrite(run, call, answer)
            else:
                _record_evaluation(run, call, answer)
            run.tokens, run.cost = total(run.tokens, answer.tokens), total(run.cost, answer.cost)
        lease.calls.filter(pk__in=[call.pk for call, _ in answers]).delete()
        run.save(update_fields=["metric_calls", "test_calls", "reflection_calls", "tokens", "cost"])


def _record_rewrite(run: Run, call: Call, rewrite: Rewrite) -> None:
    run.steps.filter(call=call).update(reply=rewrite.reply, new_text=rewrite.text, note=rewrite.flaw)
    run.reflection_calls += 1


def _record_evaluation(run: Run, call: Call, result: Result) -> None:
    subject = {"variant": call.variant, "problem": call.problem, "sample": call.sample}
    Evaluation.objects.create(run=run, setup_id=run.setup_key, **subject, **asdict(result))
    if result.score is not None:
        # Other runs that wait for this score now have it.
        Call.objects.filter(**subject, run__setup=run.setup_id, lease=None).delete()
    if call.sealed:
        run.test_calls += 1
    else:
        run.metric_calls += 1


def _release(run: Run, key: uuid.UUID) -> None:
    with locked(run.scenario, run):
        Lease.objects.filter(pk=key).delete()
        if run.is_finished:
            run.calls.filter(lease=None).delete()
    _lock_path(key).unlink(missing_ok=True)


def _holder_is_dead(lease: Lease) -> bool:
    """With no file here the holder is on another machine, and only the expiry can tell."""
    path = _lock_path(lease.pk)
    if path.exists():
        with suppress(Timeout), FileLock(path, blocking=False):
            return True
    return False


def _lock_path(key: uuid.UUID) -> Path:
    return Path(settings.DATA_DIR, "locks", f"lease-{key}")
