"""Holds calls to a model within its limits, across all runs and workers."""

import math
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models.functions import Now

from evolution.core.evolution import Endpoint
from evolution.models import Call, Gate

PLACE_KEPT_SECONDS, LONGEST_WAIT_SECONDS = 2, 10
# Calls may start this far ahead of an even pace, or the gaps between claims would slow a fast one.
BURST_SECONDS = 0.25


@contextmanager
def turn_at(endpoint: Endpoint, *, wanted: int) -> Iterator[int]:
    """For calls outside any run. Waits a little, and says how many may be made inside the block."""
    holder, deadline = uuid.uuid4().hex, time.monotonic() + LONGEST_WAIT_SECONDS
    # Long enough for every attempt, and an end all the same if this process is killed.
    lasting = (endpoint.retries + 2) * endpoint.timeout
    while True:
        with transaction.atomic():
            admitted = admit(holder, [endpoint], wanted, lent_for=lasting)
        if admitted or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    try:
        yield admitted
    finally:
        with transaction.atomic():
            for gate in Gate.objects.select_for_update().filter(key=endpoint.key):
                gate.loans.pop(holder, None)
                gate.save()


def admit(holder: str, endpoints: Iterable[Endpoint], wanted: int, *, lent_for: float = 0) -> int:
    """How many of these calls may start now. Call it in the transaction that claims them."""
    # In one order, so that two claims cannot each hold a gate that the other wants.
    limited = sorted({each.key: each for each in endpoints if each.max_in_flight or each.calls_per_minute}.items())
    if not (limited and wanted):
        return wanted
    gates = [(_locked_gate(key), endpoint) for key, endpoint in limited]
    now = Gate.objects.annotate(now=Now()).values_list("now", flat=True)[0].timestamp()
    rooms = [_room(gate, endpoint, holder, now) for gate, endpoint in gates]
    admitted = min(wanted, *rooms)
    for (gate, endpoint), room in zip(gates, rooms, strict=True):
        if room:
            gate.queue.pop(holder)
        if admitted and lent_for:
            gate.loans[holder] = admitted, now + lent_for
        if admitted and endpoint.calls_per_minute:
            gate.next_call_at = max(gate.next_call_at, now) + admitted * 60 / endpoint.calls_per_minute
        gate.save()
    return admitted


def _locked_gate(key: str) -> Gate:
    return Gate.objects.select_for_update().get_or_create(key=key)[0]


def _room(gate: Gate, endpoint: Endpoint, holder: str, now: float) -> int:
    """Those who wait are served in turn, or a run with a long pass would keep the model to itself."""
    gate.queue = {key: asked for key, asked in gate.queue.items() if now - asked < PLACE_KEPT_SECONDS} | {holder: now}
    gate.loans = {key: (calls, until) for key, (calls, until) in gate.loans.items() if until > now}
    if next(iter(gate.queue)) != holder:
        return 0
    rooms: list[int] = []
    if endpoint.max_in_flight:
        leased = Call.objects.filter(models_used__contains=gate.key).exclude(lease=None).count()
        rooms.append(endpoint.max_in_flight - leased - sum(calls for calls, _ in gate.loans.values()))
    if endpoint.calls_per_minute:
        ahead = max(gate.next_call_at - now, 0)
        rooms.append(math.floor((BURST_SECONDS - ahead) * endpoint.calls_per_minute / 60) + 1)
    return max(min(rooms), 0)
