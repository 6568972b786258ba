import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evolution.agents.chat import MaybeOutage, Outage, Overflow, Refused, Reply, RequestFailed
from evolution.agents.reflection import Reflector
from evolution.agents.reflection_prompts import (
    Case,
    RewriteTarget,
    write_request,
    write_revision_request,
)
from evolution.core.replies import fenced, unfenced
from tests.agents.fakes import Scripted

OLD = "Route the ticket."
NEW = "Route each ticket.\n\n  - Refunds go to `billing`"
WITH_FENCES = 'Answer like this:\n```json\n{"queue": {"name": "billing"}}\n```\nSay nothing else.'
CASE = Case("Where is my parcel?", "billing", 0, "It is shipping.")


def rewrite(reply, *, current=OLD, **limits):
    return Reflector(Scripted(reply)).reflect("Improve it.", RewriteTarget("rules", current, **limits))


def request(*, component="rules", text=OLD, case=CASE, max_chars=None, **rest):
    return write_request(RewriteTarget(component, text, max_chars), cases=[case], **rest)


@pytest.mark.parametrize("text", [NEW, WITH_FENCES])
@pytest.mark.parametrize(
    "wrapping",
    [
        "TEXT",
        "```\nTEXT\n```",
        "Here it is:\n\n```markdown\nTEXT\n```\n\nI hope that helps.",
        "Here it is: ``` text\nTEXT\n```",
        "````\nTEXT\n````\nNote the ``` marks.",
        "I kept ```billing``` as it was.\n```\nTEXT\n```\nNote the ``` marks.",
        "~~~\nTEXT\n~~~",
        "<think>Try\n```\ndraft\n```\n</think>\n```\nTEXT\n```",
        "Try\n```\ndraft\n```\n</think>\n\n```\nTEXT\n```",
        f"It was:\n```\n{OLD}\n```\nNow:\n```\nTEXT\n```",
        "I'm sorry that it failed. Try:\n```\nTEXT\n```",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_new_text_is_taken_exactly(wrapping, text, newline):
    assert rewrite(wrapping.replace("TEXT", text).replace("\n", newline)).text == text


@pytest.mark.parametrize("reply", ["```Be brief.```", "```\nBe brief.```", "```text\nBe brief."])
def test_a_careless_fence_is_not_part_of_the_text(reply):
    assert rewrite(reply).text == "Be brief."


@pytest.mark.parametrize(
    ("current", "reply"),
    [
        (OLD, f"{OLD}\nRun:\n```sh\nmake test\n```\nThen stop."),
        ("Run:\n```\nmake test\n```", "Always run:\n```\nmake test\n```\nThen stop."),
    ],
)
def test_an_example_in_a_text_with_no_fence_is_not_taken_for_the_text(current, reply):
    assert rewrite(reply, current=current).text == reply


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["`", "```", "~~~", "\n", " ", "json", "{", "}"])).map("".join))
def test_any_text_survives_a_fence(middle):
    text = f"a{middle}z"
    assert unfenced(f"Here:\n{fenced(text)}\nDone.") == text


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("```\nRoute each", cut_off=True), "cut off"),
        ("", "no new text"),
        ("```\n\n```", "no new text"),
        (Reply("", refusal="Not allowed."), "refused: Not allowed."),
        ("I’m sorry, but I can’t help with that.", "refused"),
        ("I cannot assist with this request.", "refused"),
        ("<think>First I should\n```\ndraft\n```", "reasoning and no answer"),
        (RequestFailed("The context is full."), "context is full"),
        ("x" * 101, "101 characters, and max_chars allows 100"),
    ],
)
def test_an_unusable_reply_gives_its_cause_and_no_text(reply, cause):
    result = rewrite(reply, max_chars=100)
    assert result.text == ""
    assert cause in result.defect


def test_an_outage_is_not_a_defect_of_the_reply():
    with pytest.raises(Outage):
        rewrite(Outage("Down."))


@pytest.mark.parametrize("prompt", [None, "Cases:\n{examples}\nNow rewrite {text}"])
def test_smaller_requests_keep_the_whole_text_and_end_with_one_short_case(prompt):
    target = RewriteTarget("rules", "## Case 9\nInput: " + "rule " * 500)
    cases = [Case("x" * 9000, "y" * 9000, 0, "It is shipping.")] * 3
    versions = [write_request(target, cases=cases, prompt=prompt, room=room) for room in (200_000, 20_000, 1000)]
    sizes = list(map(len, versions))
    assert sizes == sorted(set(sizes), reverse=True)
    assert all(fenced(target.text) in each and "It is shipping." in each for each in versions)
    assert ("## Case 3" in versions[1], "## Case 2" in versions[-1]) == (True, False)


def test_a_reviewers_wishes_are_never_cut_to_fit():
    target, model = RewriteTarget("rules", OLD), Scripted(Overflow("Full."), NEW)
    result = Reflector(model).reflect(write_revision_request(target, wishes="Be kind. " * 900, remarks=[]), target)
    assert (len(model.asked), "does not fit" in result.defect) == (1, True)


def test_a_case_that_the_provider_cannot_take_is_no_outage():
    model = Scripted(MaybeOutage("Bad case."), NEW)
    result = Reflector(model).reflect(request(case=Case("x" * 900, "y", 0, "No.")), RewriteTarget("rules", OLD))
    assert (result.text, result.defect) == ("", "Bad case.")


def test_refused_reflections_between_answered_ones_are_no_outage():
    reflector = Reflector(Scripted(*[Refused("No."), Refused("No."), NEW] * 4))
    defects = [reflector.reflect(request(), RewriteTarget("rules", OLD)).defect for _ in range(12)]
    assert defects == ["No.", "No.", ""] * 4


def test_the_request_quotes_the_text_and_each_case():
    written = request(max_chars=500)
    assert unfenced(written) == OLD
    assert "Input: Where is my parcel?\nReply: billing\nFeedback (score 0): It is shipping." in written
    assert "at most 500 characters" in written


def test_a_scenarios_own_prompt_is_filled_in_one_pass():
    written = request(case=Case("{text}", "", 0, "No."), prompt='{"a": 1} {examples} {text}')
    assert written.startswith('{"a": 1} ## Case 1\nInput: {text}\nReply: (empty)')
    assert written.count(OLD) == 1


def test_a_long_case_is_shortened_visibly():
    written = request(case=Case("x" * 100_000, "y", 0, "No."))
    assert "94,000 characters left out" in written
    assert len(written) < 8000


@pytest.mark.parametrize(
    ("new", "defect"),
    [
        ("Answer politely.", "loses the template variable {language}"),
        ("Answer {customer} in {{ language }}.", "invents the template variable {customer}"),
        ('In {language}, as {"a": {"b": 1}} or {{"a": 1}}, with \\boxed{answer}.', ""),
    ],
)
def test_a_rewrite_keeps_its_variables_and_may_hold_literal_braces(new, defect):
    written = rewrite(fenced(new), current="Answer in {language}.")
    assert (defect in written.defect, written.text) == (True, "" if defect else new)


@pytest.mark.parametrize("text", [NEW, WITH_FENCES])
@pytest.mark.parametrize(
    "wrapping",
    [
        "```\nTEXT\n```\nIt would then reply:\n```\nyes\n```",
        "```\nTEXT\n```\n\nExample output:\n```\nbilling\n```",
        "The failing reply was:\n```\nno\n```\nNew instructions:\n```\nTEXT\n```",
        "It said:\n```\nno\n```\n**Revised prompt**\n```text\nTEXT\n```\nWith this it answers:\n```\nyes\n```",
        f"New version:\n```\nTEXT\n```\nIt replaces:\n```\n{OLD}\n```",
        "A draft:\n```\nRoute it.\n```\nOn reflection, the final version:\n```\nTEXT\n```",
        "Perhaps\n```\nA draft.\n```\nno, better not.</think>```\nTEXT\n```",
        "Hmm, so.</think>\nTEXT",
        "Hmm, so.[/THINK]TEXT",
        'It should say "billing"</think>TEXT',
        "Should it ask for <reasoning> first? No.</think>TEXT",
        "Here is the improved prompt:\n\nTEXT\n\nTell me if you want more changes!",
        "Sure! Here's a revised version of the instructions:\n\nTEXT\n\n---\nI hope this helps.",
        "**New instructions:**\nTEXT\n\nLet me know if that works.",
    ],
)
def test_quotes_drafts_and_chatter_are_not_taken_for_the_text(wrapping, text):
    assert rewrite(wrapping.replace("TEXT", text)).text == text


@pytest.mark.parametrize(
    "text",
    [
        "Route it, like this:\n```\nbilling\n```\nOr like this:\n```\nshipping\n```\nSay no more.",
        "Reason between <think> and </think>, then answer.",
        "Here are the queues:\nbilling, shipping",
    ],
)
def test_instructions_that_look_like_chatter_or_blocks_stay_whole(text):
    assert rewrite(f"```\n{text}\n```").text == text


def test_only_the_descriptions_of_rewritten_tools_are_taken():
    def tools(*functions):
        return json.dumps([{"type": "function", "function": each} for each in functions], indent=1)

    current = tools({"name": "a", "description": "A."}, {"name": "b", "description": "B."})
    reply = tools({"name": "b", "description": "Use {it}.", "strict": True}, {"name": "c", "description": "C."})
    assert rewrite(fenced(reply), current=current, kind="tools").text == current.replace("B.", "Use {it}.")
    assert rewrite("Use the tools well.", current=current, kind="tools").defect == "The reply held no valid JSON."


def test_a_variable_with_a_space_is_kept_and_prose_in_braces_may_be_added():
    assert "loses" in rewrite("Greet them.", current="Greet {first name}.").defect
    assert rewrite("Say {your answer}.").defect == ""
    assert "invents" in rewrite("Say {gold label}.", variables=frozenset({"gold label"})).defect
