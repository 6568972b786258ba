from django.urls import path

from evolution.views import deployments, health

pages = [
    path("healthz", health.healthz, name="healthz"),
]
scenario_pages = [
    path("history/", deployments.history, name="history"),
    path("rollback/", deployments.rollback, name="rollback"),
]
