import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gepa_web.settings")

app = Celery("gepa_web")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
