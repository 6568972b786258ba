import pytest
from pytest_django.asserts import assertContains

from evolution.core.problems import Split
from evolution.models import SYSTEM
from evolution.queries.review.blockers import Findings
from evolution.queries.search.seal import seen_ids
from evolution.workflows.scenarios.curation import retire_problem
from evolution.workflows.search.runs import pause_run, resume_run, start_search
from tests.support.markup import figures_on
from tests.support.quiz import problems
from tests.support.scenarios import finish, propose, search


@pytest.fixture
def large(apply):
    splits = {"tasks": problems("validation", 120), "test": problems("test", 120)}
    return lambda calls=80: apply(evolution=splits, gepa={"max_metric_calls": calls}).scenario


def test_a_search_proposes_from_a_sample_and_says_so(large, pages, reviewer):
    scenario = large()
    assertContains(pages(reviewer).get(f"{scenario.get_absolute_url()}runs/new/"), "30 validation (a sample of 120)")
    run = search(scenario)
    findings = Findings(run.proposal)
    assert [(len(each.pairs), each.sample_of) for each in findings.evidence] == [(40, 120), (30, 120)]
    assert (findings.blockers, len(seen_ids(scenario))) == ([], 12 + 30)
    assertContains(pages(reviewer).get(run.get_absolute_url()), "30 of the 120 validation problems")
    assert ["40", "120"] in figures_on(pages(reviewer).get(run.proposal.get_absolute_url()), "fixed_sample")


def test_a_proposal_is_scored_on_a_sample_that_goes_out_of_date_only_with_its_split(large):
    proposal = propose(scenario := large())
    run = finish(proposal.evidence_run)
    large(calls=100)
    proposal.refresh_from_db()
    assert (run.metric_calls, proposal.projection["score"]["sample_of"], Findings(proposal).blockers) == (80, 120, [])

    unsampled = scenario.problems.in_split(Split.TEST).exclude(pk__in=run.problems(Split.TEST))[0]
    retire_problem(actor=SYSTEM, problem=unsampled, reason="It is wrong.")
    assert [each.kind for each in Findings(proposal).blockers] == ["old_evidence"]


def test_a_paused_search_keeps_its_sample_under_a_new_budget(large):
    run = pause_run(actor=SYSTEM, run=start_search(actor=SYSTEM, scenario=large()))
    large(calls=2000)
    resumed = resume_run(actor=SYSTEM, run=run)
    assert (resumed, len(resumed.problems(Split.VALIDATION))) == (run, 30)
