from django.urls import path

from evolution.views import editing, proposals, runs, scenarios

pages = [
    path("", proposals.inbox, name="inbox"),
    path("scenarios/", scenarios.scenario_list, name="scenarios"),
    path("proposals/<int:pk>/", proposals.proposal_detail, name="proposal"),
    path("proposals/<int:pk>/approve/", proposals.approve, name="approve"),
    path("proposals/<int:pk>/reject/", proposals.reject, name="reject"),
    path("proposals/<int:pk>/again/", proposals.again, name="propose_again"),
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
