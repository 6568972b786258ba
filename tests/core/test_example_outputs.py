import json

import pytest

from evolution.core.components import ComponentKind
from evolution.core.example_outputs import example_output

TEXT, NUMBER, QUEUE = {"type": "string"}, {"type": "number"}, {"enum": ["billing", "shipping"]}


def output(answer, /, **fields):
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    wrapped = json.dumps({"name": "reply", "schema": schema | {"$defs": {"Queue": QUEUE}}})
    return example_output(answer, {"reply": wrapped}, {"reply": ComponentKind.RESPONSE_SCHEMA})


def test_with_no_schema_the_answer_is_the_output():
    assert example_output("billing", {"rules": "Route it."}, {"rules": ComponentKind.RULES}) == "billing"


@pytest.mark.parametrize(
    ("answer", "fields", "reply"),
    [
        ("billing", {"reason": TEXT, "label": TEXT}, {"reason": "", "label": "billing"}),
        ("billing", {"reasoning": TEXT, "queue": TEXT}, {"reasoning": "", "queue": "billing"}),
        ("billing", {"summary": TEXT, "queue": {"$ref": "#/$defs/Queue"}}, {"summary": "", "queue": "billing"}),
        ("18", {"steps": {"type": "array"}, "answer": NUMBER}, {"steps": [], "answer": 18}),
        ("18", {"answer": TEXT}, {"answer": "18"}),
        ('["a", "b"]', {"tags": {"type": "array"}}, {"tags": ["a", "b"]}),
        ('{"total": 3}', {"note": {"type": "null"}, "total": NUMBER}, {"note": None, "total": 3}),
    ],
)
def test_the_answer_goes_in_its_field_in_the_schemas_order(answer, fields, reply):
    assert output(answer, **fields) == json.dumps(reply)


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        ("billing", {"label": TEXT, "confidence": NUMBER}),
        ("billing", {"team": TEXT, "city": TEXT}),
        ("refunds", {"reason": TEXT, "label": QUEUE}),
        ('{"total": "three"}', {"total": NUMBER}),
        ("billing", {"label": {"$ref": "elsewhere.json"}}),
    ],
)
def test_nothing_is_made_up_to_fit_the_schema(answer, fields):
    assert output(answer, **fields) is None
