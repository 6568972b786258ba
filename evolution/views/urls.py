from django.contrib.auth import views as auth
from django.urls import include, path, reverse_lazy

from evolution.views import audit, deployments, editing, health, proposals, runs, scenarios, variants

scenario_pages = [
    path("", scenarios.scenario_detail, name="scenario"),
    path("proposals/", proposals.proposal_list, name="proposals"),
    path("proposals/new/", editing.propose, name="propose"),
    path("runs/", runs.run_list, name="runs"),
    path("runs/new/", runs.new_run, name="new_run"),
    path("variants/", variants.variant_list, name="variants"),
    path("variants/<str:variant_name>/", variants.variant_detail, name="variant"),
    path("history/", deployments.history, name="history"),
    path("rollback/", deployments.rollback, name="rollback"),
    path("audit/", audit.scenario_audit_log, name="scenario_audit"),
]

set_password = auth.PasswordResetConfirmView.as_view(
    template_name="accounts/set_password.html", post_reset_login=True, success_url=reverse_lazy("inbox")
)

urlpatterns = [
    path("", proposals.inbox, name="inbox"),
    path("scenarios/", scenarios.scenario_list, name="scenarios"),
    path("scenarios/<slug:name>/", include(scenario_pages)),
    path("proposals/<int:pk>/", proposals.proposal_detail, name="proposal"),
    path("proposals/<int:pk>/approve/", proposals.approve, name="approve"),
    path("proposals/<int:pk>/reject/", proposals.reject, name="reject"),
    path("runs/<int:pk>/", runs.run_detail, name="run"),
    *(path(f"runs/<int:pk>/{name}/", runs.control_run, {"control": name}, name=name) for name in runs.CONTROLS),
    path("runs/<int:pk>/steps/<int:number>/", runs.step_detail, name="step"),
    path("evaluations/<int:pk>/", variants.evaluation_detail, name="evaluation"),
    path("audit/", audit.audit_log, name="audit"),
    path("login/", auth.LoginView.as_view(template_name="accounts/login.html"), name="login"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("password/<uidb64>/<token>/", set_password, name="set_password"),
    path("healthz", health.healthz, name="healthz"),
]
