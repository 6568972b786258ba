from django.urls import path

from evolution.views import audit

exports = [path(f"audit/export.{kind}", audit.export, {"kind": kind}, name=f"audit_{kind}") for kind in ("csv", "json")]

pages = [path("audit/", audit.audit_log, name="audit"), *exports]
scenario_pages = [path("audit/", audit.audit_log, name="scenario_audit"), *exports]
