import json
from pathlib import Path

import pytest
from gepa_web_client.authors import CI_USERS
from gepa_web_client.cli import main

from evolution.core.content import Content
from evolution.formats.scenarios.variant_folder import write_variant

TREE = {"rules": "Be brief.\r\nÉcris bien.\n", "skills/refund.md": "Refund.\n", "refund.md": "Other.\n"}
PARAMETERS = {"temperature": 0, "model": "4", "stream": False}


@pytest.fixture(autouse=True)
def live(server, tmp_path, monkeypatch):
    server.deploy("v1", components=TREE, parameters=PARAMETERS)
    monkeypatch.chdir(tmp_path)
    for name in CI_USERS:
        monkeypatch.delenv(name, raising=False)


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_pull_writes_what_the_servers_own_pull_writes(server):
    def modes(folder):
        return {path.relative_to(folder): path.stat().st_mode for path in Path(folder).rglob("*")}

    scripted = {"rules": "Run it.", "tools/find.sh": "#!/bin/sh\n"}
    for number, tree in enumerate([TREE, scripted], start=3):
        server.deploy(f"v{number}", components=tree, parameters=PARAMETERS)
        write_variant(Path("theirs"), Content(tree, PARAMETERS), variant=f"v{number}", deployment=number)
        assert main(["pull", "tickets", "ours"]) == 0
        assert (files("ours"), modes("ours")) == (files("theirs"), modes("theirs"))


def test_pull_removes_only_what_it_wrote(server):
    main(["pull", "tickets", "out"])
    Path("out/notes.txt").write_text("Mine.")
    server.deploy("v2")
    main(["pull", "tickets", "out"])
    assert files("out").keys() == {"rules", "notes.txt", "variant.json"}


def test_pull_keeps_a_copy_of_each_edit_that_it_replaces(server, capsys):
    main(["pull", "tickets", "out"])
    manifest = Path("out/variant.json")
    manifest.write_text(edited := manifest.read_text().replace('"4"', '"5"'))
    Path("out/refund.md").write_text("Edited.")
    Path("out/new.md").write_text("Mine.")
    Path("out/live.md").write_text("Live.")
    server.deploy("v2", components={"rules": "New.", "new.md": "Theirs.", "live.md": "Live."})
    for _ in range(2):
        assert main(["pull", "tickets", "out"]) == 0
    [copies] = Path("out").glob(".edits-*")
    assert files(copies) == {"refund.md": b"Edited.", "new.md": b"Mine.", "variant.json": edited.encode()}
    assert (Path("out/new.md").read_text(), capsys.readouterr().out.count(copies.name)) == ("Theirs.", 1)


def test_pull_can_name_a_variant():
    assert main(["pull", "tickets", "out", "--id", "baseline-v0"]) == 0
    assert Path("out/rules").read_text() == "Rules of baseline-v0.\n"


@pytest.mark.parametrize("name", ["../outside/x", "link/x", "{tmp}/outside/x"])
def test_pull_writes_nothing_when_a_name_leads_out(server, tmp_path, capsys, name):
    for folder in ("out", "outside"):
        Path(folder).mkdir()
    Path("out/link").symlink_to(tmp_path / "outside")
    server.deploy("v2", components={"rules": "Fine.", name.format(tmp=tmp_path): "Out."})
    assert main(["pull", "tickets", "out"]) == 1
    assert "leads out of out" in capsys.readouterr().err
    assert files(".") == {}


@pytest.mark.parametrize("manifest", ['{"mine": 1}', "{", '{"id": "v1", "parameters": {}, "files": ["../keep"]}'])
@pytest.mark.parametrize("command", ["pull", "propose"])
def test_a_manifest_that_pull_did_not_write_stops_the_command(server, command, manifest):
    Path("out").mkdir()
    Path("out/variant.json").write_text(manifest)
    Path("keep").write_text("Mine.")
    assert main([command, "tickets", "out"]) == 1
    assert files(".") == {"out/variant.json": manifest.encode(), "keep": b"Mine."}
    assert server.proposals == []


@pytest.mark.parametrize(
    ("source", "component"),
    [("rules.txt", "rules"), ("agent/skills/refund.md", "skills/refund.md"), ("refund.md=new.txt", "refund.md")],
)
def test_propose_finds_the_component_for_a_file(server, capsys, source, component):
    path = Path(source.split("=")[-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\xef\xbb\xbfNew\r\ntext.")
    assert main(["propose", "tickets", source, "--note", "From CI."]) == 0
    assert server.proposals == [{"components": {component: "New\ntext."}, "parameters": {}, "note": "From CI."}]
    assert f"{server.url}/proposals/1/" in capsys.readouterr().out


def test_any_file_stands_for_a_lone_component(server):
    server.deploy("v2")
    Path("seed.txt").write_text("New.")
    main(["propose", "tickets", "seed.txt"])
    assert server.proposals[0]["components"] == {"rules": "New."}


def test_propose_types_parameters_as_the_live_ones_are(server, capsys):
    main(["propose", "tickets", "--set", "temperature=0.5", "--set", "model=5", "--set", "stream=yes", "--json"])
    assert server.proposals[0]["parameters"] == {"temperature": 0.5, "model": "5", "stream": True}
    assert json.loads(capsys.readouterr().out)["proposal"]["id"] == 1


def test_proposing_what_is_live_is_a_calm_success(capsys):
    main(["pull", "tickets", "out"])
    assert main(["propose", "tickets", "out"]) == main(["propose", "tickets", "out/rules"]) == 0
    assert capsys.readouterr().out.count("nothing to propose") == 2


def test_an_old_folder_sends_only_its_edits_with_the_variant_that_was_pulled(server):
    main(["pull", "tickets", "out"])
    server.deploy("v2", components=TREE | {"rules": "Promoted since."}, parameters=PARAMETERS | {"temperature": 1})
    Path("out/refund.md").write_text("Edited.")
    manifest = Path("out/variant.json")
    manifest.write_text(manifest.read_text().replace('"4"', '"5"'))
    main(["propose", "tickets", "out"])
    [sent] = server.proposals
    assert (sent["components"], sent["parameters"], sent["folder"]["pulled"]) == ({}, {}, "v1")
    assert (sent["folder"]["components"], sent["folder"]["parameters"]) == ({"refund.md": "Edited."}, {"model": "5"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("propose tickets", "Give a file"),
        ("propose tickets rules=gone.txt", "gone.txt: No such file"),
        ("propose tickets rules=latin.txt", "latin.txt is not UTF-8"),
        ("propose tickets latin.txt", "not named after a component"),
        ("propose tickets .", "has no variant.json"),
        ("propose tickets --set temperature", "NAME=VALUE"),
        ("propose tickets --set stream=often", "true or false"),
        ("pull tikets out", "404"),
        ("pull tickets latin.txt", "Not a directory"),
    ],
)
def test_a_mistake_gets_one_message_and_a_failing_exit(capsys, arguments, message):
    Path("latin.txt").write_bytes("café".encode("latin-1"))
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_servers_reason_for_an_invalid_change_is_shown(server, capsys):
    server.interfere = lambda route, body: (422, {"detail": "It must be at most 1."}) if body else None
    assert main(["propose", "tickets", "--set", "temperature=9"]) == 1
    assert capsys.readouterr().err == "It must be at most 1.\n"


def test_the_servers_words_cannot_drive_the_terminal(server, capsys):
    server.fail(422, {"detail": "Row 3: \x1b[2J"})
    assert main(["pull", "tickets", "out"]) == 1
    assert capsys.readouterr().err == "Row 3:  [2J\n"
