"""The product's own settings, in a data folder that is thrown away. DATABASE_URL chooses PostgreSQL."""

import atexit
import os
import shutil
import tempfile

os.environ["GEPA_DATA_DIR"] = tempfile.mkdtemp(prefix="gepa-tests-")
os.environ["CELERY_BROKER_URL"] = "memory://"
os.environ.pop("GEPA_URL", None)
atexit.register(shutil.rmtree, os.environ["GEPA_DATA_DIR"], ignore_errors=True)

from gepa_web.settings import *  # noqa: E402, F403
from gepa_web.settings import DATA_DIR, DATABASES  # noqa: E402

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Each test client would otherwise index every static file before its first request.
WHITENOISE_AUTOREFRESH = True
if "sqlite" in DATABASES["default"]["ENGINE"]:
    # A file, so that threads can race for it as processes do.
    DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}
    DATABASES["default"]["OPTIONS"]["init_command"] = "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"
