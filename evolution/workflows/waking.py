from celery import current_app
from django.db import transaction


def wake(task: str, *arguments: int) -> None:
    """Tells a worker that there is work in the database, once that is committed.

    A message that cannot be sent is only logged, since the sweep finds the same work.
    """

    def send() -> None:
        current_app.send_task(f"evolution.{task}", arguments, retry=False)

    transaction.on_commit(send, robust=True)
