"""The command line with a pulled folder in git, against the real API."""

import json
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3
from django.test import Client
from gepa_web_client import checks
from gepa_web_client.cli import main

from evolution.core.content import Content
from evolution.core.errors import Forbidden
from evolution.core.roles import Role
from evolution.models import SYSTEM, Check
from evolution.queries.people.members import accounts_of
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_agent_token
from evolution.workflows.review.revisions import edit_proposal
from tests.support.scenarios import approve, finish, propose

RULES = "Be brief.\nBe kind.\nBe exact.\nBe calm.\nBe fair.\n"
FIRST, LAST = ("Be brief.", "Be short."), ("Be fair.", "Be just.")


class DjangoPool:
    def request(self, method, url, *, body, headers, **_):
        answer = Client().generic(method, url, body or b"", "application/json", headers=headers)
        return urllib3.HTTPResponse(answer.content, dict(answer.headers), answer.status_code)


@pytest.fixture
def shop(apply, tmp_path, monkeypatch):
    """A scenario that CI has pulled into a repository."""
    scenario = apply(components={"rules": RULES}).scenario
    token = issue_agent_token(actor=SYSTEM, scenario=scenario, name="CI", role=Role.PROPOSER)
    for name, value in {"GEPA_URL": "http://testserver", "GEPA_TOKEN": token, "GITHUB_ACTOR": ""}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("gepa_web_client.server._pool", lambda proxy: DjangoPool())
    # The run is driven while the command waits for it.
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: finish(Check.objects.latest("id").run))
    monkeypatch.setattr(checks, "time", clock)
    (tmp_path / "repository").mkdir()
    monkeypatch.chdir(tmp_path / "repository")
    git("init")
    main(["pull", "quiz", "prompts"])
    commit("Puller <puller@example.com>")
    return scenario


def git(*arguments):
    settings = ["-c", "user.name=CI", "-c", "user.email=ci@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *settings, *arguments], check=True, capture_output=True)


def commit(author="Someone <someone@example.com>", *, edit=("", ""), message="Change it"):
    Path("prompts/rules").write_text(Path("prompts/rules").read_text().replace(*edit))
    git("add", ".")
    git("commit", "--author", author, "--message", message)


def push(scenario, *options):
    assert main(["propose", "quiz", "prompts", *options]) == 0
    return scenario.proposals.filter(status="open").first()


def checked():
    main(["check", "quiz", "prompts"])
    return Check.objects.latest("id").variant.components["rules"]


def test_an_old_folder_keeps_what_changed_on_the_server_in_the_same_file(shop, admin):
    approve(propose(shop, RULES.replace(*LAST), temperature=0.5), admin)
    assert push(shop) is None
    commit(edit=FIRST)

    proposal, both = push(shop), RULES.replace(*FIRST).replace(*LAST)
    assert (proposal.variant.components["rules"], proposal.variant.parameters["temperature"]) == (both, 0.5)
    assert (checked(), proposal.clashes) == (both, [])


def test_a_clash_with_the_server_blocks_the_proposal_and_gives_the_check_no_verdict(shop, admin, capsys):
    approve(propose(shop, RULES.replace("brief", "terse")), admin)
    commit(edit=FIRST)
    assert [clash.live for clash in push(shop).clashes] == ["Be terse.\n"]
    assert main(["check", "quiz", "prompts"]) == 2
    assert capsys.readouterr().err.count("clashes") == 1


@pytest.mark.parametrize("key", [[], ["--key", "main"]])
def test_a_revert_in_git_takes_back_its_own_change_and_no_other(shop, admin, key):
    commit(edit=FIRST)
    approve(push(shop, *key), admin)
    approve(propose(shop, RULES.replace(*FIRST).replace(*LAST)), admin)
    assert push(shop, *key) is None
    git("revert", "--no-edit", "HEAD")

    assert checked() == RULES.replace(*LAST)
    assert approve(push(shop, *key), admin).variant.components["rules"] == RULES.replace(*LAST)
    assert push(shop, *key) is None


def test_a_reverted_parameter_goes_back(shop, admin):
    manifest = Path("prompts/variant.json")
    pulled = manifest.read_text()
    manifest.write_text(pulled.replace('"temperature": 0.2', '"temperature": 0.9'))
    approve(push(shop), admin)
    manifest.write_text(pulled)
    assert push(shop).variant.parameters == json.loads(pulled)["parameters"]


def test_a_branch_that_never_had_a_change_does_not_take_it_back(shop, admin):
    commit(edit=FIRST)
    approve(push(shop, "--key", "one"), admin)
    git("checkout", "HEAD~")
    assert push(shop, "--key", "other") is None


def test_the_next_push_keeps_a_reviewers_rewording(shop, admin, reviewer):
    commit(edit=FIRST)
    reworded = RULES.replace("brief", "very short")
    approve(edit_proposal(actor=reviewer, proposal=push(shop), changes=Content({"rules": reworded}), note=""), admin)
    commit(edit=LAST)
    proposal = push(shop)
    assert (proposal.variant.components["rules"], proposal.clashes) == (reworded.replace(*LAST), [])


def test_a_report_for_a_pull_request_quotes_no_customer(shop, admin, capsys):
    commit(edit=("Be calm.", "Know ants."))
    approve(push(shop), admin)
    commit(edit=("Know ants.", "Be calm."))
    for origin, is_quoted in (("file", True), ("traffic", False)):
        shop.problems.update(origin=origin)
        assert main(["check", "quiz", "prompts", "--markdown"]) == 1
        assert ("on ants" in capsys.readouterr().out) == is_quoted


def test_the_authors_of_unapproved_commits_cannot_approve(shop, admin):
    people = {name: add_user(name=name, role=Role.REVIEWER) for name in ("puller", "ann", "bob", "cat", "dan")}
    commit("Ann Lee <ann@example.com>", edit=FIRST)
    commit("B <12+bob@users.noreply.github.com>", edit=LAST, message="Change it\n\nCo-authored-by: Cat <c@example.com>")
    proposal = push(shop, "--key", "main")
    assert sorted(proposal.coauthors) == ["ann", "bob", "cat"]
    with pytest.raises(Forbidden):
        approve(proposal, people["ann"])

    approve(proposal, admin)
    commit("Dan <d@example.com>", edit=("calm", "cool"))
    assert push(shop, "--key", "main", "--author", "admin").coauthors == ["admin", "dan"]


def test_a_shallow_clone_names_its_one_commits_author(shop, reviewer, monkeypatch):
    commit("Reviewer <r@example.com>", edit=("Be kind.\n", ""))
    git("clone", "--depth", "1", Path.cwd().as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    assert push(shop).coauthors == ["reviewer"]


def test_an_author_with_no_account_is_named_to_the_reviewer(shop):
    commit("Nobody Known <nobody@example.com>", edit=FIRST)
    assert "Nobody Known" in push(shop).note


@pytest.mark.parametrize(
    ("author", "accounts"),
    [
        ("Zoë Park <zp@example.com>", ["zoe.park"]),
        ("A. Lee <Ann+git@example.com>", ["ann"]),
        ("Ann Lee <lee@example.com>", ["ann"]),
        ("Ann Ito <ito@example.org>", ["ito@example.com"]),
        ("<>", []),
    ],
)
def test_an_author_is_matched_by_name_or_address(db, author, accounts):
    for name in ("ann", "zoe.park", "ito@example.com"):
        add_user(name=name, role=Role.VIEWER)
    assert list(accounts_of([author]).values()) == [accounts]
