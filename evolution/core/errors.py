"""The errors that refuse a request. Each entry point turns them into a response in one place."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from pydantic import ValidationError


class Refusal(Exception):
    """The base class of refused requests. Its message is shown to the user."""

    status = 400
    code = ""
    """Names a refusal that a program may want to tell from others of its status."""


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    """The object does not exist, or the user has no role on its scenario and must not learn that it does."""

    status = 404


class Stale(Refusal):
    """The request was made against a state that has since changed."""

    status = 409


class TooLarge(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422


class NoChange(Invalid):
    code = "no_change"


class TooFast(Refusal):
    status = 429

    def __init__(self, message: str, *, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(Refusal):
    """The server cannot do it now, and the same request may be sent again."""

    status = 503


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest known word, or else all of them."""
    choices = list(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def first_fault(error: ValidationError) -> tuple[str, str]:
    """Returns the dotted place of a pydantic model's first fault, and its cause."""
    fault = error.errors()[0]
    return ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")


@contextmanager
def as_invalid() -> Iterator[None]:
    """Refuses values that a pydantic model does not take, in the words of its first fault."""
    try:
        yield
    except ValidationError as error:
        raise Invalid(first_fault(error)[1]) from None
