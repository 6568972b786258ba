"""Where people reach this installation."""

from pathlib import Path

from django.conf import settings

DEFAULT_PORT = 8000


def public_address() -> str:
    """GEPA_URL, or else where it was last served."""
    remembered = address_file().read_text() if address_file().exists() else f"http://127.0.0.1:{DEFAULT_PORT}"
    return settings.PUBLIC_URL or remembered


def address_file() -> Path:
    return Path(settings.DATA_DIR, "address")
