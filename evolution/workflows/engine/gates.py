"""Holds calls to a model within its limits, across all runs and workers."""

import math
from collections.abc import Iterable

from django.db.models.functions import Now

from evolution.core.evolution import Endpoint
from evolution.models import Call, Gate, Run

PLACE_KEPT_SECONDS = 2
# Calls may start this far ahead of an even pace, or the gaps between claims would slow a fast one.
BURST_SECONDS = 0.25


def admit(run: Run, endpoints: Iterable[Endpoint], wanted: int) -> int:
    """How many of these calls may start now. Call it in the transaction that claims them."""
    # In one order, so that two claims cannot each hold a gate that the other wants.
    limited = sorted({each.key: each for each in endpoints if each.max_in_flight or each.calls_per_minute}.items())
    if not (limited and wanted):
        return wanted
    gates = [(_locked_gate(key), endpoint) for key, endpoint in limited]
    now = Gate.objects.annotate(now=Now()).values_list("now", flat=True)[0].timestamp()
    rooms = [_room(gate, endpoint, str(run.pk), now) for gate, endpoint in gates]
    admitted = min(wanted, *rooms)
    for (gate, endpoint), room in zip(gates, rooms, strict=True):
        if room:
            gate.queue.pop(str(run.pk))
        if admitted and endpoint.calls_per_minute:
            gate.next_call_at = max(gate.next_call_at, now) + admitted * 60 / endpoint.calls_per_minute
        gate.save()
    return admitted


def _locked_gate(key: str) -> Gate:
    return Gate.objects.select_for_update().get_or_create(key=key)[0]


def _room(gate: Gate, endpoint: Endpoint, run: str, now: float) -> int:
    """Runs that wait are served in turn, or one with a long pass would keep the model to itself."""
    gate.queue = {key: asked for key, asked in gate.queue.items() if now - asked < PLACE_KEPT_SECONDS} | {run: now}
    if next(iter(gate.queue)) != run:
        return 0
    rooms = []
    if endpoint.max_in_flight:
        rooms.append(
            endpoint.max_in_flight - Call.objects.filter(models_used__contains=gate.key).exclude(lease=None).count()
        )
    if endpoint.calls_per_minute:
        ahead = max(gate.next_call_at - now, 0)
        rooms.append(math.floor((BURST_SECONDS - ahead) * endpoint.calls_per_minute / 60) + 1)
    return max(min(rooms), 0)
