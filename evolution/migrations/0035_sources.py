"""Links problems and reflections to the traces that they came from. Those that are stored are matched by text, once."""

import json
from collections import defaultdict
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

# A reflection request shortens a long input in the middle, and keeps at least this much of each end.
QUOTED_END = 40


def parsed(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip()[:1] in ("[", "{") else text
    except (ValueError, RecursionError):
        return text


def is_conversation(value: Any) -> Any:
    return isinstance(value, list) and value and all(isinstance(turn, dict) and "role" in turn for turn in value)


def canonical(value: Any) -> str:
    value = parsed(value) if isinstance(value, str) else value
    if is_conversation(value):
        value = [{name: part for name, part in turn.items() if name != "weight"} for turn in value]
    return json.dumps(value, sort_keys=True)


def parts_of(text: str) -> set[str]:
    """Returns an input's columns, or else the input itself."""
    value = parsed(text)
    return {canonical(each) for each in value.values()} if isinstance(value, dict) and value else {canonical(value)}


def forms_of(text: str) -> set[str]:
    """Returns what a trace's input may have become in a problem, which leaves out a reply at its end."""
    value = parsed(text)
    return parts_of(text) | {canonical(value)} | ({canonical(value[:-1])} if is_conversation(value) else set())


def sources_by_text(problems: Any, traces: Any) -> dict[int, int]:
    """Maps each problem to the trace with its input that fits it best. Of several alike, it takes the first."""
    by_part = defaultdict(list)
    best: dict[int, tuple[tuple[int, bool], int]] = {}
    for pk, text, expected, extra in problems.values_list("pk", "input", "expected", "extra"):
        parts = parts_of(text)
        for part in parts:
            by_part[part].append((pk, parts, expected, extra))
    rows = traces.exclude(input="").order_by("pk").values_list("pk", "input", "output", "expected", "variables")
    for trace, text, output, answer, variables in rows.iterator(200) if by_part else ():
        forms = forms_of(text)
        for pk, parts, expected, extra in (each for form in forms for each in by_part.get(form, ())):
            if parts <= forms | set(map(canonical, variables.values())):
                fit = (sum(extra.get(name) == value for name, value in variables.items()), expected in (answer, output))
                if pk not in best or fit > best[pk][0]:
                    best[pk] = fit, trace
    return {pk: trace for pk, (_, trace) in best.items()}


def link_problems(table: Any) -> None:
    problems, ratings, traces, uses = map(table, ("Problem", "Rating", "Trace", "TraceUse"))
    made = problems.filter(origin="traffic").exclude(input="")
    sources = dict(uses.filter(problem__in=made).order_by("-pk").values_list("problem", "trace"))
    for scenario in set(made.values_list("scenario", flat=True)):
        sources = sources_by_text(made.filter(scenario=scenario), traces.filter(session__scenario=scenario)) | sources
    for rating in ratings.exclude(expected="").select_related("evaluation").iterator():
        alike = problems.filter(
            scenario=rating.scenario_id, input_key=rating.input_key, expected=rating.expected, is_curated=True
        )
        of_it = {"origin": "traffic"} if rating.trace_id else {"corrects": rating.evaluation.problem_id}
        if (problem := alike.filter(**of_it).first()) and not ratings.filter(problem=problem).exists():
            ratings.filter(pk=rating.pk).update(problem=problem)
            sources |= {problem.pk: rating.trace_id} if rating.trace_id else {}
    for correction, original in problems.exclude(corrects=None).order_by("pk").values_list("pk", "corrects"):
        if original in sources:
            sources.setdefault(correction, sources[original])
    for problem, trace in sources.items():
        problems.filter(pk=problem).update(source=trace)


def ends_of(text: str) -> tuple[str, str] | None:
    """Returns the two ends of an input as a request quoted it."""
    if is_conversation(turns := parsed(text)):
        said = [turn["content"] for turn in turns if turn["role"] == "user" and isinstance(turn.get("content"), str)]
        return (f"] {said[0][:QUOTED_END]}", said[-1][-QUOTED_END:]) if said else None
    return f"Input: {text}\n"[: len("Input: ") + QUOTED_END], text[-QUOTED_END:]


def link_steps(table: Any) -> None:
    traces, uses, stored = map(table, ("Trace", "TraceUse", "Step_sources"))
    links = set(uses.values_list("step", "trace"))
    links |= set(table("Rating_steps").filter(rating__trace__isnull=False).values_list("step", "rating__trace"))
    failures = traces.filter(passed=False, session__rollout__ended_by__kind="rollback").exclude(input="")
    quotable: dict[int, dict[tuple[str, str], list[int]]] = defaultdict(lambda: defaultdict(list))
    for trace, scenario, text in failures.values_list("pk", "session__scenario", "input").iterator(200):
        if ends := ends_of(text):
            quotable[scenario][ends].append(trace)
    steps = table("Step").filter(run__scenario__in=quotable, request__contains="rolled back from production")
    for step, scenario, request in steps.values_list("pk", "run__scenario", "request").iterator(200):
        for (start, end), quoted in quotable[scenario].items():
            if start in request and end in request:
                links.update((step, trace) for trace in quoted)
    stored.bulk_create([stored.model(step_id=step, trace_id=trace) for step, trace in sorted(links)], batch_size=400)


def link_sources(apps: Any, schema_editor: Any) -> None:
    def table(name: str) -> Any:
        return apps.get_model("evolution", name).objects.using(schema_editor.connection.alias)

    if schema_editor.connection.vendor == "postgresql":
        # The new indexes cannot be made while checks of the new links are waiting.
        schema_editor.execute("SET CONSTRAINTS ALL IMMEDIATE")
    link_problems(table)
    link_steps(table)


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0034_blockers_always_bind"),
    ]

    operations = [
        migrations.AddField(
            model_name="problem",
            name="source",
            field=models.ForeignKey(
                help_text="The trace that its words came from.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="problems",
                to="evolution.trace",
            ),
        ),
        migrations.AddField(
            model_name="rating",
            name="problem",
            field=models.ForeignKey(
                help_text="The one made from its corrected answer.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="evolution.problem",
            ),
        ),
        migrations.AddField(
            model_name="step",
            name="sources",
            field=models.ManyToManyField(
                help_text="The traces that its request quoted.", related_name="steps", to="evolution.trace"
            ),
        ),
        migrations.RunPython(link_sources, migrations.RunPython.noop),
    ]
