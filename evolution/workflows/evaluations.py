from collections import defaultdict
from collections.abc import Sequence

from evolution.models import Evaluation, Scorecard


def store_evaluations(evaluations: Sequence[Evaluation]) -> None:
    """The one way to add them, since it keeps the scorecards in step. Needs the scenario's lock."""
    # An imported file may have one text twice, which is one variant here and keeps its first scores.
    Evaluation.objects.bulk_create(evaluations, batch_size=500, ignore_conflicts=True)
    by_card: dict[tuple[int, int], list[tuple[int, float | None]]] = defaultdict(list)
    for each in evaluations:
        if each.sample == 0:
            by_card[each.setup_id, each.variant_id].append((each.problem_id, each.score))
    for (setup, variant), scores in by_card.items():
        card = next(
            iter(Scorecard.objects.filter(setup=setup, variant=variant)), Scorecard(setup_id=setup, variant_id=variant)
        )
        card.note(scores)
        card.save()
