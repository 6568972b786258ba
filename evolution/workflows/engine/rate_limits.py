"""Keeps calls to a model within its rate limits, across all runs and workers."""

import math
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models.functions import Now

from evolution.core.settings.models import Endpoint
from evolution.models import Call, RateLimiter

PLACE_KEPT_SECONDS, LONGEST_WAIT_SECONDS = 2, 10
# Calls may start this far ahead of an even pace, or the gaps between claims would slow a fast one.
BURST_SECONDS = 0.25


@contextmanager
def reserve_calls(endpoint: Endpoint, *, wanted: int) -> Iterator[int]:
    """Reserves capacity for calls outside any run. Waits briefly, and yields how many may be made inside the block."""
    holder, deadline = uuid.uuid4().hex, time.monotonic() + LONGEST_WAIT_SECONDS
    # Long enough for every attempt, but it still expires if this process is killed.
    lasting = (endpoint.retries + 2) * endpoint.timeout
    while True:
        with transaction.atomic():
            admitted = admit(holder, [endpoint], wanted, reserved_for=lasting)
        if admitted or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    try:
        yield admitted
    finally:
        with transaction.atomic():
            for limiter in RateLimiter.objects.select_for_update().filter(key=endpoint.key):
                limiter.reservations.pop(holder, None)
                limiter.save()


def admit(holder: str, endpoints: Iterable[Endpoint], wanted: int, *, reserved_for: float = 0) -> int:
    """Returns how many of these calls may start now. Call it in the transaction that claims them."""
    # Locked in a fixed order, so that two claims cannot deadlock.
    limited = sorted({each.key: each for each in endpoints if each.is_limited}.items())
    if not (limited and wanted):
        return wanted
    limiters = [(_locked_limiter(key), endpoint) for key, endpoint in limited]
    now = RateLimiter.objects.annotate(now=Now()).values_list("now", flat=True)[0].timestamp()
    rooms = [_room(limiter, endpoint, holder, now) for limiter, endpoint in limiters]
    admitted = min(wanted, *rooms)
    for (limiter, endpoint), room in zip(limiters, rooms, strict=True):
        if room:
            limiter.queue.pop(holder)
        if admitted and reserved_for:
            limiter.reservations[holder] = admitted, now + reserved_for
        if admitted and endpoint.calls_per_minute:
            limiter.next_call_at = max(limiter.next_call_at, now) + admitted * 60 / endpoint.calls_per_minute
        limiter.save()
    return admitted


def _locked_limiter(key: str) -> RateLimiter:
    return RateLimiter.objects.select_for_update().get_or_create(key=key)[0]


def _room(limiter: RateLimiter, endpoint: Endpoint, holder: str, now: float) -> int:
    """Returns how many calls this holder may start.

    Waiting holders are served in turn, or a run with a long pass would keep the model to itself.
    """
    limiter.queue = {key: asked for key, asked in limiter.queue.items() if now - asked < PLACE_KEPT_SECONDS}
    limiter.queue[holder] = now
    limiter.reservations = {key: (calls, until) for key, (calls, until) in limiter.reservations.items() if until > now}
    if next(iter(limiter.queue)) != holder:
        return 0
    rooms: list[int] = []
    if endpoint.max_in_flight:
        leased = Call.objects.filter(models_used__contains=limiter.key).exclude(lease=None).count()
        rooms.append(endpoint.max_in_flight - leased - sum(calls for calls, _ in limiter.reservations.values()))
    if endpoint.calls_per_minute:
        ahead = max(limiter.next_call_at - now, 0)
        rooms.append(math.floor((BURST_SECONDS - ahead) * endpoint.calls_per_minute / 60) + 1)
    return max(min(rooms), 0)
