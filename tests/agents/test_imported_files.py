import sys

import pytest

from evolution.agents.chat import Outage
from evolution.agents.evaluator import describe_setup
from evolution.agents.hook_processes import call_alone
from evolution.agents.hooks import load_hook
from evolution.core.settings.scenario import Settings


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    "files",
    [
        {"agent.py": "from rules import WORD\ndef run(): return WORD", "rules.py": ""},
        {"agent.py": "def run():\n import rules\n return rules.WORD", "rules.py": ""},
        {
            "agent.py": "from shop import desk\ndef run(): return desk.WORD",
            "shop/desk.py": "from .rules import *",
            "shop/rules.py": "",
        },
        {"agent/__init__.py": "from . import rules\ndef run(): return rules.WORD", "agent/rules.py": ""},
        {"agent.py": "import importlib\ndef run(): return importlib.import_module('rules').WORD", "rules.py": ""},
        {
            "agent.py": "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parents[1] / 'src'))\n"
            "import rules\ndef run(): return rules.WORD",
            "../src/rules.py": "",
        },
    ],
)
def test_editing_an_imported_module_gives_a_new_version_that_runs_the_new_code(tmp_path, files):
    def loaded(edits):
        write(folder, edits)
        hook = load_hook("agent:run", folder=str(folder), arguments=())
        return hook, hook.function()

    (folder := tmp_path / "scenario").mkdir()
    edited = list(files)[-1]
    old, before = loaded(files | {edited: "WORD = 'old'"})
    assert loaded({"unrelated.py": "X = 1"})[0].version == old.version
    new, after = loaded({edited: "WORD = 'new'"})
    assert (before, after, old.function()) == ("old", "new", "old")
    assert new.version != old.version
    with pytest.raises(Outage, match="has changed"):
        call_alone(old.name, (), 5)


@pytest.mark.parametrize(
    ("script", "text", "helper"),
    [
        ("bin/agent.py", "import json, rules", "bin/rules.py"),
        ("agent.mjs", 'import { word } from "./lib/rules.js";', "lib/rules.js"),
        ("agent.js", "const rules = require('./rules');", "rules/index.js"),
        ("agent.sh", 'source "$(dirname "$0")/rules.sh"', "rules.sh"),
    ],
)
@pytest.mark.parametrize("is_absolute", [False, True])
def test_editing_what_a_command_imports_gives_a_new_setup(tmp_path, script, text, helper, is_absolute):
    def setup(files):
        write(tmp_path, files)
        runner = {"name": "command", "command": [sys.executable, str(tmp_path / script) if is_absolute else script]}
        return describe_setup(Settings(folder=str(tmp_path), evolution={"runner": runner}))

    assert setup({script: text, helper: "1"}) == setup({"notes.txt": "1"}) != setup({helper: "2"})
