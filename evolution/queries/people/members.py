"""Who can get in, as the People and Access pages list it. A scenario of None means all scenarios."""

import unicodedata
from collections.abc import Sequence

from django.db.models import Exists, OuterRef, Prefetch, Q, QuerySet

from evolution.models import Membership, Scenario, Token, User


def people() -> QuerySet[User]:
    """Lists active users. Each has its memberships in `roles_everywhere` and `scenario_roles`."""
    named = Membership.objects.exclude(scenario=None).select_related("scenario").only("user", "role", "scenario__name")
    return (
        User.objects.filter(is_active=True)
        .prefetch_related(
            Prefetch("memberships", Membership.objects.filter(scenario=None).order_by("id"), "roles_everywhere"),
            Prefetch("memberships", named.order_by("scenario__name"), "scenario_roles"),
        )
        .order_by("is_agent", "username")
    )


def find_user(name: str) -> User | None:
    """Finds an account by its name in any case. SQLite would ignore the case of ASCII letters only."""
    name = User.normalize_username(name)
    alike = [each for each in User.objects.values_list("username", flat=True) if each.casefold() == name.casefold()]
    return User.objects.get(username=name if name in alike else alike[0]) if alike else None


def accounts_of(authors: Sequence[str]) -> dict[str, list[str]]:
    """Finds the accounts that may be those of some authors in git, each given as `Name <address>` or a user name.

    A match only keeps someone from approving, so it is generous. The keys are the names, without their addresses.
    """
    people = User.objects.filter(is_agent=False).values_list("username", flat=True) if authors else []
    accounts = {name: _letters(name.partition("@")[0]) for name in people}
    found: dict[str, list[str]] = {}
    for author in authors:
        name, _, address = (part.strip(" >") for part in author.partition("<"))
        mailbox = (address or name).partition("@")[0]
        # GitHub's private addresses begin with a number and a plus sign, and other people's may end in a tag.
        whole, first = {*map(_letters, [name, *mailbox.split("+")])}, {*map(_letters, name.split()[:1])}
        matches = ([account for account, letters in accounts.items() if letters in each] for each in (whole, first))
        found.setdefault(name or mailbox, []).extend(next(matches) or next(matches))
    return found


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def removed_people() -> QuerySet[User]:
    return User.objects.filter(is_active=False, is_agent=False).order_by("username")


def memberships_on(scenario: Scenario) -> QuerySet[Membership]:
    """Lists every role that holds on a scenario, wherever it was given."""
    held = Membership.objects.filter(Q(scenario__in=scenario.granting_roles) | Q(scenario=None))
    return held.select_related("user").order_by("user__is_agent", "user__username", "id")


def tokens_on(scenario: Scenario | None) -> QuerySet[Token]:
    """Lists the tokens that work on a scenario. One `works_elsewhere` if its user has any other role."""
    tokens = Token.objects.filter(revoked_at=None).select_related("user").order_by("-id")
    if scenario is None:
        return tokens
    elsewhere = Membership.objects.filter(user=OuterRef("user")).exclude(scenario=scenario)
    return tokens.filter(user__in=memberships_on(scenario).values("user")).annotate(works_elsewhere=Exists(elsewhere))
