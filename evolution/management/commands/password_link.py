from argparse import ArgumentParser
from typing import Any

from evolution.management.base import ProductCommand
from evolution.models import SYSTEM
from evolution.queries.installation import public_address
from evolution.workflows.people.passwords import make_password_link


class Command(ProductCommand):
    help = "Prints a link with which a user sets a new password. Their roles and tokens stay as they are."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="The user.")

    def handle(self, *, name: str, **_: Any) -> None:
        path = make_password_link(actor=SYSTEM, name=name)
        self.say(f"Send this link to {name}. It works once, within three days, and ends any earlier link.")
        self.say(public_address() + path)
