"""The `gepa-web` command, which is also manage.py."""

import os
import sys
from io import TextIOWrapper

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gepa_web.settings")
    if isinstance(sys.stdout, TextIOWrapper):
        # A terminal that cannot show a character must not stop a command.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    try:
        execute_from_command_line(
            [sys.argv[0], *(["overview"] if arguments in ([], ["-h"], ["--help"]) else arguments)]
        )
    except ImproperlyConfigured as error:
        sys.exit(str(error))
