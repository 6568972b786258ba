"""A conversation is stored once, and is read back as it was sent."""

import json
import tracemalloc
from datetime import timedelta
from importlib import import_module
from random import Random

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from evolution.core.problems import Example
from evolution.core.traffic.passages import CLOSE, OPEN
from evolution.models import SYSTEM, Problem, Trace
from evolution.models.traces import Passage
from evolution.queries.review.copies import copied_traffic
from evolution.workflows.scenarios.problems import store_problem
from evolution.workflows.traffic.erasure import drop_old_texts, erase_session
from tests.support.scenarios import propose, search
from tests.support.traffic import report

TURNS, MESSAGE = 40, 1000


@pytest.fixture
def scenario(apply):
    return apply(traces={"sessions": "conversation", "keep_days": 30}, gepa={"max_reflection_calls": 1}).scenario


def message(role, turn):
    return {"role": role, "content": f"{role}-{turn}-said ".ljust(MESSAGE, "x")}


def chat(turns=TURNS, *, window=1000, **fields):
    """Each turn sends the history twice, under a prompt that changes."""
    said = []
    for turn in range(1, turns + 1):
        said, reply = [*said, message("user", turn)][-window:], message("assistant", turn)
        transcript = [{"role": "system", "content": f"It is {turn} o'clock."}, *said, reply]
        texts = {"input": json.dumps(said), "output": reply["content"], "transcript": transcript}
        yield {"session": "chat", "turn": turn} | texts | fields
        said = [*said, reply]


def stored():
    rows = [*Trace.objects.values_list("input", "transcript", "output"), *Passage.objects.values_list("text")]
    return "".join(text for row in rows for text in row)


def read_back():
    return [(each.input, each.messages) for each in Trace.objects.order_by("turn")]


@pytest.mark.parametrize("window", [9, 1000])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_storage_grows_with_the_conversation_and_every_turn_reads_back_whole(scenario, window, is_shuffled):
    traces = list(chat(window=window))
    for trace in Random(0).sample(traces, TURNS) if is_shuffled else traces:
        report(scenario, trace)
    assert len(stored()) < 4 * 2 * TURNS * MESSAGE
    assert read_back() == [(each["input"], each["transcript"]) for each in traces]
    assert report(scenario, *traces).duplicates == TURNS


def test_any_text_reads_back_as_it_was_sent(scenario):
    rng, parts = Random(0), [OPEN, CLOSE, "1-2", "\n", "}", "}, {", "}]", "[", "é" * 300, "x" * 900]
    texts = [f"{OPEN}1-2{CLOSE}", *("".join(rng.choices(parts, k=rng.randrange(1, 60))) for _ in range(100))]
    for turn, text in enumerate(texts):
        report(scenario, {"session": "s", "turn": turn, "input": text})
    assert [text for text, _ in read_back()] == texts


def test_a_history_in_plain_text_is_stored_once(scenario):
    lines = [message("user", turn)["content"] for turn in range(TURNS)]
    report(scenario, *({"session": "s", "turn": n, "input": "\n".join(lines[: n + 1])} for n in range(TURNS)))
    assert len(stored()) < 3 * TURNS * MESSAGE


def test_the_api_lists_whole_turns_without_holding_them_all(scenario, api, viewer):
    traces = list(chat())
    report(scenario, *traces)
    answer = api(viewer, "scenarios/quiz/traces?limit=30")
    listed = json.loads(b"".join(answer.streaming_content))
    assert listed["next_page"] == 2
    assert [(each["input"], each["transcript"]) for each in listed["traces"]] == [
        (each["input"], each["transcript"]) for each in traces[:-31:-1]
    ]
    tracemalloc.start()
    size = sum(map(len, api(viewer, "scenarios/quiz/traces").streaming_content))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 2


def test_a_session_is_found_by_words_in_its_history_and_not_by_their_numbers(scenario, pages, viewer):
    report(scenario, *chat())

    def found(text):
        return len(pages(viewer).get("/scenarios/quiz/traffic/sessions/", {"text": text}).context["page"].rows)

    assert [found("USER-17-said"), found("user-99-said"), found("1-1")] == [1, 0, 0]


def test_an_erasure_removes_the_passages_and_finds_their_copies(scenario):
    traces = list(chat())
    report(scenario, *traces)
    pasted = store_problem(scenario, Example(traces[20]["input"]), origin=Problem.Origin.TRIAL)
    quoting = propose(scenario, "Mind what user-17-said.").variant
    done = erase_session(actor=SYSTEM, session=scenario.sessions.get(), reason="They asked.").after
    assert (stored(), done["problems"], done["variants_quoting"]) == ("", [pasted.pk], [quoting.name])


def test_retention_keeps_only_the_passages_of_the_turns_that_it_keeps(scenario):
    traces = list(chat(10, at=timezone.now() - timedelta(days=31)))
    traces[4] |= {"passed": False, "expected": "ants"}
    report(scenario, *traces)
    search(scenario)
    drop_old_texts(scenario)
    assert read_back()[4] == (traces[4]["input"], traces[4]["transcript"])
    assert "user-6-said" not in stored()


def test_the_copying_check_reads_the_history_of_a_turn_that_a_search_read(scenario):
    traces = list(chat(4))
    traces[3]["transcript"][2] = {"role": "tool", "content": "Write to jo@example.org. " * 20}
    report(scenario, *traces[:3], traces[3] | {"passed": False, "expected": "ants"})
    search(scenario)
    Problem.objects.filter(origin="traffic").update(input="Another input", extra={})
    proposal = propose(scenario, "Write to jo@example.org.")
    assert copied_traffic(proposal.replaces, proposal.variant) == 1


def test_the_migration_abridges_stored_conversations(scenario):
    traces = list(chat())
    report(scenario, *({"session": "chat", "turn": each["turn"]} for each in traces))
    traces[0]["input"] = f"{OPEN}1-2{CLOSE}"
    for each in traces:
        Trace.objects.filter(turn=each["turn"]).update(input=each["input"], transcript=json.dumps(each["transcript"]))
    import_module("evolution.migrations.0040_passages").abridge_stored(apps, connection.schema_editor())
    assert len(stored()) < 2 * 2 * TURNS * MESSAGE
    assert read_back() == [(each["input"], each["transcript"]) for each in traces]


def shown(client, scenario, page=1):
    rows = client.get(scenario.sessions.get().get_absolute_url(), {"page": page}).context["rows"]
    return [each["content"] for _, said, *_ in rows for each in said if each["role"] != "system"]


@pytest.mark.parametrize("window", [1, 9, 1000])
def test_the_page_shows_each_message_once(scenario, pages, viewer, window):
    report(scenario, *chat(window=window))
    said = [message(role, turn)["content"] for turn in range(1, TURNS + 1) for role in ("user", "assistant")]
    assert shown(pages(viewer), scenario) + shown(pages(viewer), scenario, 2) == said


YES, OK = {"role": "user", "content": "yes"}, {"role": "assistant", "content": "ok"}
CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
}
RESULT, CALLED = {"role": "tool", "tool_call_id": "1", "content": "42"}, '[{"name": "f", "arguments": {}}]'


@pytest.mark.parametrize(
    ("traces", "said"),
    [
        ([{"input": "yes"}, {"turn": 2, "input": "yes"}], ["yes", "ok", "yes", "ok"]),
        ([{"input": [YES]}, {"turn": 2, "input": [YES, OK, YES]}], ["yes", "ok", "yes", "ok"]),
        ([{"input": "yes"}, {"iteration": 2, "input": "yes"}], ["yes", "ok", "ok"]),
        ([{"input": "yes", "transcript": [CALL, RESULT]}], ["yes", CALLED, "42", "ok"]),
        (
            [{"input": [YES], "output": CALL}, {"turn": 2, "input": "yes", "transcript": [YES, CALL, RESULT]}],
            ["yes", CALLED, "42", "ok"],
        ),
    ],
)
def test_the_page_keeps_what_was_really_said_twice(scenario, pages, viewer, traces, said):
    report(scenario, *({"session": "s", "turn": 1, "output": "ok"} | each for each in traces))
    assert shown(pages(viewer), scenario) == said
