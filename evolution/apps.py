from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_migrate


class EvolutionConfig(AppConfig):
    name = "evolution"

    def ready(self) -> None:
        from evolution.models import history

        pre_migrate.connect(history.drop_triggers, sender=self)
        post_migrate.connect(history.create_triggers, sender=self)
