"""What every form gets with no code of its own: it never acts twice, and never loses what was typed.

The server keeps no draft. static/forms.js keeps one in the browser, and without it the answer carries the text.
"""

import json
import secrets
import time
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

from django.conf import settings
from django.contrib import auth, messages
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.http import escape_leading_slashes

from evolution.core.errors import Stale
from evolution.core.text import storable
from evolution.models import FormRecord
from evolution.views.people.accounts import BACKEND

SALT = "form stamp"
PATIENCE = timedelta(seconds=30)
TYPED_FIELDS = ("reason", "override", "text", "input", "comment", "expected", "note", "passage")
UNTYPED_FIELDS = ("seen", "shown", "stages")
SECRET_WORDS = ("password", "secret")


class Stamp(NamedTuple):
    """Says whom a form was shown to, and where. Unlike a CSRF token, it outlasts their session."""

    user: int | None
    page: str
    nonce: str


def new_stamp(request: HttpRequest) -> str:
    """Returns the signed field that `{% csrf_token %}` adds. Its page is one on which a GET shows the same form."""
    page = request.get_full_path()
    if sent := vars(request).get("form_stamp"):
        page = sent.page
    elif around := request.headers.get("HX-Current-URL"):
        page = urlunsplit(urlsplit(around)._replace(scheme="", netloc="", fragment=""))
    stamp = Stamp(request.user.pk, escape_leading_slashes(page), secrets.token_urlsafe(16))
    return signing.Signer(salt=SALT).sign_object(stamp)


def stamp_of(request: HttpRequest) -> Stamp | None:
    """Returns the stamp of a form that was sent. A script may send none."""
    with suppress(signing.BadSignature):
        stamp = Stamp(*signing.Signer(salt=SALT).unsign_object(request.POST.get("form_stamp", "")))
        vars(request)["form_stamp"] = stamp
        return stamp
    return None


def claim(request: HttpRequest, stamp: Stamp) -> HttpResponse | None:
    """Returns None if this request is to act. A repeat waits for the first request, and goes where that went."""
    digest = _digest(request)
    while True:
        record, is_first = FormRecord.objects.get_or_create(digest=digest)
        if is_first:
            vars(request)["form_record"] = record
            return None
        is_recent = timezone.now() - record.created_at < PATIENCE
        if record.is_answered:
            break
        if not is_recent:
            raise Stale("This form was sent before, and has not finished. See whether it took effect.")
        time.sleep(0.1)
    if record.signed_in and is_recent:
        # A double click drops the first answer, with its cookie. The digest shows that the password is the same.
        auth.login(request, record.signed_in, BACKEND)
    else:
        advice = "" if record.redirect else " If it made a token or a link that you did not get, make another."
        messages.info(request, f"You had sent this form already, so nothing was done a second time.{advice}")
    return HttpResponseRedirect(record.redirect or stamp.page)


def settle_claim(request: HttpRequest, response: HttpResponseBase) -> None:
    """Notes where the answer led. A form that was not accepted may be sent again."""
    if (record := vars(request).get("form_record")) is None:
        return
    # Django's own views answer a wrong password with a 200.
    form = (getattr(response, "context_data", None) or {}).get("form")
    if response.status_code >= 400 or getattr(form, "errors", None) or isinstance(response, SentBack):
        record.delete()
        return
    is_new_session = request.session.session_key != request.COOKIES.get(settings.SESSION_COOKIE_NAME)
    if is_new_session and has_secret(request):
        record.signed_in_id = request.user.pk
    record.is_answered, record.redirect = True, response.get("Location", "")
    record.save()


class SentBack(HttpResponseRedirect):
    """Redirects from a form that was not acted on."""


def has_secret(request: HttpRequest) -> bool:
    return any(map(_is_secret, request.POST))


def fields_sent(request: HttpRequest) -> list[tuple[str, str]]:
    """Lists the fields that an answer may carry."""
    return [
        (name, storable(value))
        for name, values in request.POST.lists()
        for value in values
        if name != "csrfmiddlewaretoken" and not _is_secret(name)
    ]


def typed_text(request: HttpRequest) -> str:
    """Joins the values that a person is likely to have written, as opposed to numbers and choices."""
    return "\n\n".join(
        value
        for name, value in fields_sent(request)
        if value.strip() and name not in UNTYPED_FIELDS and (name in TYPED_FIELDS or len(value.split()) > 1)
    )


def _is_secret(name: str) -> bool:
    # A component's name is its team's to choose, and its text is no credential.
    return ":" not in name and any(word in name for word in SECRET_WORDS)


def _digest(request: HttpRequest) -> str:
    """Identifies one rendering of a form, sent with one set of values. The nonce is not stored, so it hides them."""
    fields = [each for each in request.POST.lists() if each[0] != "csrfmiddlewaretoken"]
    digest = salted_hmac("form record", json.dumps([request.get_full_path(), fields]), algorithm="sha256")
    for _, files in request.FILES.lists():
        for file in files:
            digest.update(json.dumps([file.name, file.size]).encode())
            for chunk in file.chunks():
                digest.update(chunk)
            file.seek(0)
    return digest.hexdigest()
