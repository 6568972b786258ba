import atexit
import gc

# By default, looking for garbage takes a quarter of the time to start, and of each batch of traces.
gc.set_threshold(50_000, 20, 20)
# Collecting it once more on the way out would add a quarter to a short command.
atexit.register(gc.freeze)

from gepa_web.celery import app as celery_app  # noqa: E402

__all__ = ["celery_app"]
