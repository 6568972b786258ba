import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0042_one_auto_search"),
    ]

    operations = [
        migrations.AlterField(
            model_name="run",
            name="end",
            field=models.CharField(
                blank=True,
                choices=[
                    ("max_metric_calls", "Too few metric calls were left for another child"),
                    ("max_run_tokens", "Too few tokens were left for another child"),
                    ("max_cost", "Too little money was left for another child"),
                    ("imported", "Its candidates and scores were read from a file"),
                    ("max_reflection_calls", "It used all of its reflection calls"),
                    ("perfect_score", "A variant reached a perfect validation score"),
                    ("no_failures", "The best variant passed every training problem that it was run on"),
                    ("idle", "Fifty steps in a row found nothing new to evaluate"),
                    ("exhausted", "It had nothing more to try"),
                    ("evaluated", "Both variants were scored"),
                    ("measured", "Every problem was run"),
                    ("revised", "The revision is proposed"),
                    ("tuned", "The cycle is complete"),
                    ("diagnosed", "The sessions are read, and their mistakes grouped"),
                ],
                max_length=30,
            ),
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
                    ("diagnose", "diagnosis"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="phase",
            field=models.CharField(
                choices=[
                    ("baseline", "Scoring the live variant"),
                    ("search", "Searching"),
                    ("evidence", "Gathering evidence"),
                    ("reading", "Reading sessions"),
                    ("grouping", "Grouping the mistakes"),
                ],
                max_length=20,
            ),
        ),
        migrations.CreateModel(
            name="FailureMode",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.TextField(
                        blank=True, help_text="Empty after an erasure, until a diagnosis or a person names it."
                    ),
                ),
                (
                    "test",
                    models.TextField(
                        blank=True, help_text="One sentence by which to tell whether a session has this mistake."
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("confirmed", "Confirmed"),
                            ("dismissed", "Dismissed"),
                            ("closed", "Closed"),
                        ],
                        default="open",
                        max_length=20,
                    ),
                ),
                (
                    "fixable",
                    models.CharField(
                        choices=[("prompt", "A prompt can fix it"), ("code", "Code must fix it")],
                        default="prompt",
                        max_length=10,
                    ),
                ),
                (
                    "component",
                    models.CharField(blank=True, help_text="The one at fault, if a prompt can fix it.", max_length=200),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "merged_into",
                    models.ForeignKey(
                        help_text="The mode that took its occurrences.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="merged",
                        to="evolution.failuremode",
                    ),
                ),
                (
                    "scenario",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="failure_modes",
                        to="evolution.scenario",
                    ),
                ),
                (
                    "sources",
                    models.ManyToManyField(
                        help_text="Those that a model named it from.", related_name="+", to="evolution.session"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Reading",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("model", models.TextField(blank=True)),
                (
                    "is_random",
                    models.BooleanField(help_text="If not, it was picked for a thumb, a rating or an error."),
                ),
                (
                    "is_current",
                    models.BooleanField(
                        default=False, help_text="It is readable and grouped, and none has replaced it."
                    ),
                ),
                (
                    "verdict",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("fine", "Nothing wrong"),
                            ("breach", "A small breach"),
                            ("mistake", "A material mistake"),
                            ("unreadable", "Could not be read"),
                        ],
                        help_text="Empty until it is read.",
                        max_length=20,
                    ),
                ),
                (
                    "fault",
                    models.CharField(
                        blank=True,
                        choices=[("agent", "the agent's"), ("customer", "the customer's"), ("system", "the system's")],
                        max_length=20,
                    ),
                ),
                ("reason", models.TextField(blank=True, help_text="What went wrong, or why it could not be read.")),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="readings", to="evolution.run"
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="readings", to="evolution.session"
                    ),
                ),
                (
                    "trace",
                    models.ForeignKey(
                        help_text="The last that was read.",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="readings",
                        to="evolution.trace",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Occurrence",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "fault",
                    models.CharField(
                        choices=[("agent", "the agent's"), ("customer", "the customer's"), ("system", "the system's")],
                        default="agent",
                        max_length=20,
                    ),
                ),
                ("description", models.TextField(blank=True)),
                ("quote", models.TextField(blank=True)),
                ("message", models.PositiveIntegerField(help_text="Its index in `conversation_of(trace)`.")),
                (
                    "mode",
                    models.ForeignKey(
                        help_text="Empty until it is grouped.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="occurrences",
                        to="evolution.failuremode",
                    ),
                ),
                (
                    "trace",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="occurrences", to="evolution.trace"
                    ),
                ),
                (
                    "reading",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="occurrences", to="evolution.reading"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddField(
            model_name="call",
            name="reading",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="evolution.reading"
            ),
        ),
        migrations.AddConstraint(
            model_name="failuremode",
            constraint=models.CheckConstraint(
                condition=models.Q(("status__in", ["open", "confirmed", "dismissed", "closed"])),
                name="mode_status_is_known",
            ),
        ),
        migrations.AddConstraint(
            model_name="reading",
            constraint=models.UniqueConstraint(
                condition=models.Q(("is_current", True)), fields=("session",), name="one_current_reading"
            ),
        ),
    ]
