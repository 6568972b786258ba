"""Every setting has a default, and comes from the environment. docs/operations.md lists them."""

import sys
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from gepa_web import data_folder

# The embedded broker would need pywin32, and the runners end an agent by its process group.
if sys.platform == "win32":
    raise ImproperlyConfigured(
        "gepa-web runs on Linux and macOS. On Windows, run it inside WSL: https://learn.microsoft.com/windows/wsl/install"
    )

env = environ.Env()

# A checkout has templates/ and static/ at its top. A wheel carries them inside this package.
PACKAGE_DIR = Path(__file__).resolve().parent
ASSETS_DIR = PACKAGE_DIR if (PACKAGE_DIR / "templates").is_dir() else PACKAGE_DIR.parent

DATA_DIR = data_folder.prepare(Path(env.str("GEPA_DATA_DIR", "gepa-data")))
PUBLIC_URL = env.str("GEPA_URL", "").rstrip("/")
SECRET_KEY = env.str("GEPA_SECRET_KEY", "") or data_folder.secret_key(DATA_DIR)
DEBUG = env.bool("GEPA_DEBUG", False)
MODELS_FILE = Path(env.str("GEPA_MODELS_FILE", "") or DATA_DIR / "models.yaml")

ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *env.list("GEPA_ALLOWED_HOSTS", default=[])]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(urlsplit(PUBLIC_URL).hostname)
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.startswith("https:"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    # Probes and agents may reach a process directly, inside the network.
    SECURE_REDIRECT_EXEMPT = ["^healthz", "^metrics$", "^api/", "^v1/"]
    SECURE_HSTS_SECONDS = 365 * 24 * 60 * 60
    # Whether the rest of a domain is HTTPS-only, and whether browsers are told so, is its owner's to say.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

INSTALLED_APPS = [
    "evolution",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "axes",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "evolution.views.middleware.PageMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "gepa_web.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": [
                "evolution.templatetags.figures",
                "evolution.templatetags.forms",
                "evolution.templatetags.parts",
                "evolution.templatetags.texts",
                "django.contrib.humanize.templatetags.humanize",
            ],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS_DIR / "static"]
# Served from the installed packages, so there is no collectstatic step.
WHITENOISE_USE_FINDERS = True
TIME_ZONE = env.str("GEPA_TIME_ZONE", "UTC")
USE_I18N = False
DATA_UPLOAD_MAX_MEMORY_SIZE = 32 * 2**20
LARGEST_UPLOAD = 2 * 2**30
DATA_UPLOAD_MAX_NUMBER_FILES = 1000
RATE_LIMIT = env.str("GEPA_RATE_LIMIT", "500/s")

DATABASES = {
    "default": env.db_url_config(url)
    if (url := env.str("DATABASE_URL", ""))
    else {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_DIR / "db.sqlite3"}
}
DATABASES["default"] |= {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}
if "sqlite" in DATABASES["default"]["ENGINE"]:
    # SQLite ignores select_for_update. Immediate transactions give every writer the same exclusion.
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        # Each batch of traces rewrites the same index pages. A longer log copies them to the database less often.
        # Without secure_delete, erased text would stay in the file's free pages.
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA wal_autocheckpoint=10000; "
        "PRAGMA secure_delete=ON",
    }
else:
    if DATABASES["default"]["ENGINE"] == "django.db.backends.postgresql":
        DATABASES["default"]["ENGINE"] = "gepa_web.postgresql"
    # libpq would otherwise wait minutes for a server that is gone.
    DATABASES["default"]["OPTIONS"] = {"connect_timeout": 10} | DATABASES["default"].get("OPTIONS", {})
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTH_USER_MODEL = "evolution.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=10)
# Not by address alone, which a whole team shares behind a proxy.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_VERBOSE = False
AXES_LOCKOUT_TEMPLATE = "accounts/locked_out.html"
OIDC_ISSUER = env.str("GEPA_OIDC_ISSUER", "").rstrip("/")
OIDC_CLIENT_ID = env.str("GEPA_OIDC_CLIENT_ID", "")
OIDC_CLIENT_SECRET = env.str("GEPA_OIDC_CLIENT_SECRET", "")
OIDC_ROLE = env.str("GEPA_OIDC_ROLE", "")
if OIDC_ROLE not in ("", "viewer", "reviewer"):
    raise ImproperlyConfigured("GEPA_OIDC_ROLE may be viewer or reviewer, or be left out.")
OIDC_DOMAINS = [name.strip() for name in env.list("GEPA_OIDC_DOMAINS", default=[]) if name.strip()]
OIDC_GROUPS = [name.strip() for name in env.list("GEPA_OIDC_GROUPS", default=[]) if name.strip()]
OIDC_GROUPS_CLAIM = env.str("GEPA_OIDC_GROUPS_CLAIM", "") or "groups"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "inbox"
# Browsers share cookies between the ports of a host, where other Django apps may run.
SESSION_COOKIE_NAME = "gepa_session"
CSRF_COOKIE_NAME = "gepa_csrf"
CSRF_FAILURE_VIEW = "evolution.views.middleware.csrf_failure"

if url := env.str("GEPA_EMAIL_URL", ""):
    vars().update(env.email_url_config(url))
EMAIL_IS_SET_UP = bool(url)
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = env.str("GEPA_EMAIL_FROM", "gepa-web@localhost")

CELERY_BROKER_URL = env.str("CELERY_BROKER_URL", "") or "filesystem://localhost"
if CELERY_BROKER_URL.startswith("filesystem:"):
    CELERY_BROKER_TRANSPORT = "gepa_web.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "data_folder_in": str(DATA_DIR / "broker/queue"),
        "data_folder_out": str(DATA_DIR / "broker/queue"),
        "polling_interval": 0.05,
    }
else:
    # With no time limits, a request that wakes a worker would hang on a Redis that has gone silent.
    CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_connect_timeout": 2, "socket_timeout": 5, "socket_keepalive": True}
    # Each worker would otherwise join its first run a second late. The embedded one saves the memory instead.
    CELERY_IMPORTS = ["evolution.agents.openai_model"]
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
# Workers wait on models, and prefork stalls on the filesystem broker after a child is killed.
CELERY_WORKER_POOL = "threads"
# A worker's slots: the calls to models that it makes at once. Celery's own --concurrency sets them too.
CELERY_WORKER_CONCURRENCY = env.int("GEPA_WORKER_SLOTS", 64)
RUNS_PER_WORKER = env.int("GEPA_RUNS_PER_WORKER", 6)
# The schedule is fixed, so it needs no file that a kill could corrupt.
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"
CELERY_BEAT_SCHEDULE = {
    task: {"task": f"evolution.{task}", "schedule": seconds, "options": {"expires": 10}}
    for task, seconds in {"sweep": 2, "guard": 1, "send_notices": 5, "tune": 5, "judge": 5, "trim": 600}.items()
}

if (LOG_FORMAT := env.str("GEPA_LOG_FORMAT", "plain")) not in ("plain", "json"):
    raise ImproperlyConfigured("GEPA_LOG_FORMAT may be plain or json.")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"()": "gepa_web.logs.PlainLines"}, "json": {"()": "gepa_web.logs.JsonLines"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": LOG_FORMAT}},
    "root": {"handlers": ["stderr"], "level": env.str("GEPA_LOG_LEVEL", "WARNING")},
    "loggers": {"django": {"handlers": [], "level": "WARNING"}, "django.request": {"level": "ERROR"}},
}
