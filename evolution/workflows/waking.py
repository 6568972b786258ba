import logging

from celery import current_app
from django.db import transaction

logger = logging.getLogger(__name__)


def wake(task: str) -> None:
    """Tells a worker that there is work in the database, once that is committed.

    A message that cannot be sent is only logged, since workers also look for the same work unbidden.
    """

    def send() -> None:
        try:
            # retry=False covers only the publishing. Connecting has retries of its own.
            with current_app.connection_for_write(transport_options={"max_retries": 0}) as broker:
                current_app.send_task(f"evolution.{task}", retry=False, connection=broker)
        except Exception as error:
            logger.warning("No worker could be woken for %s: %r", task, error)

    transaction.on_commit(send)
