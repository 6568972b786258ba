"""Scenario files for the quiz, and short ways through the loop."""

import json

from evolution.core.content import Content
from evolution.models import SYSTEM
from evolution.queries.rollouts.deployments import current_deployment
from evolution.workflows.engine.driver import drive
from evolution.workflows.review.decisions import approve_proposal
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.search.runs import start_search
from tests.support.quiz import SEED_PROMPT, problems

# Tests that run in one process replace the model, so nothing is ever sent here.
UNUSED_URL = "http://model.invalid/v1"
PARAMETERS = {
    "temperature": {"value": 0.2, "min": 0, "max": 1, "step": 0.05, "short": "t"},
    "max_steps": {"value": 80, "min": 10, "scale": [0.75, 1.5], "short": "s"},
    "max_llm_calls": {"value": 60, "min": 5, "follows": "max_steps"},
}


def write_scenario(folder, *, name="quiz", components=None, url=UNUSED_URL, gepa=None, evolution=None, **keys):
    """`components` maps names to texts. A key that is set to None is left out."""
    components = {"rules": SEED_PROMPT} if components is None else components
    folder.mkdir(exist_ok=True)
    for component, text in components.items():
        (folder / f"{component}.txt").write_text(text)
    document = {
        "name": name,
        "components": {component: f"{component}.txt" for component in components},
        "parameters": PARAMETERS,
        "evolution": {
            "train": problems("train", 12),
            "tasks": problems("validation", 6),
            "test": problems("test", 6),
            "models": {"task": {"url": url, "model": "quiz"}},
            "gepa": {"strategy": "classic", "concurrency": 4} | (gepa or {}),
        }
        | (evolution or {}),
    }
    (folder / "scenario.yaml").write_text(json.dumps(document | keys, indent=2))
    return folder / "scenario.yaml"


def finish(run):
    drive(run)
    run.refresh_from_db()
    return run


def search(scenario, **options):
    return finish(start_search(actor=SYSTEM, scenario=scenario, **options))


def propose(scenario, rules="Know about ants.", *, actor=SYSTEM, **parameters):
    changes = Content({"rules": rules} if rules else {}, parameters)
    return propose_change(actor=actor, scenario=scenario, changes=changes, note="It should help.")


def approve(proposal, actor, *, override="It need not wait for its scores.", **options):
    seen = current_deployment(proposal.scenario).number
    return approve_proposal(actor=actor, proposal=proposal, deployment=seen, override=override, **options)


def outcomes(run):
    return list(run.steps.values_list("outcome", flat=True))
