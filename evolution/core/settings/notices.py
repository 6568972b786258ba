"""The `notices` block of a scenario: who is told of a proposal, an alarm or a rollback."""

from enum import StrEnum
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from evolution.core.settings.base import Section, VariableName


class Occasion(StrEnum):
    PROPOSAL = "proposal"
    ALARM = "alarm"
    ROLLBACK = "rollback"
    WARNING = "warning"


class WebhookFormat(StrEnum):
    SLACK = "slack"
    TEAMS = "teams"
    DISCORD = "discord"


class Webhook(Section):
    """A webhook's destination. A secret URL, such as Slack's, is named by `url_env` and so is never stored."""

    url: Annotated[str, Field(pattern=r"^https?://[^/\s@]+(/\S*)?$")] | None = None
    """Its address."""
    url_env: VariableName | None = None
    """Or the environment variable that holds an address which is itself a secret."""
    secret_env: VariableName | None = None
    """The environment variable that holds the secret with which requests are signed."""
    format: WebhookFormat | None = None
    """By default it follows from the address."""

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("Give either url or url_env.")
        return self

    @property
    def label(self) -> str:
        return urlsplit(self.url).netloc if self.url else f"${self.url_env}"


class Recipient(NamedTuple):
    """Where a notice goes, as it is stored."""

    label: str
    webhook: dict[str, Any]
    """Empty for an email."""

    @property
    def address(self) -> str:
        """Tells recipients apart, which a label does not do for two webhooks at one host."""
        return self.webhook.get("url") or self.label


class Notices(Section):
    webhooks: list[Webhook] = []
    """A list of webhooks to notify."""
    email: list[Annotated[str, Field(pattern=r"^[^@\s]+@[^@\s]+$", max_length=200)]] = []
    """Addresses to notify. This needs `GEPA_EMAIL_URL`."""
    occasions: list[Occasion] = list(Occasion)
    """What to send notices of."""

    @property
    def recipients(self) -> list[Recipient]:
        hooks = [Recipient(hook.label, hook.model_dump(mode="json")) for hook in self.webhooks]
        return hooks + [Recipient(address, {}) for address in self.email]
