from django.urls import path

from evolution.views import variants

pages = [
    path("evaluations/<int:pk>/", variants.evaluation_detail, name="evaluation"),
]
scenario_pages = [
    path("variants/", variants.variant_list, name="variants"),
    path("variants/<str:variant_name>/", variants.variant_detail, name="variant"),
]
