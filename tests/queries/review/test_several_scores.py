from pytest_django.asserts import assertContains

from evolution.core.problems import Split
from evolution.formats.scenarios.archives import read_archive
from evolution.models import SYSTEM, Evaluation
from evolution.queries.scenarios.exports import archive_of
from evolution.workflows.scenarios.curation import problems_from_traces
from evolution.workflows.search.imports import import_run
from evolution.workflows.traffic.erasure import erase_session
from tests.support.scenarios import finish, propose
from tests.support.traffic import report


def scorers(least=0.5):
    return {"evaluate": [{"name": "label", "min": least}, {"name": "regex", "as": "brief", "pattern": r"^\w+$"}]}


def scored(scenario):
    return finish(propose(scenario, "Know about ants and bees.").evidence_run).proposal


def test_a_score_under_its_minimum_blocks_until_the_minimum_is_lowered(apply, api, pages, reviewer):
    proposal = scored(apply(evolution=scorers()).scenario)
    document = api(reviewer, f"proposals/{proposal.pk}").json()
    [blocker] = document["blockers"]
    assert blocker["text"] == "Its label score is 0.333 on 6 test problems, under the minimum of 0.5."
    assert [(name, each["better"]) for name, each in document["evidence"][0]["scores"].items()] == [
        ("label", 2),
        ("brief", 2),
    ]
    assertContains(pages(reviewer).get(proposal.get_absolute_url()), "<td>brief</td>")

    apply(evolution=scorers(least=0.3))
    assert api(reviewer, f"proposals/{proposal.pk}").json()["blockers"] == []


def test_a_lone_scorer_is_held_to_its_minimum_too(apply, api, reviewer):
    proposal = scored(apply(evolution={"evaluate": {"name": "exact", "min": 0.5}}).scenario)
    assert [each["kind"] for each in api(reviewer, f"proposals/{proposal.pk}").json()["blockers"]] == ["min_score"]


def test_named_scores_outlast_erasure_export_and_import(apply, tmp_path):
    scenario = apply(evolution=scorers()).scenario
    report(scenario, {"session": "s", "input": "Mine is on ants", "expected": "ants", "output": "?", "passed": False})
    session = scenario.sessions.get()
    problems_from_traces(actor=SYSTEM, scenario=scenario, traces=session.traces.all(), split=Split.VALIDATION)
    scored(scenario)
    before = list(Evaluation.objects.values_list("scores", flat=True))

    erase_session(actor=SYSTEM, session=session, reason="They asked.")
    (tmp_path / "export.json").write_text(archive_of(scenario).model_dump_json())
    other = apply(name="other").scenario
    run = import_run(actor=SYSTEM, scenario=other, archive=read_archive(tmp_path / "export.json"), source="export")

    assert {"label": 1, "brief": 1} in run.evaluations.filter(output="").values_list("scores", flat=True)
    assert list(run.evaluations.values_list("scores", flat=True)) == before
