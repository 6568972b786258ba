from django.urls import include, path

from evolution.api import api, prometheus
from evolution.api.otlp import receive_traces

urlpatterns = [
    path("api/v1/", api.urls),
    path("v1/traces", receive_traces, name="otlp"),
    path("metrics", prometheus.metrics, name="prometheus"),
    path("", include("evolution.views.urls")),
]
