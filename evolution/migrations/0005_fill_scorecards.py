import math
import struct
from itertools import groupby
from typing import Any

from django.db import migrations


def fill_scorecards(apps: Any, schema_editor: Any) -> None:
    evaluations, cards = (
        apps.get_model("evolution", name).objects.using(schema_editor.connection.alias)
        for name in ("Evaluation", "Scorecard")
    )
    first_tries = evaluations.filter(sample=0).order_by("setup_id", "variant_id", "id")
    rows = first_tries.values_list("setup_id", "variant_id", "problem_id", "score").iterator()
    for (setup, variant), group in groupby(rows, lambda row: row[:2]):
        scores: dict[int, float] = {}
        for _, _, problem, score in group:
            scores[problem] = scores.get(problem, math.nan) if score is None else score
        packed = b"".join(struct.pack("<qd", *entry) for entry in sorted(scores.items()))
        cards.create(setup_id=setup, variant_id=variant, packed=packed)


class Migration(migrations.Migration):
    dependencies = [("evolution", "0004_lean_and_scale")]
    operations = [migrations.RunPython(fill_scorecards, migrations.RunPython.noop)]
