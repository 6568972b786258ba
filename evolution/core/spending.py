"""What the ledger records of a call to a model."""

from dataclasses import dataclass
from enum import StrEnum

CHARACTERS_IN_A_TOKEN = 4


class Role(StrEnum):
    """The part that a model played."""

    AGENT = "agent"
    JUDGE = "judge"
    REFLECTION = "reflection"


@dataclass(frozen=True)
class Charge:
    """One attempt to call a model, or one episode of an agent that calls its own."""

    role: Role
    model: str
    tokens: int | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    assumed_cost: float | None = None
    """A guess from the length of the texts, for a reply that reports no usage."""
    has_failed: bool = False
