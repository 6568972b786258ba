from django.urls import path

from evolution.views import comments, comparing, creating, editing, proposals, runs, scenarios

pages = [
    path("", proposals.inbox, name="inbox"),
    path("scenarios/", scenarios.scenario_list, name="scenarios"),
    path("new-scenario/", creating.new_scenario, name="new_scenario"),
    path("proposals/<int:pk>/", proposals.proposal_detail, name="proposal"),
    path("proposals/<int:pk>/approve/", proposals.approve, name="approve"),
    path("proposals/<int:pk>/reject/", proposals.reject, name="reject"),
    path("proposals/<int:pk>/again/", proposals.again, name="propose_again"),
    path("proposals/<int:pk>/edit/", editing.edit, name="edit"),
    path("proposals/<int:pk>/revise/", proposals.revise, name="revise"),
    path("proposals/<int:pk>/revision/", proposals.revision_progress, name="revision"),
    path("proposals/<int:pk>/score/", proposals.score, name="score"),
    path("proposals/<int:pk>/trials/", comparing.trial, name="trial"),
    path("proposals/<int:pk>/comments/", comments.comment, name="comment"),
    path("proposals/<int:pk>/comments/<int:thread>/reply/", comments.comment, name="reply"),
    path("proposals/<int:pk>/comments/<int:thread>/resolve/", comments.resolve, name="resolve"),
    path("runs/<int:pk>/", runs.run_detail, name="run"),
    *(path(f"runs/<int:pk>/{name}/", runs.control_run, {"control": name}, name=name) for name in runs.CONTROLS),
    path("runs/<int:pk>/steps/<int:number>/", runs.step_detail, name="step"),
]
scenario_pages = [
    path("", scenarios.scenario_detail, name="scenario"),
    path("proposals/", proposals.proposal_list, name="proposals"),
    path("proposals/new/", editing.propose, name="propose"),
    path("runs/", runs.run_list, name="runs"),
    path("runs/new/", runs.new_run, name="new_run"),
]
