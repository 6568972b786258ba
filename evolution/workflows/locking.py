from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from django.db import transaction

from evolution.models import Scenario


class Owned(Protocol):
    @property
    def scenario(self) -> Scenario: ...

    @scenario.setter
    def scenario(self, scenario: Scenario) -> None: ...

    def refresh_from_db(self) -> None: ...


@contextmanager
def locked(scenario: Scenario, *others: Owned) -> Iterator[None]:
    """A transaction that has the scenario to itself, with these objects read afresh.

    Every write to a scenario takes this one lock first, so there is no order of locks to get wrong.
    """
    with transaction.atomic():
        # no_key lets rows that only point at the scenario be inserted meanwhile.
        scenario.refresh_from_db(from_queryset=Scenario.objects.select_for_update(no_key=True))
        for instance in others:
            instance.refresh_from_db()
            # Refreshing forgets what it points at.
            instance.scenario = scenario
        yield
