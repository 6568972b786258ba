from collections.abc import Iterator
from contextlib import contextmanager

from django.db import models, transaction

from evolution.models import Scenario


@contextmanager
def locked(scenario: Scenario, *others: models.Model) -> Iterator[None]:
    """A transaction that has the scenario to itself, with these objects read afresh.

    Every write to a scenario takes this one lock first, so there is no order of locks to get wrong.
    """
    with transaction.atomic():
        # no_key lets rows that only point at the scenario be inserted meanwhile.
        scenario.refresh_from_db(from_queryset=Scenario.objects.select_for_update(no_key=True))
        for instance in others:
            instance.refresh_from_db()
        yield
