"""Audit events as JSON."""

from datetime import datetime
from typing import Any

from evolution.schemas.base import Document, Name


class EventDocument(Document):
    number: int
    at: datetime
    actor: str
    action: str
    scenario: Name | None
    subject: str
    link: str
    reason: str
    before: dict[str, Any]
    after: dict[str, Any]
    hash: str
