import json
import math
from pathlib import Path

import gepa
import pytest
from django.core.management import CommandError
from pytest_django.asserts import assertContains

from evolution.agents.runners.command import write_files
from evolution.core.errors import Invalid
from evolution.core.replies import fenced
from evolution.formats.scenarios.archives import read_archive
from evolution.models import SYSTEM, Proposal
from evolution.workflows.scenarios.apply import apply_file
from evolution.workflows.search.measurements import score_proposal
from evolution.workflows.traffic.traces import record_traces
from tests.support.crawling import crawl
from tests.support.markup import figures_on
from tests.support.quiz import SEED_PROMPT, TOPICS, answer, problems, quoted_text, teach_one_topic
from tests.support.scenarios import finish, search

DSPY_PROGRAM = json.loads((Path(__file__).parents[1] / "frameworks/recordings/dspy_program.json").read_text())
REEF_ARCHIVE = {
    "candidates": [
        {"texts": {"rules": SEED_PROMPT}, "parent": None, "val_scores": [0, 1, 0]},
        {"texts": {"rules": "Better."}, "parent": 0, "val_scores": [1, 1, 0]},
        {"texts": {"rules": "Never validated."}, "parent": 1, "val_scores": None},
    ],
    "served": 1,
}
REEF_RECIPE = """\
schema-version: 2
recipe:
  implementation: recipes.gepa.recipe:GEPARecipe
  config:
    evolution:
      adapter: pi
      binary: ${NOT_SET_HERE}
      evaluate: scoring:Scorer
      feedback: scoring:explain
      tasks: [validation question 0 on ants, validation question 1 on bees]
      models:
        reflection: {url: "http://model.invalid", model: large}
      gepa: {archive: copies, minibatch_size: 2, seed: 0, skip_perfect_score: true, perfect_score: 1.0,
             max_metric_calls: 50, components: [rules, skill]}
      seed:
        - {id: rules, name: rules, config: {text: Answer the question.}}
        - {id: settings, name: config, config: {}}
    batch-size: 3
inference: {upstream-model: small}
"""
REEF_HOOKS = """
class Scorer:
    def score(self, task, result):
        is_clean = result.exit_code == 0 and not result.residue
        return float(is_clean and task.split()[-1] == result.trajectory[-1]["content"] == result.stdout)

def explain(task, output, score):
    return f"Reef's hook saw {output}."
"""


@pytest.fixture
def read(command, tmp_path):
    def read(document, name="quiz"):
        (tmp_path / "run.json").write_text(json.dumps(document))
        return json.loads(command("import_run", name, tmp_path / "run.json", "--json"))

    return read


def exported(command, name="quiz"):
    return json.loads(command("export", name))


def test_upstreams_own_result_is_read_whole(scenario, apply, read, command, tmp_path):
    train, validation = (
        [row | {"answer": row["expected"], "additional_context": {}} for row in problems(split, 6)]
        for split in ("train", "validation")
    )

    def missed(request):
        return next(topic for topic in TOPICS if f"on {topic}" in request and topic not in quoted_text(request))

    result = gepa.optimize(
        seed_candidate={"system_prompt": SEED_PROMPT},
        trainset=train,
        valset=validation,
        task_lm=lambda messages: answer(messages[0]["content"], messages[-1]["content"]),
        reflection_lm=lambda request: fenced(f"{quoted_text(request)} {missed(request)}"),
        max_metric_calls=60,
        run_dir=str(tmp_path / "upstream"),
    )
    assert read(result.to_dict())["best"]["components"] == {"rules": result.best_candidate["system_prompt"]}
    candidates = exported(command)["candidates"]
    assert len(candidates) == len(result.candidates) > 2
    assert [each["parent"] for each in candidates] == [parents[0] for parents in result.parents]
    assert [sum(each["val_scores"]) / 6 for each in candidates] == pytest.approx(result.val_aggregate_scores)

    unscored = apply(name="unscored").scenario
    listed = read(json.loads((tmp_path / "upstream/candidates.json").read_text()), "unscored")
    variants = list(unscored.variants.order_by("pk"))
    assert [each.components["rules"] for each in variants] == [each["system_prompt"] for each in result.candidates]
    assert unscored.proposals.get().variant == variants[-1]
    assert listed["notes"][0].endswith(f"{', '.join(map(str, variants))}.")


def test_reefs_best_is_proposed_on_scores_that_are_marked_and_never_reused(scenario, read, pages, reviewer):
    proposal = Proposal.objects.get(pk=read(REEF_ARCHIVE)["proposal"])
    page = pages(reviewer).get(proposal.get_absolute_url())
    assertContains(page, "These scores are imported")
    assert ["1", "0"] in figures_on(page, "better_and_worse")
    assert read(REEF_ARCHIVE)["id"] == proposal.evidence_run_id
    assert finish(score_proposal(actor=reviewer, proposal=proposal)).metric_calls == 12
    assert crawl(pages(reviewer))


def test_an_export_is_read_back_into_another_scenario(scenario, apply, read, command):
    run = search(scenario)
    apply(name="copy")
    original = exported(command)
    assert read(original, "copy")["best"]["id"] == run.best.name
    copy = exported(command, "copy")
    assert [each | {"origin": ""} for each in copy["candidates"]] == [
        each | {"origin": ""} for each in original["candidates"]
    ]
    assert [copy[part] for part in ("evaluations", "steps")] == [original[part] for part in ("evaluations", "steps")]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "no export"),
        ([{"rules": 3}], "0.rules: Input should be a valid string"),
        ({"cls": {"signature": {"instructions": None}}}, "cls.signature.instructions"),
        ({"candidates": [{"texts": {"rules": "A"}, "parent": 3}]}, "names number 3 of its candidates"),
        ({"candidates": [{"texts": {"rules": "A"}, "val_scores": [math.nan]}]}, "finite"),
        ({"candidates": [{"texts": {"rules": "A"}}, {"texts": {"rules": "B", "../other": "C"}}]}, "has a component"),
    ],
)
def test_a_bad_archive_says_why_and_stores_nothing(scenario, read, document, message):
    with pytest.raises(CommandError, match=message):
        read(document)
    assert scenario.variants.count() == 1


def test_a_saved_dspy_program_is_proposed_with_its_demos_and_no_evidence(apply, read, pages, reviewer, tmp_path):
    write_files(tmp_path, {"prompt.txt": SEED_PROMPT, "demos.jsonl": ""})
    apply(name="routing", components={"route.predict": "prompt.txt", "route.predict.demos": "demos.jsonl"})
    result = read(DSPY_PROGRAM, "routing")
    texts, proposal = result["best"]["components"], Proposal.objects.get(pk=result["proposal"])
    assert texts["route.predict"] == DSPY_PROGRAM["route.predict"]["signature"]["instructions"]
    assert [json.loads(texts["route.predict.demos"])] == DSPY_PROGRAM["route.predict"]["demos"]
    assert proposal.evidence_run is None
    assertContains(pages(reviewer).get(proposal.get_absolute_url()), "holds no scores")
    assert read(DSPY_PROGRAM, "routing")["id"] == result["id"]


@pytest.mark.parametrize("program", [DSPY_PROGRAM, DSPY_PROGRAM["route.predict"] | {"metadata": {}}])
def test_a_lone_predictor_is_the_only_component_and_demos_with_no_place_are_named(scenario, read, program):
    result = read(program)
    assert result["best"]["components"] == {"rules": DSPY_PROGRAM["route.predict"]["signature"]["instructions"]}
    assert "The demos of" in result["notes"][0]


def test_a_pickle_is_not_opened(scenario, command, tmp_path):
    with pytest.raises(CommandError, match="pickle"):
        command("import_run", "quiz", tmp_path / "gepa_state.bin")


def test_the_copy_is_replaced_after_each_step(apply, quiz, tmp_path):
    sizes, copy = [], tmp_path / "copies/quiz.json"

    def rewrite(request):
        sizes.append(len(read_archive(copy).steps) if copy.exists() else 0)
        return teach_one_topic(request)

    quiz.rewrite = rewrite
    run = search(apply(gepa={"archive": "copies"}).scenario)
    assert [*sizes, len(read_archive(copy).steps)] == [
        *(step.number - 1 for step in run.steps.exclude(request="")),
        run.steps.count(),
    ]


def test_a_reef_recipe_is_applied_with_notes_and_runs_once_there_is_traffic(db, quiz, tmp_path):
    write_files(tmp_path / "aime", {"gepa.yaml": REEF_RECIPE, "scoring.py": REEF_HOOKS})
    applied = apply_file(actor=SYSTEM, path=tmp_path / "aime/gepa.yaml")
    scenario, notes = applied.scenario, " ".join(applied.warnings)
    assert all(
        f"Reef's {key} has no meaning" in notes for key in ("schema-version", "evolution.binary", "seed entry settings")
    )
    assert (scenario.name, scenario.settings.evolution.models.task.model) == ("aime", "small")

    with pytest.raises(Invalid, match="no served traffic"):
        search(scenario)
    reports = [{"session": topic, "input": f"served question 0 on {topic}"} for topic in TOPICS[:2]]
    record_traces(actor=SYSTEM, scenario=scenario, reports=reports)
    assert search(scenario).best_score == 1
    assert "Reef's hook saw no idea." in quiz.reflections[0]


def test_a_fault_in_a_reef_recipe_has_its_line(db, tmp_path):
    write_files(tmp_path, {"gepa.yaml": REEF_RECIPE.replace("minibatch_size: 2", "minibatch_size: 0")})
    with pytest.raises(Invalid, match="line 13"):
        apply_file(actor=SYSTEM, path=tmp_path / "gepa.yaml")
