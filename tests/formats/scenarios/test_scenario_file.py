import json

import pytest

from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.problems import Example, Split
from evolution.core.requests import request_for, request_warnings
from evolution.core.settings.scenario import Settings
from evolution.formats.scenarios.scenario_file import read_scenario_file

HEAD = "name: tickets\ncomponents: {rules: seed.txt}\n"
FULL = f"""{HEAD}\
parameters:
  temperature: {{value: 0.2, min: 0, max: 1}}
  region: eu
evolution:
  train: train.jsonl
  tasks:
    - {{input: "Is ${{PRICE}} due?", expected: billing}}
  models:
    task: {{url: "${{MODEL_URL}}", model: small, api_key_env: TEAM_KEY}}
  gepa: {{seed: 4}}
review: {{approvals: 2}}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_URL", "http://model.invalid:8901/v1/")

    def read(text, files=None):
        defaults = {"seed.txt": "Route ${IT}.\n", "train.jsonl": '{"input": "Parcel?", "expected": "shipping"}'}
        for name, data in {**defaults, "scenario.yaml": text, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_scenario_file(tmp_path / "scenario.yaml")

    return read


def test_a_file_gives_its_content_settings_and_problems(read):
    file = read(FULL)
    assert file.content == Content({"rules": "Route ${IT}.\n"}, {"temperature": 0.2, "region": "eu"})
    assert file.splits == {
        Split.TRAIN: [Example("Parcel?", "shipping")],
        Split.VALIDATION: [Example("Is ${PRICE} due?", "billing")],
        Split.TEST: [],
    }
    assert file.settings.evolution.models.task.url == "http://model.invalid:8901/v1"
    assert (file.settings.evolution.gepa.seed, file.settings.review.approvals) == (4, 2)
    assert Settings.model_validate(file.settings.model_dump()) == file.settings


def test_files_saved_on_windows_give_the_same_scenario(read):
    clean = read(FULL)
    saved = read("\ufeff" + FULL.replace("\n", "\r\n"), {"seed.txt": "\ufeffRoute ${IT}.\r\n"})
    assert (saved.content, saved.settings, saved.splits) == (clean.content, clean.settings, clean.splits)


def test_a_reflection_prompt_is_read_from_its_file(read):
    file = read(HEAD + "evolution: {gepa: {reflection_prompt: ask.txt}}", {"ask.txt": "{text} {examples}"})
    assert file.settings.evolution.gepa.reflection_prompt == "{text} {examples}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("components: {rules: seed.txt}", "line 1 (name): This key is required."),
        ("name: two words\ncomponents: {rules: seed.txt}", "line 1 (name): A name has up to 64"),
        ("name: a", "needs components, parameters or both"),
        ("name: a\ncomponents: seed.txt", "For one file, write `rules: seed.txt`"),
        ("name: a\ncomponents: {rules: gone.txt}", "gone.txt: No such file"),
        ("name: a\ncomponents: {../rules: seed.txt}", "cannot name a component"),
        (HEAD + "evolutoin: {}", "line 3 (evolutoin): Unknown key. Did you mean 'evolution'?"),
        (HEAD + "evolution:\n  gepa:\n    minibatch: 3", "line 5 (evolution.gepa.minibatch): Unknown key. Did you"),
        (HEAD + "evolution: {gepa: {strategy: clasic}}", "'clasic' is not known. Did you mean 'classic'?"),
        (HEAD + "evolution: {gepa: {minibatch_size: 0}}", "greater than or equal to 1"),
        (HEAD + "evolution: {gepa: {components: [rulez]}}", "Did you mean 'rules'?"),
        (HEAD + "evolution: {gepa: {reflection_prompt: seed.txt}}", "must hold both {text} and {examples}"),
        (HEAD + "evolution: {evaluate: exactly}", "There is no scorer 'exactly'. Did you mean 'exact'?"),
        (HEAD + "evolution: {evaluate: {name: exact, tolerance: 1}}", "tolerance belongs to the number scorer"),
        (HEAD + "evolution: {feedback: hooks.explain}", "as module:function"),
        (HEAD + "evolution: {train: gone.csv}", "(evolution.train): There is no file"),
        (HEAD + "evolution: {data: a.csv, test: b.csv}", "either data, or train"),
        (HEAD + "evolution:\n  tasks:\n  - Hello", "line 5 (evolution.tasks.0): It has no expected answer"),
        (HEAD + "evolution: {models: {task: {url: 'model.invalid:80', model: m}}}", "Give an http or https address"),
        (HEAD + "evolution: {models: {task: {url: 'http://h', modle: m}}}", "Did you mean 'model'?"),
        (HEAD + "parameters: {t: {value: 2, max: 1}}", "(parameters.t): Its value must be at most 1."),
        (HEAD + "parameters: {t: {value: 2, mx: 3}}", "Did you mean 'max'?"),
        (HEAD + "parameters: {steps: 1, calls: {value: 1, follows: step}}", "Did you mean 'steps'?"),
    ],
)
def test_a_fault_is_told_with_its_file_place_and_cause(read, text, message):
    with pytest.raises(Invalid, match=r"scenario\.yaml, line \d") as raised:
        read(text)
    assert message in str(raised.value)
    assert not str(raised.value).endswith("?.")


@pytest.mark.parametrize("key", ["api_key_env: sk-secret", "api_key_env: '${TEAM_KEY}'", "api_key: sk-secret"])
def test_a_key_in_the_file_is_refused_and_not_repeated(read, monkeypatch, key):
    monkeypatch.setenv("TEAM_KEY", "sk-secret")
    with pytest.raises(Invalid, match="api_key_env") as raised:
        read(FULL.replace("api_key_env: TEAM_KEY", key))
    assert "sk-secret" not in str(raised.value)


def test_a_prompt_in_another_encoding_is_refused_with_the_cure(read):
    with pytest.raises(Invalid, match=r"seed\.txt, line 1: This is not UTF-8"):
        read(HEAD, {"seed.txt": "Café".encode("cp1252")})


def test_a_fine_tuning_lines_tools_are_sent_and_scores_without_them_are_not_reused(tmp_path):
    line = {"messages": [{"role": "user", "content": "Find it."}, {"role": "assistant", "content": "No."}]}
    tools = {"tools": [{"type": "function", "function": {"name": "find"}}], "parallel_tool_calls": False}
    (tmp_path / "rules.txt").write_text("Help.")
    (tmp_path / "s.yaml").write_text("name: s\ncomponents: {rules: rules.txt}\nevolution: {data: lines.jsonl}")
    files = []
    for row in (line, line | tools):
        (tmp_path / "lines.jsonl").write_text(json.dumps(row))
        files.append(file := read_scenario_file(tmp_path / "s.yaml"))
    assert request_for(file.settings, file.content, file.unsplit[0]).items() >= tools.items()
    assert request_warnings(file.settings, file.content, file.unsplit) == []
    assert files[0].settings.request_identity != file.settings.request_identity
