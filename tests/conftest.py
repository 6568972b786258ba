import os
import shutil
from contextlib import ExitStack, closing
from io import StringIO

import pytest
from django.core.management import call_command
from django.test import Client
from hypothesis import settings as property_settings
from playwright.sync_api import expect, sync_playwright

from evolution.agents import connections
from evolution.core.roles import Role
from evolution.models import SYSTEM, history
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_token
from evolution.workflows.scenarios.apply import apply_file
from tests.support.audits import Auditor, conversations
from tests.support.installation import PATIENCE_SECONDS, Installation, serve_model, spare_database
from tests.support.quiz import Quiz
from tests.support.scenarios import UNUSED_URL, write_scenario
from tests.support.servers import Redis
from tests.support.traffic import report

pytest_plugins = ["tests.support.database"]

property_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
property_settings.load_profile("seeded")


def program_named(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This test needs {names[0]} on PATH.")


@pytest.fixture
def committed(transactional_db):
    """For tests whose writes other connections must see. Name it before any other database fixture."""
    yield
    # Emptying the tables afterwards is the very thing that the triggers forbid.
    history.drop_triggers(using="default")


@pytest.fixture
def quiz(monkeypatch):
    model = Quiz()
    monkeypatch.setattr(connections, "connect", lambda endpoint, stop: model)
    return model


@pytest.fixture
def apply(db, quiz, tmp_path):
    """Writes the quiz's scenario file with these changes, and applies it."""

    def apply(actor=SYSTEM, **keys):
        return apply_file(actor=actor, path=write_scenario(tmp_path, **keys))

    return apply


@pytest.fixture
def scenario(apply):
    return apply().scenario


@pytest.fixture
def auditor(quiz, monkeypatch):
    model = Auditor()
    monkeypatch.setattr(connections, "connect", lambda endpoint, stop: model)
    return model


@pytest.fixture
def shop(scenario, auditor):
    """A scenario with ten conversations to diagnose."""
    report(scenario, *conversations(fine=3, late=3, invented=2, curt=1, misled=1))
    return scenario


@pytest.fixture
def reviewer(db):
    return add_user(name="reviewer", role=Role.REVIEWER)


@pytest.fixture
def second_reviewer(db):
    return add_user(name="second-reviewer", role=Role.REVIEWER)


@pytest.fixture
def viewer(db):
    return add_user(name="viewer", role=Role.VIEWER)


@pytest.fixture
def proposer(db):
    return add_user(name="proposer", role=Role.PROPOSER)


@pytest.fixture
def agent(db):
    return add_user(name="agent", role=Role.AGENT)


@pytest.fixture
def admin(db):
    return add_user(name="admin", role=Role.ADMIN)


@pytest.fixture
def outsider(apply):
    """An admin of another scenario only."""
    return add_user(name="outsider", role=Role.ADMIN, scenario=apply(name="other").scenario)


@pytest.fixture
def pages():
    """Gives a test client that is signed in as a user."""

    def signed_in(user):
        client = Client()
        client.force_login(user)
        return client

    return signed_in


@pytest.fixture
def api():
    """Calls the API as a user: a GET, or by default a POST when there is a body."""

    def call(user, path, body=None, method="post", **headers):
        client = Client(headers={"Authorization": f"Bearer {issue_token(user=user, name='test')}"} | headers)
        if body is None:
            return client.get(f"/api/v1/{path}")
        return getattr(client, method)(f"/api/v1/{path}", body, content_type="application/json")

    return call


@pytest.fixture
def command(db):
    """Runs a command in this process, and returns its standard output."""

    def run(*arguments):
        output = StringIO()
        call_command(*map(str, arguments), stdout=output)
        return output.getvalue()

    return run


@pytest.fixture(scope="session")
def empty_postgres(tmp_path_factory):
    with spare_database() as database_url:
        Installation(tmp_path_factory.mktemp("migrated"), database_url).run("migrate")
        yield database_url


@pytest.fixture
def new_installation(tmp_path):
    """It has never been started."""
    with spare_database() as database_url, closing(Installation(tmp_path, database_url)) as installed:
        yield installed


@pytest.fixture
def install(request):
    """Gives an installation in a folder. It starts from a copy of empty tables, since migrating takes seconds."""

    def install(folder, on_sqlite=False):
        (folder / "data").mkdir(mode=0o700, parents=True)
        if on_sqlite or not os.environ.get("DATABASE_URL"):
            shutil.copy(request.getfixturevalue("empty_sqlite"), folder / "data/db.sqlite3")
            database_url = ""
        else:
            database_url = stack.enter_context(spare_database(copy_of=request.getfixturevalue("empty_postgres")))
        return stack.enter_context(closing(Installation(folder, database_url)))

    with ExitStack() as stack:
        yield install


@pytest.fixture
def installation(install, tmp_path):
    return install(tmp_path)


@pytest.fixture
def served_quiz():
    """The quiz at its `url`, for other processes to call."""
    model = Quiz()
    with serve_model(model) as model.url:
        yield model


@pytest.fixture
def browser():
    # The headless shell takes a third of the processor time that the whole browser does.
    chromium = program_named("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def sign_up(browser, installation):
    """Gives a browser page for a new user, who has followed their link and set a password."""
    faults = []

    def sign_up(name, role="reviewer", **options):
        link, token = installation.add_user(name, role)
        page = browser.new_page(base_url=installation.url, **options)
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.goto(link)
        for field in page.locator("input[type=password]").all():
            field.fill("a long pass phrase")
        page.get_by_role("button", name="Set password").click()
        page.token = token
        return page

    yield sign_up
    assert faults == []


@pytest.fixture
def named_models(settings, tmp_path):
    settings.MODELS_FILE = tmp_path / "models.yaml"
    settings.MODELS_FILE.write_text(f"other: {{url: '{UNUSED_URL}', model: other-model}}")


@pytest.fixture
def pi():
    program_named("pi")


@pytest.fixture
def redis(installation):
    """Gives the installation a Redis as its broker, where it has PostgreSQL."""
    if not installation.environment["DATABASE_URL"]:
        pytest.skip("This test is of PostgreSQL with Redis. Set DATABASE_URL.")
    program_named("redis-server")
    server = Redis()
    server.start()
    installation.environment["CELERY_BROKER_URL"] = server.url
    yield server
    server.stop()
