"""Gives what a trace's spans have told one form, whichever release took them in."""

from itertools import islice
from typing import Any

from django.db import migrations


def to_one_form(apps: Any, _editor: object) -> None:
    traces = apps.get_model("evolution", "Trace").objects
    ids = iter(list(traces.exclude(trace_id="").filter(digest="").values_list("pk", flat=True)))
    while batch := list(traces.filter(pk__in=list(islice(ids, 500))).only("spans")):
        for trace in batch:
            # 0.1.0 kept one sum over its model calls.
            if (tokens := trace.spans.pop("tokens", None)) is not None:
                trace.spans.setdefault("usage", {})["earlier"] = tokens
        traces.bulk_update(batch, ["spans"])


class Migration(migrations.Migration):
    dependencies = [("evolution", "0032_fill_what_the_first_release_left_out")]

    operations = [migrations.RunPython(to_one_form, migrations.RunPython.noop)]
