import pytest
from django.db import IntegrityError, transaction

from evolution.models import AuditEvent, Decision, Deployment, Evaluation, Run, Variant
from tests.support.scenarios import approve, search


@pytest.fixture
def run(scenario, reviewer):
    run = search(scenario)
    approve(run.proposal, reviewer)
    return run


@pytest.mark.parametrize(
    ("model", "field"),
    [(Variant, "digest"), (Evaluation, "output"), (Deployment, "actor"), (Decision, "reason"), (AuditEvent, "actor")],
)
def test_the_database_refuses_to_rewrite_history(run, model, field):
    last = model.objects.filter(pk=model.objects.latest("pk").pk)
    with pytest.raises(IntegrityError, match="history"), transaction.atomic():
        last.update(**{field: "changed"})
    with pytest.raises(IntegrityError, match="history"), transaction.atomic():
        last._raw_delete("default")


def test_the_database_refuses_what_the_rules_forbid(run):
    scenario, scored = run.scenario, Evaluation.objects.values("variant_id", "problem_id", "setup_id", "run_id")[0]
    breaches = [
        lambda: Evaluation.objects.create(**scored, score=1),
        lambda: Evaluation.objects.create(**scored, sample=1, score=None),
        lambda: Run.objects.update(metric_calls=run.max_metric_calls + 1),
        lambda: scenario.deployments.create(number=3, kind="promotion", variant=run.start),
        lambda: scenario.deployments.create(number=2, kind="rollback", variant=run.start, reason="Twice."),
        lambda: scenario.problems.filter(in_test=True).update(in_train=True),
        lambda: scenario.variants.create(name="twin", digest=run.best.digest, components={}, parameters={}),
    ]
    for breach in breaches:
        with pytest.raises(IntegrityError), transaction.atomic():
            breach()
