"""What the server says should serve, and which side of a canary a session is on."""

import hashlib
from dataclasses import dataclass
from typing import Any

ParameterValue = bool | int | float | str


@dataclass(frozen=True)
class RequestFormat:
    kinds: dict[str, str]
    messages: list[dict[str, str]]
    model: str | None
    options: dict[str, Any]
    input_columns: str | list[str]
    alternative: str | None = None
    """The name that the variant's `model` parameter has for `model`, which means nothing to a provider."""
    omitted: tuple[str, ...] = ()
    """Parameters that the model refused when the variant was tested."""


@dataclass(frozen=True)
class Served:
    id: str
    components: dict[str, str]
    parameters: dict[str, ParameterValue]
    promoted: bool
    request: RequestFormat | None = None
    """None if nothing was fetched, or if the server is too old to give it."""


@dataclass(frozen=True)
class Canary:
    variant: Served
    traffic: float
    salt: str

    def takes(self, session: str) -> bool:
        """The server's own rule. A session's place is fixed, so widening moves nobody back."""
        digest = hashlib.sha256(f"{self.salt}:{session}".encode(errors="surrogatepass")).digest()
        return int.from_bytes(digest[:8], "big") / 2**64 * 100 < self.traffic


@dataclass(frozen=True)
class Deployment:
    number: int | None
    stable: Served
    canary: Canary | None = None

    def variant_for(self, session: str) -> Served:
        return self.canary.variant if self.canary and self.canary.takes(session) else self.stable

    def __str__(self) -> str:
        text = self.stable.id
        if not self.stable.promoted:
            text += " (the agent's own values)"
        if self.canary:
            text += f", and {self.canary.variant.id} for {self.canary.traffic:g}% of sessions"
        return text if self.number is None else f"{text}, from deployment {self.number}"


UNKNOWN = Deployment(number=None, stable=Served("baseline", {}, {}, promoted=False))


def read_deployment(document: Any) -> Deployment:
    """Raises ValueError for anything but the variant route's answer."""
    match document:
        case {"deployment": int(number), "canary": None}:
            return Deployment(number, _served(document))
        case {"deployment": int(number), "canary": {"traffic": int(share) | float(share), "salt": salt} as canary}:
            return Deployment(number, _served(document), Canary(_served(canary), share, str(salt)))
    raise ValueError("It is not a deployment.")


def _served(document: Any) -> Served:
    match document:
        case {"id": str(id), "components": dict(texts), "parameters": dict(values), "promoted": bool(promoted)} if all(
            isinstance(text, str) for text in texts.values()
        ):
            return Served(id, texts, values, promoted, _request_format(document.get("request")))
    raise ValueError("It is not a variant.")


def _request_format(document: Any) -> RequestFormat | None:
    match document:
        case {
            "kinds": dict(kinds),
            "messages": list(messages),
            "model": str() | None as model,
            "options": dict(options),
        }:
            columns, alternative = document.get("input_columns", "input"), document.get("alternative")
            return RequestFormat(
                kinds, messages, model, options, columns, alternative, tuple(document.get("omitted", ()))
            )
    return None
