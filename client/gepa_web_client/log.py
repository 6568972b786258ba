"""The client's log, which a fault that repeats must not flood."""

import logging
import time

REPEAT_SECONDS = 60

# No NullHandler: in an agent that never set up logging, a refused token must still reach standard error.
logger = logging.getLogger("gepa_web_client")


class Log:
    def __init__(self, scenario: str) -> None:
        self._scenario = scenario
        self._said_at: dict[str, float] = {}

    def say(self, level: int, message: str) -> None:
        logger.log(level, "gepa-web %s: %s", self._scenario, message)

    def complain(self, level: int, topic: str, message: str) -> None:
        """At most once a minute for each topic."""
        now = time.monotonic()
        if topic not in self._said_at or now - self._said_at[topic] >= REPEAT_SECONDS:
            self._said_at[topic] = now
            self.say(level, message)
