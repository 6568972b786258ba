"""The ways a request is turned down. Each entrance turns them into a response in one place."""

from collections.abc import Iterable
from difflib import get_close_matches


class Refusal(Exception):
    """Its message is written for the person who asked."""

    status = 400


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    """Also the answer for someone with no role on a scenario, who may not learn that it exists."""

    status = 404


class Stale(Refusal):
    """The request was made against a state that has since changed."""

    status = 409


class TooLarge(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422


class TooFast(Refusal):
    status = 429


class Unavailable(Refusal):
    """The server cannot do it now, and the same request may be sent again."""

    status = 503


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = list(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."
