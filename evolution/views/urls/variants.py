from django.urls import path

from evolution.views import comments, comparing, problems, variants

pages = [
    path("evaluations/<int:pk>/", variants.evaluation_detail, name="evaluation"),
    path("problems/<int:pk>/", problems.problem_detail, name="problem"),
    path("problems/<int:pk>/transcripts/", comparing.transcripts, name="transcripts"),
    path("problems/<int:pk>/retire/", problems.retire, name="retire"),
    path("problems/<int:pk>/must-pass/", problems.must_pass, name="must_pass"),
]
scenario_pages = [
    path("variants/", variants.variant_list, name="variants"),
    path("variants/<str:variant_name>/", variants.variant_detail, name="variant"),
    path("variants/<str:variant_name>/measure/", comparing.measure, name="measure"),
    path("variants/<str:variant_name>/lock/", comments.lock, name="lock"),
    path("locks/<int:pk>/unlock/", comments.unlock, name="unlock"),
    path("lineage/", variants.lineage, name="lineage"),
    path("heat-map/", variants.score_map, name="heat_map"),
    path("compare/", comparing.compare, name="compare"),
    path("problems/", problems.problem_list, name="problems"),
    path("problems/new/", problems.new_problem, name="new_problem"),
    path("problems/upload/", problems.upload_problems, name="upload_problems"),
]
