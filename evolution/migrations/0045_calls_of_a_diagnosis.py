from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("evolution", "0044_remote_runners")]

    # A diagnosis of traffic has neither problems nor steps.
    operations = [migrations.RemoveConstraint(model_name="call", name="call_evaluates_or_reflects")]
