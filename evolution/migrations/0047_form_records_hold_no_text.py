import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0046_fixes_and_the_weekly_loop"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="formrecord",
            name="encrypted",
        ),
        migrations.RemoveField(
            model_name="formrecord",
            name="page_digest",
        ),
        migrations.AddField(
            model_name="formrecord",
            name="is_answered",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="formrecord",
            name="redirect",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="formrecord",
            name="signed_in",
            field=models.ForeignKey(
                help_text="Whose new session the answer began.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
    ]
