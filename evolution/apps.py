from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate


class EvolutionConfig(AppConfig):
    name = "evolution"

    def ready(self) -> None:
        from evolution.models import history, write_lock

        connection_created.connect(write_lock.wait_eagerly)
        pre_migrate.connect(history.drop_triggers, sender=self)
        post_migrate.connect(history.create_triggers, sender=self)
