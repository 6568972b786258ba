from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0048_plainer_labels"),
    ]

    operations = [
        migrations.AddField(
            model_name="proposal",
            name="quoting_title",
            field=models.CharField(blank=True, help_text="From its own edits.", max_length=200),
        ),
    ]
