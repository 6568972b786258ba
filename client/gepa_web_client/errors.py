"""What can go wrong. The command line prints these; an agent sees all but NoVariant only in its log."""

import logging
import time

REPEAT_SECONDS = 60

# No NullHandler: in an agent that never set up logging, a refused token must still reach standard error.
logger = logging.getLogger("gepa_web_client")


class Fault(Exception):
    """Its message is for a person."""


class NoVariant(Fault):
    """A request was asked for, and the server has never said what to send."""


class Refused(Fault):
    """The address, token or scenario is wrong, and will be until someone mends it."""


class Invalid(Fault):
    """What was given will never be accepted as it is."""


class NoChange(Invalid):
    """What was proposed is live already."""


class Unavailable(Fault):
    """The same request may work later."""


class Conflict(Unavailable):
    """It does not fit the state that the scenario or the run is in."""


class Crashed(Unavailable):
    """The server failed on this request, which may or may not be the cause."""


def printable(text: str) -> str:
    """Keeps a model's or a customer's words from driving the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else " " for each in text)


class Log:
    """The client's log, which a fault that repeats must not flood."""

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
