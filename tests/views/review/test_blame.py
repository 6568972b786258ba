import html
import re

import pytest

from evolution.core.roles import Role
from evolution.models import Membership, Problem
from evolution.queries.rollouts.deployments import current_deployment
from evolution.workflows.people.accounts import add_user
from evolution.workflows.rollouts.deployments import roll_back
from tests.support.markup import figures_in, marked
from tests.support.quiz import SEED_PROMPT
from tests.support.scenarios import approve, finish, propose, search

BLAME = "/scenarios/quiz/blame/"


@pytest.fixture
def blamed(pages, viewer):
    """Maps each block's first line to the proposals that wrote it. None is the first baseline."""

    def blamed(query=""):
        rows = pages(viewer).get(BLAME + query).context["components"]["rules"]
        return {row.block.lines[0][1]: [version.proposal for version in row.versions] for row in rows}

    return blamed


def back(scenario, reviewer):
    roll_back(actor=reviewer, scenario=scenario, deployment=current_deployment(scenario).number, reason="No.")


def test_blame_passes_over_what_was_rolled_back(scenario, reviewer, blamed):
    assert blamed() == {SEED_PROMPT: [None]}
    ants = approve(propose(scenario, f"{SEED_PROMPT}\nKnow about ants."), reviewer)
    undone = approve(propose(scenario, "Say nothing."), reviewer)
    back(scenario, reviewer)
    assert blamed() == {SEED_PROMPT: [None], "Know about ants.": [ants]}

    more = approve(propose(scenario, f"Know about red ants.\n{SEED_PROMPT}"), reviewer)
    assert blamed() == {"Know about red ants.": [more, ants], SEED_PROMPT: [None]}
    assert blamed(f"?variant={undone.variant}") == {"Say nothing.": [undone]}


def test_a_baseline_that_is_approved_again_owes_its_lines_to_that_approval(scenario, reviewer, blamed):
    approve(propose(scenario, "Say nothing."), reviewer)
    restored = approve(propose(scenario, SEED_PROMPT), reviewer)
    assert blamed() == {SEED_PROMPT: [restored]}


def test_a_canary_is_not_the_live_prompt_and_a_draft_has_no_blame(scenario, reviewer, blamed, pages):
    canary = approve(propose(scenario, "Say nothing."), reviewer, traffic=10)
    assert blamed() == {SEED_PROMPT: [None]}
    assert blamed(f"?variant={canary.variant}") == {"Say nothing.": [canary]}
    assert pages(reviewer).get(BLAME, {"variant": propose(scenario, "Draft.").variant.name}).status_code == 404


def test_only_approvals_that_counted_are_named(apply, reviewer, second_reviewer, admin, pages):
    proposal = propose(apply(review={"approvals": 2}).scenario, "<b>Say nothing.</b>", temperature=0.5)
    proposal = finish(proposal.evidence_run).proposal
    approve(proposal, demoted := add_user(name="demoted", role=Role.REVIEWER))
    Membership.objects.filter(user=demoted).update(role=Role.VIEWER)
    approve(proposal, reviewer)
    approve(proposal, second_reviewer)
    page = pages(admin).get(BLAME)
    assert set(marked(page, "approver")) == {"reviewer", "second-reviewer"}
    assert "<b>" not in page.text
    assert {name: version.proposal for name, _, version in page.context["parameters"]} == {
        "temperature": proposal,
        "max_steps": None,
        "max_llm_calls": None,
    }


def test_a_line_leads_to_its_failures_unless_they_are_sealed_or_erased(apply, reviewer, pages):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    run, client = search(scenario), pages(reviewer)
    approve(run.proposal, reviewer)
    approve(propose(scenario, "\n".join(reversed(run.best.components["rules"].splitlines()))), reviewer)
    [link] = re.findall(r'href="(\?[^"#]*why=[^"#]*)', client.get(BLAME).text)
    failed = Problem.objects.filter(pk__in=run.steps.first().minibatch)
    inputs = [problem.input for problem in failed]

    def shown():
        page = client.get(BLAME + html.unescape(link))
        return [text for text in inputs if text in page.text], page

    assert shown()[0] == inputs
    failed.filter(input=inputs[0]).update(in_train=False, in_test=True)
    failed.filter(input=inputs[1]).update(input="")
    left, page = shown()
    assert left == inputs[2:]
    assert [figures_in(marked(page, kind)[0]) for kind in ("erased", "sealed")] == [["1"], ["1"]]
