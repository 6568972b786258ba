import json
from pathlib import Path

import pytest
from gepa_web_client import checks
from gepa_web_client.checks import Markdown
from gepa_web_client.cli import main
from gepa_web_client.errors import Unavailable
from gepa_web_client.server import Server

PASS = {
    **{"id": 1, "run": 1, "status": "succeeded", "verdict": "pass", "summary": "Fine.", "cause": "", "notes": []},
    **{"variant": "manual-v1", "live": "baseline-v0", "outdated": False, "no_worker": False, "evidence": []},
    **{"must_pass": {"problems": 0, "failed": [], "unscored": []}, "worst": []},
}
QUEUED = PASS | {"status": "queued", "verdict": None}


@pytest.fixture
def check(server, monkeypatch, tmp_path):
    """Runs the command against a server that gives these answers in turn, and then the last one for ever."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checks, "POLL_SECONDS", 0)
    Path("rules").write_text("New.")

    def check(answers, *options):
        def answer(*_, **__):
            if isinstance(found := answers.pop(0) if len(answers) > 1 else answers[0], Exception):
                raise found
            return found

        monkeypatch.setattr(Server, "call", answer)
        return main(["check", "tickets", "rules", *options])

    return check


@pytest.mark.parametrize(
    ("answers", "status"),
    [
        ([QUEUED, Unavailable("Restarting."), QUEUED | {"no_worker": True}, PASS], 0),
        ([QUEUED, PASS | {"verdict": "fail"}], 1),
        ([PASS | {"outdated": True}, PASS | {"verdict": "fail"}], 1),
        ([PASS | {"live": "another"}], 2),
        ([PASS | {"verdict": None}], 2),
        ([QUEUED, QUEUED | {"status": "paused"}], 2),
        ([{"status": "succeeded"}], 2),
    ],
)
def test_only_a_verdict_on_the_live_variant_exits_0_or_1(check, answers, status):
    assert check(answers) == status


def test_waiting_ends_with_no_worker_or_at_the_timeout(check, monkeypatch, capsys):
    assert check([QUEUED], "--timeout", "0", "--json") == 2
    assert "--timeout has passed" in json.loads(capsys.readouterr().out)["cause"]
    monkeypatch.setattr(checks, "PATIENCE_SECONDS", 0)
    assert check([QUEUED | {"no_worker": True}], "--markdown") == 2
    assert "gave no verdict\n\n`` No worker" in capsys.readouterr().out


def test_an_old_folder_that_changes_nothing_is_not_passed_as_the_live_one(server, check, capsys, monkeypatch):
    main(["pull", "tickets", "out"])
    server.deploy("v2", components={"rules": "Merged and approved since."})
    server.interfere = lambda route, body: route == "checks" and (200, PASS | {"live": "v2", "run": None})
    assert main(["check", "tickets", "out"]) == 2
    assert "differs from the live variant in rules" in capsys.readouterr().out
    assert main(["propose", "tickets", "out"]) == 0
    assert "differs from the live variant in rules" in capsys.readouterr().err

    server.interfere = lambda route, body: route == "checks" and (200, PASS | {"live": "v2"})
    assert main(["check", "tickets", "out", "--set", "temperature=1"]) == 0


def test_a_missing_file_is_no_regression(server):
    assert main(["check", "tickets", "missing.txt"]) == 2


def test_quoted_text_cannot_leave_its_code_span():
    assert Markdown().quote("`` @team\n\n# ![x](y) \x1b[2J`") == "``` `` @team # ![x](y) [2J` ```"
    assert Markdown().sentence("<b>*a*_[b]") == r"\<b\>\*a\*\_\[b\]"
