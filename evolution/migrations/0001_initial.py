import uuid

import django.contrib.auth.models
import django.contrib.auth.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import evolution.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.CreateModel(
            name="Proposal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("stale", "Stale"),
                            ("superseded", "Superseded"),
                        ],
                        default="open",
                        max_length=20,
                    ),
                ),
                ("author", models.CharField(max_length=150)),
                ("note", models.TextField(blank=True)),
                (
                    "projection",
                    evolution.models.fields.OrderedJSONField(
                        default=dict, help_text="It cannot change once the proposal is closed."
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("closed_at", models.DateTimeField(null=True)),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Scenario",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("stored_settings", evolution.models.fields.OrderedJSONField()),
                ("name", models.SlugField(max_length=64, unique=True)),
                (
                    "stored_applied",
                    evolution.models.fields.OrderedJSONField(
                        help_text="The components and parameter values in the file as last applied."
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Setup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("description", evolution.models.fields.OrderedJSONField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                (
                    "is_superuser",
                    models.BooleanField(
                        default=False,
                        help_text="Designates that this user has all permissions without explicitly assigning them.",
                        verbose_name="superuser status",
                    ),
                ),
                (
                    "username",
                    models.CharField(
                        error_messages={"unique": "A user with that username already exists."},
                        help_text="Required. 150 characters or fewer. Letters, digits and @/./+/-/_ only.",
                        max_length=150,
                        unique=True,
                        validators=[django.contrib.auth.validators.UnicodeUsernameValidator()],
                        verbose_name="username",
                    ),
                ),
                ("first_name", models.CharField(blank=True, max_length=150, verbose_name="first name")),
                ("last_name", models.CharField(blank=True, max_length=150, verbose_name="last name")),
                ("email", models.EmailField(blank=True, max_length=254, verbose_name="email address")),
                (
                    "is_staff",
                    models.BooleanField(
                        default=False,
                        help_text="Designates whether the user can log into this admin site.",
                        verbose_name="staff status",
                    ),
                ),
                (
                    "is_active",
                    models.BooleanField(
                        default=True,
                        help_text="Designates whether this user should be treated as active. Unselect this instead of deleting accounts.",
                        verbose_name="active",
                    ),
                ),
                ("date_joined", models.DateTimeField(default=django.utils.timezone.now, verbose_name="date joined")),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True,
                        help_text="The groups this user belongs to. A user will get all permissions granted to each of their groups.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.group",
                        verbose_name="groups",
                    ),
                ),
                (
                    "user_permissions",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Specific permissions for this user.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.permission",
                        verbose_name="user permissions",
                    ),
                ),
            ],
            managers=[
                ("objects", django.contrib.auth.models.UserManager()),
            ],
        ),
        migrations.CreateModel(
            name="AuditHead",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveBigIntegerField(default=0)),
                ("hash", models.CharField(blank=True, max_length=64)),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_audit_head")],
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_heartbeat")],
            },
        ),
        migrations.CreateModel(
            name="Deployment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("baseline", "Baseline"),
                            ("promotion", "Promotion"),
                            ("widening", "Widening"),
                            ("rollback", "Rollback"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "traffic",
                    models.FloatField(default=100, help_text="The variant's share of the sessions, in percent."),
                ),
                ("actor", models.CharField(max_length=150)),
                ("reason", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "proposal",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="deployments",
                        to="evolution.proposal",
                    ),
                ),
            ],
            options={
                "ordering": ["-number"],
            },
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("reviewer", models.CharField(max_length=150)),
                ("verdict", models.CharField(choices=[("approve", "approved"), ("reject", "rejected")], max_length=20)),
                ("reason", models.TextField(blank=True)),
                (
                    "terms",
                    evolution.models.fields.OrderedJSONField(
                        default=dict, help_text="The share, stages and floors that an approval agreed to."
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "deployment",
                    models.ForeignKey(
                        help_text="The one they saw.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="evolution.deployment",
                    ),
                ),
                (
                    "proposal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="decisions", to="evolution.proposal"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Rollout",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "salt",
                    models.CharField(
                        help_text="Draws its own canary, so the same sessions are not always first.", max_length=32
                    ),
                ),
                ("stored_terms", evolution.models.fields.OrderedJSONField()),
                (
                    "traded",
                    evolution.models.fields.OrderedJSONField(
                        default=list, help_text="The metrics that may rise as far as their ceilings."
                    ),
                ),
                ("started_at", models.DateTimeField(auto_now_add=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "report",
                    evolution.models.fields.OrderedJSONField(default=dict, help_text="What the guard last found."),
                ),
                (
                    "raised",
                    evolution.models.fields.OrderedJSONField(
                        default=list, help_text="The alarms and warnings that people have been told of."
                    ),
                ),
                ("due_at", models.DateTimeField(help_text="When the guard must look again.", null=True)),
                (
                    "held_since",
                    models.DateTimeField(help_text="When the first session began that is not yet counted.", null=True),
                ),
                (
                    "ended_by",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="evolution.deployment",
                    ),
                ),
                (
                    "proposal",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT, related_name="rollout", to="evolution.proposal"
                    ),
                ),
                (
                    "scenario",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="rollouts", to="evolution.scenario"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.AddField(
            model_name="deployment",
            name="rollout",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="deployments",
                to="evolution.rollout",
            ),
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("until", models.DateTimeField()),
                ("lot", models.BigIntegerField()),
                (
                    "is_full",
                    models.BooleanField(help_text="If not, the next check takes its sessions again, with more."),
                ),
                (
                    "figures",
                    evolution.models.fields.OrderedJSONField(
                        help_text="Each side's metrics so far: one point on the rollout's charts."
                    ),
                ),
                ("models_seen", evolution.models.fields.OrderedJSONField()),
                ("watch", models.TextField()),
                (
                    "rollout",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="checkpoints", to="evolution.rollout"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("stored_settings", evolution.models.fields.OrderedJSONField()),
                (
                    "kind",
                    models.CharField(
                        choices=[("reflect", "search"), ("tune", "tuning"), ("evaluate", "evaluation")], max_length=20
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("succeeded", "Succeeded"),
                            ("cancelled", "Cancelled"),
                            ("failed", "Failed"),
                        ],
                        default="queued",
                        max_length=20,
                    ),
                ),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("baseline", "Scoring the live variant"),
                            ("search", "Searching"),
                            ("evidence", "Gathering evidence"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "end",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("max_metric_calls", "Too few metric calls were left to validate another child"),
                            ("max_reflection_calls", "It used all of its reflection calls"),
                            ("perfect_score", "A variant reached a perfect validation score"),
                            ("idle", "Fifty steps in a row found nothing new to evaluate"),
                            ("evaluated", "Both variants were scored"),
                            ("tuned", "The cycle is complete"),
                        ],
                        max_length=30,
                    ),
                ),
                ("cause", models.TextField(blank=True, help_text="Why it is paused, was cancelled or failed.")),
                ("warnings", evolution.models.fields.OrderedJSONField(default=list)),
                (
                    "cycle",
                    evolution.models.fields.OrderedJSONField(
                        default=dict, help_text="What a tuning run measured, projected and chose."
                    ),
                ),
                (
                    "splits",
                    evolution.models.fields.OrderedJSONField(help_text="The ids of the problems in each split."),
                ),
                ("start_score", models.FloatField(null=True)),
                ("best_score", models.FloatField(null=True)),
                (
                    "steps_before",
                    models.PositiveIntegerField(default=0, help_text="Earlier runs' steps, whose draws it skips."),
                ),
                ("max_metric_calls", models.PositiveIntegerField()),
                ("metric_calls", models.PositiveIntegerField(default=0)),
                ("test_calls", models.PositiveIntegerField(default=0)),
                ("reflection_calls", models.PositiveIntegerField(default=0)),
                ("tokens", models.PositiveBigIntegerField(null=True)),
                ("started_by", models.CharField(max_length=150)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "proposal",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="evolution.proposal",
                    ),
                ),
                (
                    "scenario",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="runs", to="evolution.scenario"
                    ),
                ),
                (
                    "setup",
                    models.ForeignKey(
                        help_text="If it calls a model.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="evolution.setup",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.AddField(
            model_name="proposal",
            name="evidence_run",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="evolution.run"
            ),
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("taken_at", models.DateTimeField(auto_now_add=True)),
                ("expires_at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="leases", to="evolution.run"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="proposal",
            name="scenario",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="proposals", to="evolution.scenario"
            ),
        ),
        migrations.CreateModel(
            name="Problem",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64)),
                ("input", models.TextField()),
                ("expected", models.TextField(blank=True)),
                ("extra", evolution.models.fields.OrderedJSONField(default=dict)),
                ("in_train", models.BooleanField(default=False)),
                ("in_validation", models.BooleanField(default=False)),
                ("in_test", models.BooleanField(default=False)),
                (
                    "scenario",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="problems", to="evolution.scenario"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "key",
                    models.UUIDField(
                        default=uuid.uuid4, help_text="The same on every attempt, so a receiver can drop repeats."
                    ),
                ),
                ("occasion", models.CharField(max_length=20)),
                ("title", models.TextField()),
                ("text", models.TextField(blank=True)),
                ("link", models.CharField(max_length=300)),
                (
                    "recipient",
                    models.CharField(
                        help_text="An email address, or what a webhook is called on pages.", max_length=300
                    ),
                ),
                ("webhook", evolution.models.fields.OrderedJSONField(default=dict, help_text="Empty for an email.")),
                (
                    "status",
                    models.CharField(
                        choices=[("waiting", "Waiting"), ("sent", "Sent"), ("failed", "Failed")],
                        default="waiting",
                        max_length=20,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("due_at", models.DateTimeField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "scenario",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="notices", to="evolution.scenario"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Mute",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
                ("actor", models.CharField(max_length=150)),
                ("reason", models.TextField()),
                (
                    "scenario",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="mutes", to="evolution.scenario"
                    ),
                ),
            ],
            options={
                "ordering": ["-until"],
            },
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("viewer", "viewer"),
                            ("agent", "agent"),
                            ("reviewer", "reviewer"),
                            ("admin", "admin"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "scenario",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to="evolution.scenario",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="deployment",
            name="scenario",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="deployments", to="evolution.scenario"
            ),
        ),
        migrations.CreateModel(
            name="AuditEvent",
            fields=[
                ("number", models.PositiveBigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("actor", models.CharField(max_length=150)),
                ("action", models.CharField(max_length=50)),
                ("subject", models.CharField(max_length=200)),
                ("link", models.CharField(blank=True, max_length=300)),
                ("reason", models.TextField(blank=True)),
                ("before", evolution.models.fields.OrderedJSONField(default=dict)),
                ("after", evolution.models.fields.OrderedJSONField(default=dict)),
                ("hash", models.CharField(max_length=64, unique=True)),
                (
                    "scenario",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="events",
                        to="evolution.scenario",
                    ),
                ),
            ],
            options={
                "ordering": ["-number"],
            },
        ),
        migrations.CreateModel(
            name="Session",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("variant", models.CharField(max_length=200)),
                ("environment", models.CharField(max_length=200)),
                ("segment", models.CharField(blank=True, max_length=200)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("key", models.CharField(max_length=200)),
                (
                    "traffic",
                    models.FloatField(help_text="The rollout's share when this session's side was drawn.", null=True),
                ),
                ("started_at", models.DateTimeField()),
                (
                    "lot",
                    models.BigIntegerField(help_text="Orders sessions that began together, blind to how they went."),
                ),
                ("received_at", models.DateTimeField(help_text="When its latest trace or score arrived.")),
                ("iterations", models.PositiveIntegerField()),
                ("passed", models.BooleanField(null=True)),
                ("ended", models.BooleanField()),
                ("scored_late", models.BooleanField(default=False)),
                ("stored_tally", evolution.models.fields.OrderedJSONField()),
                ("erased_at", models.DateTimeField(null=True)),
                (
                    "rollout",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="sessions",
                        to="evolution.rollout",
                    ),
                ),
                (
                    "scenario",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="sessions",
                        to="evolution.scenario",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("revoked_at", models.DateTimeField(null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tokens", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Totals",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("variant", models.CharField(max_length=200)),
                ("environment", models.CharField(max_length=200)),
                ("segment", models.CharField(blank=True, max_length=200)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("sessions", models.BigIntegerField(default=0)),
                ("iterations", models.BigIntegerField(default=0)),
                ("first_at", models.DateTimeField()),
                ("last_at", models.DateTimeField()),
                ("stored_moments", evolution.models.fields.OrderedJSONField(default=dict)),
                (
                    "scenario",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="totals",
                        to="evolution.scenario",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Trace",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("variant", models.CharField(max_length=200)),
                ("environment", models.CharField(max_length=200)),
                ("segment", models.CharField(blank=True, max_length=200)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("iteration", models.PositiveIntegerField()),
                ("final", models.BooleanField(help_text="It said so, or it had no number and so is a whole session.")),
                ("trace_id", models.CharField(blank=True, max_length=200)),
                (
                    "digest",
                    models.CharField(help_text="Of the report as it came, by which a repeat is known.", max_length=64),
                ),
                ("deployment", models.PositiveIntegerField(null=True)),
                ("at", models.DateTimeField()),
                ("passed", models.BooleanField(null=True)),
                ("score", models.FloatField(null=True)),
                ("scored_at", models.DateTimeField(help_text="Set if the outcome came after the trace.", null=True)),
                ("latency_ms", models.FloatField(null=True)),
                ("tokens", models.PositiveIntegerField(null=True)),
                ("cost", models.FloatField(null=True)),
                ("issue_count", models.PositiveIntegerField(null=True)),
                ("phases", evolution.models.fields.OrderedJSONField(default=dict)),
                ("issues", evolution.models.fields.OrderedJSONField(default=dict, help_text="Texts by kind.")),
                ("input", models.TextField(blank=True)),
                ("output", models.TextField(blank=True)),
                ("expected", models.TextField(blank=True)),
                ("feedback", models.TextField(blank=True)),
                (
                    "session",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="traces",
                        to="evolution.session",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Variant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(help_text="The readable id, such as baseline-v0.", max_length=120)),
                ("digest", models.CharField(max_length=64)),
                ("components", evolution.models.fields.OrderedJSONField()),
                ("parameters", evolution.models.fields.OrderedJSONField()),
                (
                    "origin",
                    models.CharField(
                        choices=[
                            ("baseline", "the first scenario file"),
                            ("reflect", "reflection"),
                            ("tune", "tuning"),
                            ("manual", "an edit by hand"),
                            ("rebase", "laying an earlier change over a new live variant"),
                            ("file", "a change to the scenario file"),
                        ],
                        max_length=20,
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "scenario",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="variants", to="evolution.scenario"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                (
                    "stage",
                    models.CharField(
                        choices=[
                            ("parent", "Running the parent"),
                            ("reflection", "Reflecting"),
                            ("child", "Running the child"),
                            ("validation", "Validating the child"),
                        ],
                        default="parent",
                        max_length=20,
                    ),
                ),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("kept", "Kept"),
                            ("lost", "No better"),
                            ("perfect", "Nothing to fix"),
                            ("unchanged", "Text unchanged"),
                            ("unusable", "Unusable reflection"),
                            ("declined", "Turned down before"),
                            ("unscored", "Could not be scored"),
                            ("stopped", "Stopped"),
                        ],
                        max_length=20,
                    ),
                ),
                ("note", models.TextField(blank=True)),
                ("minibatch", evolution.models.fields.OrderedJSONField()),
                ("component", models.CharField(blank=True, max_length=200)),
                ("request", models.TextField(blank=True)),
                ("reply", models.TextField(blank=True)),
                ("new_text", models.TextField(blank=True)),
                ("parent_sum", models.FloatField(null=True)),
                ("child_sum", models.FloatField(null=True)),
                ("validation_score", models.FloatField(null=True)),
                ("calls_before", models.PositiveIntegerField(help_text="The run's metric calls when the step began.")),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="steps", to="evolution.run"
                    ),
                ),
                (
                    "child",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="steps_as_child",
                        to="evolution.variant",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="steps_as_parent",
                        to="evolution.variant",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddField(
            model_name="run",
            name="best",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="evolution.variant"
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="start",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="evolution.variant"
            ),
        ),
        migrations.AddField(
            model_name="rollout",
            name="control",
            field=models.ForeignKey(
                help_text="The variant replaced.",
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="evolution.variant",
            ),
        ),
        migrations.AddField(
            model_name="rollout",
            name="variant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="rollouts", to="evolution.variant"
            ),
        ),
        migrations.AddField(
            model_name="proposal",
            name="replaces",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="evolution.variant"
            ),
        ),
        migrations.AddField(
            model_name="proposal",
            name="variant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="proposals", to="evolution.variant"
            ),
        ),
        migrations.CreateModel(
            name="Lineage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "child",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="parent_links", to="evolution.variant"
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="child_links", to="evolution.variant"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Evaluation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("sample", models.PositiveIntegerField(default=0)),
                ("score", models.FloatField(null=True)),
                ("error", models.TextField(blank=True)),
                ("output", models.TextField(blank=True)),
                ("feedback", models.TextField(blank=True)),
                ("transcript", evolution.models.fields.OrderedJSONField(default=list)),
                ("latency_ms", models.FloatField(null=True)),
                ("tokens", models.PositiveBigIntegerField(null=True)),
                ("cost", models.FloatField(null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "problem",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="evaluations", to="evolution.problem"
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        help_text="The run that paid.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="evaluations",
                        to="evolution.run",
                    ),
                ),
                (
                    "setup",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="evaluations", to="evolution.setup"
                    ),
                ),
                (
                    "variant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="evaluations", to="evolution.variant"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddField(
            model_name="deployment",
            name="control",
            field=models.ForeignKey(
                help_text="Serves the rest.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="evolution.variant",
            ),
        ),
        migrations.AddField(
            model_name="deployment",
            name="variant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="deployments", to="evolution.variant"
            ),
        ),
        migrations.CreateModel(
            name="Call",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "sealed",
                    models.BooleanField(
                        default=False, help_text="Part of a test pass, which counts apart from the budget."
                    ),
                ),
                (
                    "lease",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="calls",
                        to="evolution.lease",
                    ),
                ),
                (
                    "problem",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="evolution.problem"
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="calls", to="evolution.run"
                    ),
                ),
                (
                    "step",
                    models.OneToOneField(null=True, on_delete=django.db.models.deletion.CASCADE, to="evolution.step"),
                ),
                (
                    "variant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="evolution.variant"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddConstraint(
            model_name="user",
            constraint=models.CheckConstraint(
                condition=models.Q(("username__iexact", "system"), _negated=True), name="user_is_not_the_system"
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.UniqueConstraint(
                fields=("proposal", "reviewer", "verdict"), name="one_voice_per_reviewer"
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("verdict", "approve"),
                    models.Q(("verdict", "reject"), models.Q(("reason", ""), _negated=True)),
                    _connector="OR",
                ),
                name="rejection_has_a_reason",
            ),
        ),
        migrations.AddConstraint(
            model_name="problem",
            constraint=models.UniqueConstraint(fields=("scenario", "digest"), name="problem_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="problem",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("in_test", False), models.Q(("in_train", False), ("in_validation", False)), _connector="OR"
                ),
                name="test_split_is_sealed",
            ),
        ),
        migrations.AddIndex(
            model_name="notice",
            index=models.Index(condition=models.Q(("status", "waiting")), fields=["due_at"], name="notice_by_due_time"),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(fields=("user", "scenario"), name="one_role_per_scenario"),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(
                condition=models.Q(("scenario", None)), fields=("user",), name="one_role_everywhere"
            ),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.CheckConstraint(
                condition=models.Q(("role__in", ["viewer", "agent", "reviewer", "admin"])),
                name="membership_role_is_known",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["scenario", "started_at"], name="session_by_time"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["scenario", "variant", "started_at"], name="session_by_variant"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("rollout__isnull", False)),
                fields=["rollout", "started_at", "lot"],
                name="session_in_rollout",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("ended", False), ("scored_late", True), _connector="OR"),
                fields=["scenario", "received_at"],
                name="session_may_be_unsettled",
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.UniqueConstraint(fields=("scenario", "key"), name="session_key_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="totals",
            constraint=models.UniqueConstraint(
                fields=("scenario", "variant", "environment", "segment", "model"), name="totals_are_unique"
            ),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(
                condition=models.Q(("trace_id", ""), _negated=True), fields=["trace_id"], name="trace_by_its_id"
            ),
        ),
        migrations.AddConstraint(
            model_name="trace",
            constraint=models.UniqueConstraint(fields=("session", "iteration"), name="iteration_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="variant",
            constraint=models.UniqueConstraint(fields=("scenario", "name"), name="variant_name_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="variant",
            constraint=models.UniqueConstraint(fields=("scenario", "digest"), name="variant_content_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("run", "number"), name="step_number_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                condition=models.Q(("outcome", "")), fields=("run",), name="one_open_step"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["status"], name="run_by_status"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("kind", "reflect"), ("status__in", ["queued", "running", "paused"])),
                fields=("scenario",),
                name="one_search_at_a_time",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(("metric_calls__lte", models.F("max_metric_calls"))), name="budget_is_a_hard_cap"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(("status__in", ["queued", "running", "paused", "succeeded", "cancelled", "failed"])),
                name="run_status_is_known",
            ),
        ),
        migrations.AddConstraint(
            model_name="rollout",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)), fields=("scenario",), name="one_rollout_at_a_time"
            ),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "open")), fields=("variant",), name="one_open_per_variant"
            ),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("closed_at", None), ("status", "open")),
                    models.Q(models.Q(("status", "open"), _negated=True), ("closed_at__isnull", False)),
                    _connector="OR",
                ),
                name="closed_proposal_has_a_time",
            ),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.CheckConstraint(
                condition=models.Q(("status__in", ["open", "approved", "rejected", "stale", "superseded"])),
                name="proposal_status_is_known",
            ),
        ),
        migrations.AddConstraint(
            model_name="lineage",
            constraint=models.UniqueConstraint(fields=("parent", "child"), name="lineage_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="lineage",
            constraint=models.CheckConstraint(
                condition=models.Q(("parent", models.F("child")), _negated=True), name="variant_is_not_its_own_parent"
            ),
        ),
        migrations.AddConstraint(
            model_name="evaluation",
            constraint=models.UniqueConstraint(
                condition=models.Q(("error", "")),
                fields=("setup", "variant", "problem", "sample"),
                name="score_is_unique",
            ),
        ),
        migrations.AddConstraint(
            model_name="evaluation",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("error", ""), ("score__isnull", False)),
                    models.Q(("score__isnull", True), models.Q(("error", ""), _negated=True)),
                    _connector="OR",
                ),
                name="evaluation_has_score_or_error",
            ),
        ),
        migrations.AddConstraint(
            model_name="deployment",
            constraint=models.UniqueConstraint(fields=("scenario", "number"), name="deployment_number_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="deployment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("kind", "baseline"), ("number", 1)),
                    models.Q(
                        ("kind__in", ["promotion", "widening"]), ("proposal__isnull", False), ("rollout__isnull", False)
                    ),
                    models.Q(("kind", "rollback"), models.Q(("reason", ""), _negated=True)),
                    _connector="OR",
                ),
                name="deployment_is_accounted_for",
            ),
        ),
        migrations.AddConstraint(
            model_name="deployment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("control", None), ("traffic", 100)),
                    models.Q(("control__isnull", False), ("traffic__gt", 0), ("traffic__lt", 100)),
                    _connector="OR",
                ),
                name="all_traffic_is_served",
            ),
        ),
        migrations.AddConstraint(
            model_name="call",
            constraint=models.UniqueConstraint(fields=("variant", "problem", "run"), name="call_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="call",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("problem__isnull", False), ("step", None)),
                    models.Q(("problem", None), ("step__isnull", False)),
                    _connector="OR",
                ),
                name="call_evaluates_or_reflects",
            ),
        ),
    ]
