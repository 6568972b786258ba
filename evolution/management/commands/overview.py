from typing import Any

from django.core.management import BaseCommand, get_commands, load_command_class


class Command(BaseCommand):
    help = "Lists these commands."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        self.stdout.write("Usage: gepa-web COMMAND [--help]\n\n")
        for name, app in sorted(get_commands().items()):
            if app == "evolution":
                self.stdout.write(f"  {name:15}{load_command_class(app, name).help}")
        self.stdout.write("\nNew here? Run `gepa-web demo`. Django's own commands work too: see `gepa-web help`.")
