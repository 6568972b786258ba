"""Starts the product inside a benchmark, in a data folder that is thrown away unless GEPA_DATA_DIR names one."""

# ruff: noqa: E402
import atexit
import json
import os
import shutil
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import django

if "GEPA_DATA_DIR" not in os.environ:
    os.environ["GEPA_DATA_DIR"] = tempfile.mkdtemp(prefix="gepa-benchmark-")
    atexit.register(shutil.rmtree, os.environ["GEPA_DATA_DIR"], ignore_errors=True)
os.environ["DJANGO_SETTINGS_MODULE"] = "gepa_web.settings"
os.environ.setdefault("CELERY_BROKER_URL", "memory://localhost")
django.setup()

from django.test import Client

from evolution.core.roles import Role
from evolution.management.base import prepare_database
from evolution.models import SYSTEM, Run, Scenario
from evolution.workflows.engine.driver import drive
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_token
from evolution.workflows.scenarios.apply import apply_file
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.runs import start_search

prepare_database()


def scenario_with(prompt: str, *, name: str = "", examples: str | None = None, **evolution: Any) -> Scenario:
    models = {"task": {"url": "http://replaced.invalid", "model": "played by the benchmark"}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.txt").write_text(prompt)
        for split in ("train", "tasks", "test"):
            if isinstance(evolution.get(split), list):
                Path(folder, f"{split}.jsonl").write_text("\n".join(map(json.dumps, evolution[split])))
                evolution[split] = f"{split}.jsonl"
        file: dict[str, Any] = {
            "name": name or uuid.uuid4().hex,
            "components": {"rules": "rules.txt"},
            "evolution": {"models": models} | evolution,
        }
        if examples is not None:
            Path(folder, "examples.jsonl").write_text(examples)
            file["components"]["examples"], file["kinds"] = "examples.jsonl", {"examples": "examples"}
        Path(folder, "scenario.yaml").write_text(json.dumps(file))
        return apply_file(actor=SYSTEM, path=Path(folder, "scenario.yaml")).scenario


def search(scenario: Scenario, *, allowed_score_loss: float | None = None) -> Run:
    run = start_search(
        actor=SYSTEM, scenario=scenario, options=SearchOptions(allowed_score_loss=allowed_score_loss), foreground=True
    )
    drive(run)
    assert run.status == Run.Status.SUCCEEDED, run.cause
    return run


def signed_in() -> Client:
    user = add_user(name="benchmark", role=Role.ADMIN)
    client = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {issue_token(user=user, name='run')}"})
    client.force_login(user)
    return client


def p95_ms(action: Callable[[], object], times: int = 20) -> float:
    """Returns the 95th percentile time, after a warm-up run that loads templates and modules."""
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
