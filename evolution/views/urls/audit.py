from django.urls import path

from evolution.views import audit

pages = [
    path("audit/", audit.audit_log, name="audit"),
]
scenario_pages = [
    path("audit/", audit.scenario_audit_log, name="scenario_audit"),
]
