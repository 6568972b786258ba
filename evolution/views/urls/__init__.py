"""The pages' addresses, a file for each part of the site."""

from django.urls import include, path

from evolution.views.urls import audit, people, production, review, variants

PARTS = (review, variants, production, people, audit)

urlpatterns = [
    *(page for part in PARTS for page in part.pages),
    path("scenarios/<slug:name>/", include([page for part in PARTS for page in part.scenario_pages])),
]
