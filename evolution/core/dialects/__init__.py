"""Reads messages as providers and frameworks write them, into the one form that is stored and sent: OpenAI's chat."""

from evolution.core.dialects.bodies import failure_in, is_messages
from evolution.core.dialects.reader import MessageReader

__all__ = ["MessageReader", "failure_in", "is_messages"]
