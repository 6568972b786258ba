"""The OpenAPI description, and the rules that all routes share."""

from collections import defaultdict

import pytest
from ninja.openapi.schema import OpenAPISchema

from evolution.api import api as routes


def test_no_two_shapes_share_a_name(monkeypatch):
    """Ninja would describe both as the later one."""
    shapes, add = defaultdict(set), OpenAPISchema.add_schema_definitions

    def note(self, definitions):
        for name, schema in definitions.items():
            shapes[name].add(tuple(schema.get("properties") or schema.get("enum") or ()))
        add(self, definitions)

    monkeypatch.setattr(OpenAPISchema, "add_schema_definitions", note)
    routes.get_openapi_schema()
    assert "Receipt" in shapes
    assert [name for name, found in shapes.items() if len(found) > 1] == []


def test_released_operation_ids_stay():
    released = {
        "agreement": "get_agreement",
        "edits": "plan_edits measure leave_out",
        "proposals": "list_proposals propose check_change get_check get_proposal approve reject again edit settle "
        "score revise list_pairs score_pair skip list_comments comment",
        "ratings": "report_ratings list_ratings list_pair_ratings",
        "records": "list_problems add_problems list_variants",
        "rollouts": "rollback widen_canary get_guard mute unmute",
        "runs": "start rescore get_run propose_from_run pause resume cancel",
        "scenarios": "get_variant list_environments deploy_environment list_events",
        "traffic": "report_traces list_traces report_scores get_metrics tune",
    }
    paths = routes.get_openapi_schema()["paths"]
    ids = {operation["operationId"] for operations in paths.values() for operation in operations.values()}
    assert {f"evolution_api_{module}_{name}" for module, names in released.items() for name in names.split()} <= ids


@pytest.mark.parametrize(
    ("route", "meant"),
    [
        ("metrics?enviroment=staging", "environment"),
        ("ratings?rated=maria", "rater"),
        ("proposals?state=open", "status"),
        ("audit?actr=maria", "actor"),
        ("runs/plan?form=baseline-v0", "from"),
        ("doubts?pages=2", "page"),
    ],
)
def test_a_misspelt_query_is_refused(scenario, api, reviewer, route, meant):
    answer = api(reviewer, f"scenarios/quiz/{route}")
    assert answer.status_code == 422
    assert repr(meant) in answer.json()["detail"]


def test_a_field_of_the_body_is_not_taken_from_the_query(scenario, api, reviewer):
    assert api(reviewer, "scenarios/quiz/runs?budget=5", {}).status_code == 422
    assert not scenario.runs.exists()


def test_a_fetch_passes_over_what_it_does_not_know(scenario, api, agent):
    assert api(agent, "scenarios/quiz/variant?_=1700000000").json()["id"] == "baseline-v0"
