import os

from celery import Celery, signals

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gepa_web.settings")

app = Celery("gepa_web")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


@signals.setup_logging.connect
def _keep_djangos_logging(**_: object) -> None:
    """With a receiver here, Celery sets up none of its own, and its lines come out in the chosen format."""
