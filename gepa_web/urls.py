from django.urls import include, path

from evolution.api import api

urlpatterns = [path("api/v1/", api.urls), path("", include("evolution.views.urls"))]
