"""Signing in: by password, by single sign-on, or on an invitation."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.password_validation import validate_password
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from evolution.core.errors import NotFound
from evolution.core.roles import Role
from evolution.models import User
from evolution.queries.people.access import open_invitation
from evolution.queries.people.members import find_user
from evolution.views.base import refusals_on, status_of
from evolution.views.people.identity_provider import IdentityProvider
from evolution.workflows.people.accounts import user_from_sso
from evolution.workflows.people.invitations import accept_invitation, sign_up

BACKEND = "django.contrib.auth.backends.ModelBackend"


def public_link(request: HttpRequest, path: str) -> str:
    """Returns a page's address for others to use: under GEPA_URL, or else under the address of this request."""
    return settings.PUBLIC_URL + path if settings.PUBLIC_URL else request.build_absolute_uri(path)


class SignInForm(AuthenticationForm):
    def clean_username(self) -> str:
        """Gives the account's own spelling, which the limit on wrong passwords also counts by."""
        name: str = self.cleaned_data["username"]
        return user.username if (user := find_user(name)) else name


class SignIn(LoginView):
    form_class = SignInForm
    template_name = "accounts/login.html"

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(has_sso=bool(settings.OIDC_ISSUER), **context)


class SignUpForm(forms.Form):
    name = forms.CharField(label="User name", widget=forms.TextInput({"autocomplete": "username"}))
    password = forms.CharField(
        strip=False, validators=[validate_password], widget=forms.PasswordInput({"autocomplete": "new-password"})
    )


@login_not_required
def invitation(request: HttpRequest, secret: str) -> HttpResponse:
    try:
        offer = open_invitation(secret)
    except NotFound as spent:
        return render(request, "accounts/spent_invitation.html", {"message": str(spent)}, status=spent.status)
    landing = offer.scenario if offer.scenario and offer.role != Role.AGENT else "inbox"
    if offer.scenario and offer.role == Role.RATER:
        landing = reverse("rate", args=[offer.scenario.name])
    if request.method == "POST" and isinstance(request.user, User):
        accept_invitation(secret=secret, user=request.user)
        return redirect(landing)
    form = SignUpForm(request.POST or None)
    if form.is_valid():
        with refusals_on(form):
            auth.login(request, sign_up(secret=secret, **form.cleaned_data), BACKEND)
            return redirect(landing)
    return render(request, "accounts/invitation.html", {"offer": offer, "form": form}, status=status_of(form))


@login_not_required
def sso(request: HttpRequest) -> HttpResponse:
    wanted = request.GET.get("next", "")
    request.session["after_sso"] = wanted if url_has_allowed_host_and_scheme(wanted, request.get_host()) else "/"
    return IdentityProvider().redirect(request, callback=public_link(request, reverse("sso_callback")))


@login_not_required
def sso_callback(request: HttpRequest) -> HttpResponse:
    issuer, subject, name = IdentityProvider().identify(request)
    role = Role(settings.OIDC_ROLE) if settings.OIDC_ROLE else None
    auth.login(request, user_from_sso(issuer=issuer, subject=subject, name=name, role=role), BACKEND)
    return HttpResponseRedirect(request.session.pop("after_sso", "/"))
