"""Reads the errors of model providers, which agree on neither their shape nor their words."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from evolution.core.quirks import Failure, failure_in
from evolution.core.text import as_text, shorten

LONGEST_MESSAGE = 4000
BAD_GATEWAY = 502


@dataclass(frozen=True)
class ProviderError:
    status: int
    message: str
    codes: tuple[object, ...] = ()

    @classmethod
    def read(cls, body: object, *, headers: Mapping[str, str], status: int | None = None) -> Self:
        """Reads an error object. One that came inside a 200 has no `status`, and carries its own as `code`."""
        # Gemini wraps its error in a list.
        body = body[0] if isinstance(body, list) and body else body
        body = body.get("error") or body if isinstance(body, dict) else body
        body = body if isinstance(body, dict) else {"message": body}
        metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
        # OpenRouter's own message can be just "Provider returned error".
        said = [body.get("message", body), metadata.get("raw")]
        codes = [body.get("code"), body.get("type"), metadata.get("error_type"), metadata.get("limit_source")]
        codes += [name for name in ("flagged_input", "retry-after") if name in metadata or name in headers]
        own_status = int(code) if re.fullmatch(r"[45]\d\d", code := str(body.get("code"))) else None
        return cls(
            status=status or own_status or (400 if "invalid_request_error" in codes else BAD_GATEWAY),
            message=": ".join(as_text(part) for part in said if part),
            codes=tuple(filter(None, codes)),
        )

    @property
    def words(self) -> str:
        """All that it says, as the table of quirks reads it."""
        return "".join(f"[{code}] " for code in self.codes) + shorten(self.message, LONGEST_MESSAGE)

    @property
    def failure(self) -> Failure | None:
        return failure_in(self.status, self.words)
