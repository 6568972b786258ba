from collections.abc import Iterator
from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.db.models import Count, F, Max, Q, Sum
from django.db.models.functions import TruncHour

import evolution.models.fields

PURPOSES = {"reflect": "search", "tune": "tuning", "revise": "revision"}
SCORING_PURPOSES = {"evaluate": "evidence", "measure": "measurement", "ablate": "edits", "trial": "trial"}


def fill_ledger(apps: Any, schema_editor: Any) -> None:
    entries = apps.get_model("evolution", "LedgerEntry")
    entries.objects.bulk_create(entries(**fields) for fields in (*_of_runs(apps), *_of_judgements(apps)))
    # PostgreSQL alters no table that has checks of foreign keys pending.
    schema_editor.connection.check_constraints()


def _currency(owner: Any) -> Any:
    return (owner.stored_settings.get("evolution", {}).get("models") or {}).get("currency", "$")


def _of_runs(apps: Any) -> Iterator[dict[str, Any]]:
    """Splits each run's sums by role, as far as its evaluations tell. The sums themselves stay as they were."""
    for run in apps.get_model("evolution", "Run").objects.select_related("scenario", "setup").iterator():
        calls = run.metric_calls + run.test_calls
        if run.kind == "import" or not (calls or run.reflection_calls or run.tokens or run.cost):
            continue
        made = run.evaluations.aggregate(
            all_tokens=Sum("tokens"),
            all_cost=Sum("cost"),
            judged=Count("pk", filter=Q(error="")),
            judge_tokens=Sum(F("tokens") - F("agent_tokens")),
            last=Max("created_at"),
        )
        setup, roles = run.setup.description if run.setup else {}, {}
        models = run.stored_settings.get("evolution", {}).get("models") or {}
        if "judge" in setup:
            roles["judge"] = (setup["judge"].get("model"), made["judged"], made["judge_tokens"], run.judge_cost)
        if run.reflection_calls:
            model = (models.get("reflection") or models.get("task") or {}).get("model")
            rest = _less(run.tokens, made["all_tokens"]), _less(run.cost, made["all_cost"])
            roles["reflection"] = (model, run.reflection_calls, *rest)
        tokens = _less(run.tokens, *(each[2] for each in roles.values()))
        cost = _less(run.cost, *(each[3] for each in roles.values()))
        roles["agent"] = (setup.get("model", {}).get("model"), calls, tokens, cost)
        purpose = "continuous" if run.reports_seen is not None else run.purpose or PURPOSES[run.kind]
        for role, (model, calls, tokens, cost) in roles.items():
            assumed = run.assumed_cost if role == "agent" else None
            yield {
                "scenario_id": run.scenario.parent_id or run.scenario_id,
                "run": run,
                "purpose": "judge_tuning" if run.scenario.parent_id else purpose,
                "role": role,
                "model": model or "",
                "currency": _currency(run),
                "last_call_at": made["last"] or run.finished_at or run.created_at,
                "calls": calls,
                "unpriced_calls": calls if run.cost is None and assumed is None else 0,
                "tokens": tokens,
                "cost": cost,
                "assumed_cost": assumed,
            }


def _less(whole: Any, *parts: Any) -> Any:
    return None if whole is None else max(whole - sum(filter(None, parts)), 0)


def _of_judgements(apps: Any) -> Iterator[dict[str, Any]]:
    """The judge's calls on traffic were counted, but their cost was not kept."""
    for scenario in apps.get_model("evolution", "Scenario").objects.all():
        ended = scenario.judgements.exclude(passed=None, error="").order_by()
        hours = ended.values(hour=TruncHour("created_at")).annotate(
            made=Count("pk"), failed=Count("pk", filter=~Q(error="")), last=Max("created_at")
        )
        for hour in hours:
            yield {
                "scenario": scenario,
                "purpose": "traffic",
                "role": "judge",
                "currency": _currency(scenario),
                "last_call_at": hour["last"],
                "calls": hour["made"],
                "failed_calls": hour["failed"],
                "unpriced_calls": hour["made"] - hour["failed"],
            }


def make_scoring_jobs(apps: Any, schema_editor: Any) -> None:
    runs = apps.get_model("evolution", "Run").objects
    runs.filter(kind="measure", change_check__isnull=False).update(kind="score", purpose="check")
    runs.filter(kind="measure", proposal__isnull=False).update(kind="score", purpose="must_pass")
    for kind, purpose in SCORING_PURPOSES.items():
        runs.filter(kind=kind).update(kind="score", purpose=purpose)
    for run in runs.filter(kind="score", status__in=["queued", "running", "paused"]):
        run.job = [dict(zip(("variants", "problems", "samples", "sealed"), each, strict=True)) for each in _passes(run)]
        run.save(update_fields=["job"])


def _passes(run: Any) -> list[tuple[list[int], list[int], int, bool]]:
    sides, splits = [run.start_id, run.best_id], run.splits
    if run.purpose != "evidence":
        problems = list(dict.fromkeys(problem for each in splits.values() for problem in each))
        return [([*sides, *run.left_out.values()], problems, run.samples, False)]
    samples = run.stored_settings.get("evolution", {}).get("gepa", {}).get("test_passes", 1)
    must_pass = run.scenario.problems.filter(must_pass=True).exclude(in_train=False, in_validation=False, in_test=False)
    return [
        (sides, splits["validation"] or ([] if splits["test"] else splits["train"]), 1, False),
        (sides, splits["test"], samples, True),
        ([run.best_id], list(must_pass.values_list("pk", flat=True)), 1, True),
    ]


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0037_adaptations_and_misread_scores"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="job",
            field=evolution.models.fields.OrderedJSONField(
                default=list, help_text="A scoring job's passes, until it ends."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="purpose",
            field=models.CharField(blank=True, help_text="Of a scoring job.", max_length=20),
        ),
        migrations.AlterField(
            model_name="run",
            name="kind",
            field=models.CharField(
                choices=[
                    ("reflect", "search"),
                    ("tune", "tuning"),
                    ("score", "scoring"),
                    ("revise", "revision"),
                    ("import", "import"),
                ],
                max_length=20,
            ),
        ),
        migrations.CreateModel(
            name="LedgerEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("purpose", models.CharField(max_length=20)),
                ("role", models.CharField(max_length=20)),
                ("model", models.TextField(blank=True, help_text="Empty if the agent picks its own.")),
                ("currency", models.CharField(blank=True, max_length=8)),
                ("last_call_at", models.DateTimeField()),
                ("calls", models.PositiveIntegerField(default=0, help_text="Every attempt, failed ones included.")),
                ("failed_calls", models.PositiveIntegerField(default=0)),
                (
                    "unpriced_calls",
                    models.PositiveIntegerField(default=0, help_text="Answered, with no cost known or assumed."),
                ),
                ("tokens", models.PositiveBigIntegerField(null=True)),
                ("cost", models.FloatField(null=True)),
                (
                    "assumed_cost",
                    models.FloatField(help_text="A guess for calls with no price or usage, so caps hold.", null=True),
                ),
                (
                    "run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="ledger",
                        to="evolution.run",
                    ),
                ),
                (
                    "scenario",
                    models.ForeignKey(
                        db_index=False,
                        help_text="For a judge's, its parent.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="ledger",
                        to="evolution.scenario",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["scenario", "last_call_at"], name="ledger_by_time")],
            },
        ),
        migrations.RunPython(make_scoring_jobs),
        migrations.RunPython(fill_ledger),
        migrations.RemoveField(
            model_name="run",
            name="assumed_cost",
        ),
        migrations.RemoveField(
            model_name="run",
            name="cost",
        ),
        migrations.RemoveField(
            model_name="run",
            name="judge_cost",
        ),
        migrations.RemoveField(
            model_name="run",
            name="tokens",
        ),
    ]
