from argparse import ArgumentParser
from typing import Any

from evolution.core.roles import Role
from evolution.management.base import ProductCommand
from evolution.models import SYSTEM, Membership
from evolution.queries.installation import public_address
from evolution.queries.people.access import scenario_for
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.passwords import replace_password_link
from evolution.workflows.people.tokens import issue_token


class Command(ProductCommand):
    help = "Gives someone a role. Prints a link to set a password and, as its last line, an API token."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="The user.")
        parser.add_argument("--role", required=True, choices=[role.value for role in Role], help="Roles add up.")
        parser.add_argument("--scenario", help="Only on this scenario, and not on all.")

    def handle(self, *, name: str, role: str, scenario: str | None, **_: Any) -> None:
        held = set(Membership.objects.filter(user__username=name).values_list("scenario", flat=True))
        user = add_user(name=name, role=Role(role), scenario=scenario_for(SYSTEM, scenario) if scenario else None)
        if held and None not in held and not scenario:
            self.note(
                f"Warning: {user} had roles only on some scenarios, and now has one on all. The People page can "
                f"undo that. For a lost password, run `gepa-web password_link {user}`, which changes no role."
            )
        token, link = issue_token(user=user, name="add_user"), replace_password_link(SYSTEM, user)
        self.say(f"{user} has the role {role} on {scenario or 'every scenario'}.")
        self.say(f"Set a password, once and within three days: {public_address()}{link}")
        self.say("API token, shown only now:")
        self.say(token)
