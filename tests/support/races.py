from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from django.db import connection

from evolution.core.errors import Refusal


def race(*actions):
    """Starts the actions together, each on its own connection. Returns each one's result or refusal."""
    start = Barrier(len(actions))

    def run(action):
        try:
            connection.ensure_connection()
            start.wait()
            return action()
        except Refusal as refusal:
            return refusal
        finally:
            connection.close()

    with ThreadPoolExecutor(len(actions)) as threads:
        return list(threads.map(run, actions))
