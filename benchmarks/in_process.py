"""Starts the product inside a benchmark, in a data folder that is thrown away unless GEPA_DATA_DIR names one."""

import atexit
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable

import django

if "GEPA_DATA_DIR" not in os.environ:
    os.environ["GEPA_DATA_DIR"] = tempfile.mkdtemp(prefix="gepa-benchmark-")
    atexit.register(shutil.rmtree, os.environ["GEPA_DATA_DIR"], ignore_errors=True)
os.environ |= {"DJANGO_SETTINGS_MODULE": "gepa_web.settings", "CELERY_BROKER_URL": "memory://localhost"}
django.setup()

from django.test import Client  # noqa: E402

from evolution.core.roles import Role  # noqa: E402
from evolution.management.base import prepare_database  # noqa: E402
from evolution.views.accounts import BACKEND  # noqa: E402
from evolution.workflows.people import add_user  # noqa: E402
from evolution.workflows.tokens import issue_token  # noqa: E402

prepare_database()


def signed_in() -> Client:
    user = add_user(name="benchmark", role=Role.ADMIN)
    client = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {issue_token(user=user, name='run')}"})
    client.force_login(user, BACKEND)
    return client


def p95_ms(action: Callable[[], object], times: int = 20) -> float:
    """After one run that is not counted, in which templates and modules load."""
    spans = []
    for _ in range(times + 1):
        started = time.perf_counter()
        action()
        spans.append((time.perf_counter() - started) * 1000)
    return statistics.quantiles(spans[1:], n=20, method="inclusive")[-1]


def page_ms(client: Client, address: str) -> float:
    def load() -> None:
        assert client.get(address, follow=True).status_code == 200, address

    return p95_ms(load)
