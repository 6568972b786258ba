"""What remote processes have done for a run, or have yet to do."""

from evolution.models import Evaluation, Lease, Run, Variant


def wait_for_a_process(run: Run) -> str:
    """Says that the run is waiting for a remote process, if it is."""
    if not (run.is_active and run.settings.evolution.runner.is_remote):
        return ""
    if (
        Lease.objects.remote().filter(run__scenario=run.scenario_id).exists()
        or not run.calls.filter(is_remote=True).exists()
    ):
        return ""
    return f"It is waiting for a remote runner. Start one with: gepa-web-client runner {run.scenario} module:function"


def process_owners(run: Run | None, *variants: Variant) -> list[str]:
    """Names those whose processes ran these variants for a run, or for the earlier runs whose scores it reuses."""
    if run is None or not run.settings.evolution.runner.is_remote:
        return []
    scores = Evaluation.objects.filter(setup=run.setup_key, variant__in=variants)
    scores = scores.filter(created_at__lte=run.finished_at) if run.finished_at else scores
    owners = Run.objects.filter(pk__in=scores.values("run")).values_list("ran_by", flat=True)
    return sorted({name for names in owners for name in names})
