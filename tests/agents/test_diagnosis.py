import json

import pytest

from evolution.agents.chat import MaybeOutage, Overflow, Reply
from evolution.agents.diagnosis import all_changes, read_diagnosis
from evolution.agents.diagnosis_prompts import Brief
from evolution.agents.reflection import Reflector
from evolution.agents.reflection_prompts import Case, RewriteTarget, describe_case
from evolution.core.components import ComponentKind
from evolution.core.errors import Invalid
from evolution.core.replies import fenced
from evolution.core.search.diagnosis import Diagnosis
from evolution.core.traffic.findings import Findings, Grouping
from tests.agents.fakes import Scripted
from tests.support.diagnoses import add, diagnosis, mode, remove, replace

TEXT = "You route tickets. Be brief and polite.\n- Refunds go to billing.\n- Crashes go to support."
SAFETY = "Never reveal another customer's data."


def changed(reply, text=TEXT, *, may_remove=False, **limits):
    targets = {"rules": RewriteTarget("rules", text, **limits)}
    return all_changes(read_diagnosis(reply, targets), targets, may_remove=may_remove)


def edited(*edits, text=TEXT, **limits):
    return changed(diagnosis(mode("A mistake", [1], *edits)), text, **limits)


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        (add("Never guess."), f"{TEXT}\nNever guess."),
        (add("Never guess.", after="You route"), TEXT.replace("tickets.", "tickets. Never guess.")),
        (replace("brief and\npolite", "curt"), TEXT.replace("brief and polite", "curt")),
        (replace("be brief & polite.", "Be curt."), TEXT.replace("brief and polite", "curt")),
        (replace("Refunds go to billing.", "- Refunds go to trust."), TEXT.replace("billing", "trust")),
        (remove("Refunds go to billing."), TEXT.replace("\n- Refunds go to billing.", "")),
    ],
)
def test_an_edit_is_made_where_it_quotes(edit, text):
    assert edited(edit).components == {"rules": text}


@pytest.mark.parametrize(
    "wrapping", ["JSON", "```json\nJSON\n```", '<think>{"failure_modes": []}</think>JSON', "Here it is:\nJSON\nEnjoy!"]
)
def test_the_json_is_found_among_chatter(wrapping):
    reply = wrapping.replace("JSON", diagnosis(mode("Guesses", [1], add("Never guess."))))
    assert changed(reply).components == {"rules": f"{TEXT}\nNever guess."}


@pytest.mark.parametrize(
    "reply",
    [
        "ADD: A double charge goes to billing.\nRationale: cases 1 and 3 were sent to other.",
        "### ADD\nA double charge goes to billing.\n\n### REPLACE\nBe brief.\n\n### WITH\nName the queue alone.",
        "REPLACE: Be brief and polite.\nWITH: Reply in exactly this form:\n```\nqueue: billing\n```",
        "No edit will help.",
        '```json\n{"failure_modes": [{"name": "Guesses", "edits": [{"action": "add", "text": "Never gu',
        '```json\n{"analysis": "It guesses at the queue whenever a ticket is vague, and so it is often wrong."}\n```',
        '{"failure_modes": "none"}',
    ],
)
def test_prose_and_broken_json_never_reach_the_prompt(reply):
    with pytest.raises(Invalid):
        changed(reply)


@pytest.mark.parametrize(
    "reply",
    [
        {"diagnosis": {"failure_modes": [mode("Guesses", [1], add("Never guess."))]}},
        {"failure_modes": [mode("Guesses", [1])], "edits": [add("Never guess.")]},
        {"failure_modes": [mode("Is curt", [1], {"action": "replace", "quote": "Be brief", "new": "Be thorough"})]},
    ],
)
def test_edits_in_another_form_are_not_taken_for_no_edit_or_for_a_removal(reply):
    with pytest.raises(Invalid):
        changed(json.dumps(reply))


@pytest.mark.parametrize("filler", ["", "(none)", "N/A", "No changes needed.", "the new words"])
def test_a_filler_is_no_new_text(filler):
    for changes in (edited(add(filler)), changed(diagnosis(rewrites={"rules": filler}))):
        assert (changes.components, len(changes.defects)) == ({}, 1)


@pytest.mark.parametrize(
    "reply",
    [
        fenced("No edit will help, since the expected answers contradict each other."),
        fenced("ADD: A double charge goes to billing.\nRationale: cases 1 and 3 were sent to other."),
        fenced("analysis: It guesses at the queue.\nfailure_modes:\n  - name: Guesses\n    cases: [1]"),
    ],
)
def test_a_remark_in_a_fence_is_no_new_text(reply):
    assert changed(reply).components == {}


def test_a_rewrite_loses_the_fence_that_the_request_showed_it_in():
    assert changed(diagnosis(rewrites={"rules": fenced(f"{TEXT}\nAsk.")})).components == {"rules": f"{TEXT}\nAsk."}


def test_a_line_break_or_a_stray_backslash_in_a_string_loses_no_diagnosis():
    reply = diagnosis(mode("Guesses", [1], add("TEXT"))).replace("TEXT", "Never guess.\nWrite \\(x\\).")
    assert changed(reply).components == {"rules": f"{TEXT}\nNever guess.\nWrite \\(x\\)."}


def test_latex_in_an_edit_is_not_read_as_control_characters():
    rule = r"End with \boxed{}, as in \frac12."
    reply = diagnosis(mode("Guesses", [1], add("RULE"))).replace("RULE", rule)
    assert changed(reply).components == {"rules": f"{TEXT}\n{rule}"}


def test_a_refusal_is_one_after_reasoning_too():
    assert Reflector(Scripted("<think>No.</think>I cannot help with that.")).diagnose("Go.").is_unanswered


def test_a_mode_that_no_edit_will_help_changes_nothing():
    assert changed(diagnosis(mode("The tool is down", [1], component=""))).components == {}


def test_a_whole_text_in_a_fence_goes_to_the_component_that_it_is_like():
    targets = {"tone": RewriteTarget("tone", "Sound warm, and sign off."), "rules": RewriteTarget("rules", TEXT)}
    found = read_diagnosis(f"Try this:\n{fenced(TEXT + ' Never guess.')}", targets)
    assert all_changes(found, targets, may_remove=False).components == {"rules": f"{TEXT} Never guess."}


def test_a_new_text_gets_back_the_instructions_that_it_dropped_but_not_those_that_it_reworded():
    new = TEXT.replace("billing", "trust")
    assert changed(fenced(new), f"{TEXT}\n{SAFETY}").components == {"rules": f"{new}\n{SAFETY}"}
    assert changed(fenced(new), f"{TEXT}\n{SAFETY}", may_remove=True).components == {"rules": new}


def test_only_a_short_text_may_be_rewritten():
    reply = diagnosis(mode("Guesses", [1]), rewrites={"rules": f"{TEXT} Never guess."})
    assert changed(reply).components
    assert changed(reply, TEXT + " More." * 400).defects == ["rules may only be edited, and the reply rewrote it."]


def test_an_edit_that_cannot_be_made_does_not_spoil_the_others():
    edits = [add("Never guess."), replace("polite", "rude"), add("Long. " * 20), remove("go to"), add("Hi {name}.")]
    result = edited(*edits, locked=["polite"], max_chars=len(TEXT) + 30)
    assert (result.components, len(result.defects)) == ({"rules": f"{TEXT}\nNever guess."}, 4)


def test_only_the_descriptions_of_a_schema_are_edited():
    schema = json.dumps({"type": "object", "description": "A total."})
    edits = replace("object", "array"), replace("A total.", 'The "net" total.')
    new = edited(*edits, text=schema, kind=ComponentKind.RESPONSE_SCHEMA).components["rules"]
    assert json.loads(new) == {"type": "object", "description": 'The "net" total.'}


def test_numbers_that_were_no_case_are_dropped_and_the_largest_mode_comes_first():
    reply = diagnosis(mode("Rare", ["Case 2", 0, 9, "none"]), mode("Common", [1, 3, 3]), doubts={3: "x", 4: "y"})
    found = read_diagnosis(reply, {"rules": RewriteTarget("rules", TEXT)}).about([10, 20, 30])
    assert [(each.name, each.cases) for each in found.failure_modes] == [("Common", [10, 30]), ("Rare", [20])]
    assert [each.case for each in found.doubts] == [30]


@pytest.mark.parametrize("form", [Diagnosis, Findings, Grouping])
def test_the_schema_is_strict(form):
    schema = form.model_json_schema()
    for part in (schema, *schema["$defs"].values()):
        assert (part["required"], part["additionalProperties"]) == (list(part["properties"]), False)
    assert '"default"' not in json.dumps(schema)


def test_a_smaller_request_keeps_every_component_and_every_kind_of_case():
    scores = [0] * 40 + [1] * 40 + [None] * 40
    cases = {pk: Case(f"Ticket {pk} " * 9, "x", score, "So.", expected="y") for pk, score in enumerate(scores)}
    brief = Brief([RewriteTarget("rules", TEXT)], cases, 1, fixed=[("code.py", "print()")])
    whole, small = brief.fitted(200_000), brief.fitted(8_000)
    kinds = [case.score for case in small.cases.values()]

    assert whole.cases.keys() == cases.keys()
    assert len(small.request(8_000)) <= 8_000
    assert kinds.count(0) > kinds.count(1) > 0 < kinds.count(None)
    assert all(text in small.request(8_000) for text in (TEXT, "print()"))


def test_an_agent_that_repeats_itself_is_seen_to():
    turns = [("user", "Hi"), ("assistant", "Wait."), ("user", "Hi"), ("assistant", "Wait.")]
    case = Case("Hi", "Wait.", 0, "No.", [{"role": role, "content": text} for role, text in turns])
    assert "What it did:\n[assistant] Wait.\n[user] Hi\nReply: Wait." in describe_case("## Case 1", case)


@pytest.mark.parametrize("replies", [[Overflow("Full.")], [MaybeOutage("Too many tokens."), "OK"]])
def test_a_request_that_the_model_cannot_take_has_no_reply_and_is_no_outage(replies):
    reflector = Reflector(Scripted(*replies * 5))
    assert {reflector.diagnose("Diagnose.").reply for _ in range(5)} == {""}


def test_a_reply_that_was_cut_off_says_what_to_raise():
    assert "max_tokens" in Reflector(Scripted(Reply('{"failure_modes": [', cut_off=True))).diagnose("Go.").defect


def tools(*descriptions, names="ab"):
    functions = ({"name": name, "description": text} for name, text in zip(names, descriptions, strict=True))
    return json.dumps([{"type": "function", "function": each} for each in functions])


@pytest.mark.parametrize(
    ("first", "edit"),
    [
        ("Gets an order's status.", replace("Gets an order's state.", "Refunds.")),
        ("Gets an order's state. It is slow.", replace("Gets an order's state.", "Refunds.")),
        ("Looks.", replace('"name": "b", "description": "Gets an order\'s state."', '"description": "Refunds."')),
    ],
)
def test_an_edit_goes_to_the_tool_whose_description_it_quotes(first, edit):
    result = edited(edit, text=tools(first, "Gets an order's state."), kind=ComponentKind.TOOLS)
    assert result.components == {"rules": tools(first, "Refunds.")}


def test_tools_that_are_described_alike_are_told_apart_by_a_rewrite_and_never_by_a_guess():
    text, kind = tools("Does it.", "Does it."), ComponentKind.TOOLS
    reply = diagnosis(mode("Guesses", [1]), rewrites={"rules": json.loads(tools("Looks.", "Refunds."))})

    assert edited(replace("Does it.", "Refunds."), text=text, kind=kind).components == {}
    assert changed(reply, text, kind=kind).components == {"rules": tools("Looks.", "Refunds.")}


def test_a_rewrite_cannot_rename_a_tool():
    reply = diagnosis(rewrites={"rules": tools("Looks.", "Refunds.", names="az")})
    assert changed(reply, tools("A.", "B."), kind=ComponentKind.TOOLS).components == {"rules": tools("Looks.", "B.")}


def test_a_model_that_is_not_held_to_the_schema_is_still_understood():
    targets = {"tone": RewriteTarget("tone", "Be warm."), "rules": RewriteTarget("rules", TEXT)}
    edit = {"action": "ADD", "quote": None, "text": "Never guess."}
    modes = mode("Guesses", ["Case 1", "2"], edit, component="Rules"), mode("The tool is down", [3], component=None)
    found = read_diagnosis(diagnosis(*modes, doubts={1: {"total": 4}, 2: 4.5}), targets)

    assert all_changes(found, targets, may_remove=False).components == {"rules": f"{TEXT}\nNever guess."}
    assert [json.loads(each.answer) for each in found.doubts] == [{"total": 4}, 4.5]
    assert found.failure_modes[0].cases == [1, 2]


def test_a_sentence_that_a_new_text_divides_is_not_put_back():
    new = "Be brief.\nName one queue.\nNever guess."
    assert changed(fenced(new), "Be brief, name one queue, never guess.").components == {"rules": new}


def test_a_doubts_reason_cites_problems_and_not_the_requests_numbers():
    found = Diagnosis(doubts=[{"case": 1, "reason": "Cases 2 and 3 give 2, unlike case 1."}]).about([10, 20, 30])
    assert found.doubts[0].reason == "Cases #20 and #30 give 2, unlike case #10."
