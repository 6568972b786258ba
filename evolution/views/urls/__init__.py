"""The pages' addresses, a file for each part of the site."""

from django.urls import include, path

from evolution.views.urls import audit, discussion, people, production, review, variants, workbench

PARTS = (review, discussion, variants, workbench, production, people, audit)

urlpatterns = [
    *(page for part in PARTS for page in part.pages),
    path("scenarios/<slug:name>/", include([page for part in PARTS for page in part.scenario_pages])),
]
