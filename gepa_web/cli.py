"""The `gepa-web` command, which is also manage.py."""

import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gepa_web.settings")
    arguments = sys.argv[1:]
    try:
        execute_from_command_line(
            [sys.argv[0], *(["overview"] if arguments in ([], ["-h"], ["--help"]) else arguments)]
        )
    except ImproperlyConfigured as error:
        sys.exit(str(error))
