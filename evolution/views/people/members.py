"""Pages for members, invitations, tokens and policy, on one scenario or, with no name, on all."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from evolution.core.errors import Refusal
from evolution.core.roles import Permission, Role
from evolution.core.settings.scenario import MOST_RATED_PAIRS, Review
from evolution.models import Scenario
from evolution.models.fields import NAME_LENGTH
from evolution.queries.people.access import holds_everywhere, pending_invitations, require_admin, scenario_for
from evolution.queries.people.members import memberships_on, people, removed_people, tokens_on
from evolution.views.base import PageRequest, scenario_page, valid, values_seen
from evolution.views.people.accounts import public_link
from evolution.workflows.people.accounts import add_member, remove_user, restore_user, set_role
from evolution.workflows.people.invitations import invite, withdraw_invitation
from evolution.workflows.people.passwords import make_password_link
from evolution.workflows.people.tokens import issue_agent_token, issue_token, revoke_token
from evolution.workflows.scenarios.apply import set_review_policy

ROLES = [(role.value, role.capitalize()) for role in Role]


class RoleForm(forms.Form):
    name = forms.CharField(label="User name", max_length=NAME_LENGTH)
    role = forms.TypedChoiceField(choices=ROLES, coerce=Role, empty_value=None, required=False)


class NewMemberForm(RoleForm):
    role = forms.TypedChoiceField(choices=ROLES, coerce=Role)


class InvitationForm(forms.Form):
    invitee = forms.CharField(label="Who it is for", max_length=NAME_LENGTH)
    role = forms.TypedChoiceField(choices=ROLES, coerce=Role)


class TokenForm(forms.Form):
    name = forms.CharField(max_length=100)


class ProgramTokenForm(TokenForm):
    role = forms.TypedChoiceField(choices=ROLES, coerce=Role, empty_value=Role.AGENT, required=False)


class PolicyForm(forms.Form):
    approvals = forms.IntegerField(min_value=1, max_value=100)
    self_approval = forms.BooleanField(required=False)
    rated_pairs = forms.IntegerField(min_value=0, max_value=MOST_RATED_PAIRS, required=False)

    def clean_rated_pairs(self) -> int:
        return self.cleaned_data["rated_pairs"] or 0


def members(request: PageRequest, name: str | None = None) -> HttpResponse:
    return _members_page(request, _scope(request, name))


@require_POST
def add(request: PageRequest, name: str) -> HttpResponse:
    scenario, given = scenario_for(request.user, name, Permission.MANAGE), valid(NewMemberForm(request.POST))
    add_member(actor=request.user, scenario=scenario, **given)
    return _back(request, scenario, f"{given['name']} has the role {given['role']} on {scenario}.")


@require_POST
def change_role(request: PageRequest, name: str | None = None) -> HttpResponse:
    scenario = _scope(request, name)
    set_role(actor=request.user, scenario=scenario, seen=values_seen(request), **valid(RoleForm(request.POST)))
    return _back(request, scenario, "The role is changed.")


@require_POST
def new_invitation(request: PageRequest, name: str | None = None) -> HttpResponse:
    scenario = _scope(request, name)
    given = valid(InvitationForm(request.POST))
    link = public_link(request, invite(actor=request.user, scenario=scenario, **given))
    return _members_page(request, scenario, secret=link, what=f"Send this link to {given['invitee']}")


@require_POST
def withdraw(request: PageRequest, pk: int, name: str | None = None) -> HttpResponse:
    scenario = _scope(request, name)
    withdraw_invitation(actor=request.user, scenario=scenario, invitation=pk)
    return _back(request, scenario, "The invitation is withdrawn.")


@require_POST
def remove(request: PageRequest) -> HttpResponse:
    remove_user(actor=request.user, name=request.POST.get("name", ""), reason=request.POST.get("reason", ""))
    return _back(request, None, "They are removed. Their history stays.")


@require_POST
def restore(request: PageRequest) -> HttpResponse:
    user = restore_user(actor=request.user, name=request.POST.get("name", ""), reason=request.POST.get("reason", ""))
    needed = "a role" if user.has_only_sso else "a role and a password link"
    return _back(request, None, f"{user} is restored. Now give them {needed}.")


@require_POST
def password_link(request: PageRequest) -> HttpResponse:
    name = request.POST.get("name", "")
    link = public_link(request, make_password_link(actor=request.user, name=name))
    return _members_page(request, None, secret=link, what=f"Send this password link to {name}")


@require_POST
def new_agent_token(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.MANAGE)
    secret = issue_agent_token(actor=request.user, scenario=scenario, **valid(ProgramTokenForm(request.POST)))
    return _members_page(request, scenario, secret=secret, what="Copy this token")


@require_POST
def revoke(request: PageRequest, pk: int, name: str | None = None) -> HttpResponse:
    scenario = _scope(request, name)
    revoke_token(actor=request.user, token=pk, scenario=scenario)
    return _back(request, scenario, "The token is revoked.")


@require_POST
def policy(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.MANAGE)
    review, reason = Review(**valid(PolicyForm(request.POST))), request.POST.get("reason", "")
    set_review_policy(actor=request.user, scenario=scenario, review=review, reason=reason, seen=values_seen(request))
    return _back(request, scenario, "The policy is changed.")


def own_tokens(request: PageRequest) -> HttpResponse:
    user, secret = request.user, None
    if request.method == "POST":
        secret = issue_token(actor=user, user=user, **valid(TokenForm(request.POST)))
    context = {
        "tokens": user.tokens.filter(revoked_at=None).order_by("-id"),
        "memberships": user.memberships.select_related("scenario"),
        "secret": secret,
        "what": "Copy this token",
    }
    return render(request, "people/account.html", context)


@require_POST
def revoke_own(request: PageRequest, pk: int) -> HttpResponse:
    revoke_token(actor=request.user, token=pk)
    messages.success(request, "The token is revoked.")
    return redirect("account")


def _scope(request: PageRequest, name: str | None) -> Scenario | None:
    scenario = scenario_for(request.user, name) if name else None
    require_admin(request.user, scenario)
    return scenario


def _members_page(request: PageRequest, scenario: Scenario | None, **shown_once: str) -> HttpResponse:
    context: dict[str, Any] = {
        "here": _address(scenario),
        "roles": ROLES,
        "invitations": pending_invitations().filter(scenario=scenario),
        "tokens": tokens_on(scenario),
        **shown_once,
    }
    if scenario is None:
        return render(request, "people/everyone.html", context | {"people": people(), "removed": removed_people()})
    context |= {
        "memberships": memberships_on(scenario),
        "manages_everyone": holds_everywhere(request.user, Permission.MANAGE),
    }
    return scenario_page(request, "people/scenario.html", scenario, status=200, **context)


def _address(scenario: Scenario | None) -> str:
    return reverse("members", args=[scenario.name] if scenario else [])


def _back(request: PageRequest, scenario: Scenario | None, message: str) -> HttpResponse:
    messages.success(request, message)
    try:
        require_admin(request.user, scenario)
    except Refusal:
        return redirect("inbox")
    return redirect(_address(scenario))
