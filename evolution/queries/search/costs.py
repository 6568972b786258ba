"""What a variant's own calls cost, apart from its judge's."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from evolution.core.review.trades import Saving
from evolution.core.settings.models import Endpoint
from evolution.core.settings.parameters import MODEL
from evolution.models import Evaluation, Run, Variant


class Usage(NamedTuple):
    """What the agent used on one problem."""

    cost: float | None
    tokens: int | None
    latency_ms: float | None


def usage_of(run: Run, variants: Iterable[Variant], problems: Collection[int]) -> dict[int, dict[int, Usage]]:
    """Returns each variant's usage on those of the problems that it has a score on, by their ids.

    Tokens are priced at the run's prices, since a stored evaluation may be older than those.
    """
    settings, wanted = run.settings, set(problems)
    models = {variant.pk: settings.task_model(variant.content) for variant in variants}
    found: dict[int, dict[int, Usage]] = {variant: {} for variant in models}
    rows = Evaluation.objects.filter(setup=run.setup_key, variant__in=models, sample=0, error="")
    rows = rows.filter(created_at__lte=run.finished_at) if run.finished_at else rows
    is_priced_here = settings.evolution.runner.calls_the_task_model
    for variant, problem, cost, tokens, read, cached, latency in rows.values_list(
        "variant", "problem", "agent_cost", "agent_tokens", "input_tokens", "cached_tokens", "latency_ms"
    ):
        if problem in wanted:
            priced = _repriced(models[variant], cost, tokens, read, cached) if is_priced_here else cost
            found[variant][problem] = Usage(priced, tokens, latency)
    return found


def saving_between(run: Run, before: Variant, after: Variant, problems: Collection[int]) -> Saving | None:
    """Compares costs on the same problems. With no prices it compares tokens, but only those of one model."""
    usage = usage_of(run, [before, after], problems)
    pairs = [(old, usage[after.pk][problem]) for problem, old in usage[before.pk].items() if problem in usage[after.pk]]
    if costs := [(old.cost, new.cost) for old, new in pairs if old.cost is not None and new.cost is not None]:
        return Saving.of("cost", costs)
    if before.parameters.get(MODEL) != after.parameters.get(MODEL):
        return None
    return Saving.of("tokens", [(old.tokens, new.tokens) for old, new in pairs if old.tokens and new.tokens])


def _repriced(
    model: Endpoint | None, cost: float | None, tokens: int | None, read: int | None, cached: int | None
) -> float | None:
    if model is None or model.price is None:
        return None
    return cost if tokens is None or read is None else model.price.of_call(tokens, read=read, cached=cached)
