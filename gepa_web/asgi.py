import logging
import os

from django.conf import settings
from django.core.checks import run_checks
from django.core.wsgi import get_wsgi_application
from django.utils.module_loading import import_string

from evolution.checks import SIGN_IN
from gepa_web.gateway import Gateway
from gepa_web.open_files import room_for_connections

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gepa_web.settings")
logger = logging.getLogger(__name__)

application = Gateway(
    get_wsgi_application(),
    largest_body=settings.DATA_UPLOAD_MAX_MEMORY_SIZE,
    # By name, since models can be imported only once Django is set up.
    may_fetch=import_string("evolution.api.serving.tokens_that_may_fetch"),
)

for warning in run_checks(tags=[SIGN_IN]):
    logger.warning(warning.msg)

if (room := room_for_connections()) < 2500:
    logger.warning(
        "The limit on open files leaves room for %d connections, and each client keeps one or two. "
        "Raise the hard limit (ulimit -Hn) to 16384.",
        room,
    )
