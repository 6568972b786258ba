"""The pages' URLs."""

from django.contrib.auth import views as auth
from django.urls import include, path, reverse_lazy

from evolution.views import health
from evolution.views.failures import modes
from evolution.views.people import accounts, audit, members
from evolution.views.ratings import pairs, rating, ratings, scorers
from evolution.views.review import blame, comments, editing, edits, proposals
from evolution.views.rollouts import deployments, guard
from evolution.views.scenarios import comparison, creation, overview, problems, settings, variants
from evolution.views.search import runs
from evolution.views.traffic import metrics, sessions
from evolution.workflows.people.passwords import LINK_TOKENS

set_password = auth.PasswordResetConfirmView.as_view(
    template_name="accounts/set_password.html",
    token_generator=LINK_TOKENS,
    post_reset_login=True,
    post_reset_login_backend=accounts.BACKEND,
    success_url=reverse_lazy("inbox"),
)
change_password = auth.PasswordChangeView.as_view(
    template_name="accounts/change_password.html", success_url=reverse_lazy("account")
)

# The same pages manage one scenario's people, and everyone.
member_pages = [
    path("people/", members.members, name="members"),
    path("people/role/", members.change_role, name="change_role"),
    path("people/invitations/", members.new_invitation, name="invite"),
    path("people/invitations/<int:pk>/withdraw/", members.withdraw, name="withdraw"),
    path("people/tokens/<int:pk>/revoke/", members.revoke, name="revoke"),
]
audit_exports = [
    path(f"audit/export.{kind}", audit.export, {"kind": kind}, name=f"audit_{kind}") for kind in ("csv", "json")
]

scenario_pages = [
    path("", overview.scenario_detail, name="scenario"),
    path("failures/", modes.failure_list, name="failures"),
    path("failures/diagnose/", modes.diagnose, name="diagnose"),
    path("proposals/", proposals.proposal_list, name="proposals"),
    path("proposals/new/", editing.propose, name="propose"),
    path("runs/", runs.run_list, name="runs"),
    path("runs/new/", runs.new_run, name="new_run"),
    path("rescore/", runs.rescore, name="rescore"),
    path("variants/", variants.variant_list, name="variants"),
    path("variants/<str:variant_name>/", variants.variant_detail, name="variant"),
    path("variants/<str:variant_name>/measure/", comparison.measure, name="measure"),
    path("variants/<str:variant_name>/lock/", comments.lock, name="lock"),
    path("locks/<int:pk>/unlock/", comments.unlock, name="unlock"),
    path("blame/", blame.blame, name="blame"),
    path("lineage/", variants.variant_list, name="lineage"),
    path("heat-map/", variants.score_map, name="heat_map"),
    path("compare/", comparison.compare, name="compare"),
    path("problems/", problems.problem_list, name="problems"),
    path("problems/doubts/", problems.doubt_list, name="doubts"),
    path("problems/new/", problems.new_problem, name="new_problem"),
    path("problems/upload/", problems.upload_problems, name="upload_problems"),
    path("scorers/", scorers.scorer_list, name="scorers"),
    path("scorers/evolve/", scorers.evolve_rubric, name="evolve_rubric"),
    path("traffic/", metrics.traffic, name="traffic"),
    path("traffic/sessions/", sessions.session_list, name="sessions"),
    path("traffic/problems/", sessions.make_problems, name="make_problems"),
    path("traffic/upload/", sessions.upload, name="upload"),
    path("rate/", rating.rate_page, name="rate"),
    path("rate/skipped/", rating.return_to_skip, name="return_to_skip"),
    path("ratings/", ratings.rating_list, name="ratings"),
    path("ratings/new/", ratings.rate_picked, name="rate_picked"),
    path("ratings/upload/", ratings.upload, name="upload_ratings"),
    path("ratings/export.csv", ratings.export, name="ratings_csv"),
    path("tune/", runs.tune, name="tune"),
    path("rollouts/", guard.rollout_list, name="rollouts"),
    path("notices/", guard.notice_list, name="notices"),
    path("history/", deployments.history, name="history"),
    path("history/live/", deployments.live_at, name="live_at"),
    path("environments/<str:environment>/deploy/", deployments.deploy, name="deploy_environment"),
    path("widen/", guard.widen_canary, name="widen"),
    path("rollback/", deployments.rollback, name="rollback"),
    path("mute/", guard.mute, name="mute"),
    path("unmute/", guard.unmute, name="unmute"),
    path("people/add/", members.add, name="add_member"),
    path("people/tokens/", members.new_agent_token, name="agent_token"),
    path("settings/", settings.settings_page, name="settings"),
    path("archive/", settings.archive, name="archive"),
    path("restore/", settings.restore, name="restore"),
    path("policy/", members.policy, name="policy"),
    *member_pages,
    path("audit/", audit.audit_log, name="scenario_audit"),
    *audit_exports,
]

urlpatterns = [
    path("", proposals.inbox, name="inbox"),
    path("scenarios/", overview.scenario_list, name="scenarios"),
    path("archived-scenarios/", settings.archived_list, name="archived_scenarios"),
    path("new-scenario/", creation.new_scenario, name="new_scenario"),
    path("proposals/<int:pk>/", proposals.proposal_detail, name="proposal"),
    path("proposals/<int:pk>/approve/", proposals.approve, name="approve"),
    path("proposals/<int:pk>/reject/", proposals.reject, name="reject"),
    path("proposals/<int:pk>/again/", proposals.again, name="propose_again"),
    path("proposals/<int:pk>/edit/", editing.edit, name="edit"),
    path("proposals/<int:pk>/edits/measure/", edits.measure, name="measure_edits"),
    path("proposals/<int:pk>/edits/leave-out/", edits.leave_out, name="leave_out_edits"),
    path("proposals/<int:pk>/settle/", proposals.settle, name="settle"),
    path("proposals/<int:pk>/revise/", proposals.revise, name="revise"),
    path("proposals/<int:pk>/revision/", proposals.progress, name="proposal_progress"),
    path("proposals/<int:pk>/score/", proposals.score, name="score"),
    path("proposals/<int:pk>/pairs/", pairs.next_pair, name="pairs"),
    path("proposals/<int:pk>/pairs/<int:pair>/", pairs.pair, name="pair"),
    path("proposals/<int:pk>/pairs/<int:pair>/skip/", pairs.skip, name="skip_pair"),
    path("proposals/<int:pk>/trials/", comparison.trial, name="trial"),
    path("proposals/<int:pk>/comments/", comments.comment, name="comment"),
    path("proposals/<int:pk>/comments/<int:thread>/reply/", comments.comment, name="reply"),
    path("proposals/<int:pk>/comments/<int:thread>/resolve/", comments.resolve, name="resolve"),
    path("failure-modes/<int:pk>/", modes.mode_detail, name="failure_mode"),
    path("failure-modes/<int:pk>/confirm/", modes.confirm, name="confirm_mode"),
    path("failure-modes/<int:pk>/dismiss/", modes.dismiss, name="dismiss_mode"),
    path("failure-modes/<int:pk>/rename/", modes.rename, name="rename_mode"),
    path("failure-modes/<int:pk>/merge/", modes.merge, name="merge_mode"),
    path("runs/<int:pk>/", runs.run_detail, name="run"),
    *(path(f"runs/<int:pk>/{name}/", runs.control_run, {"control": name}, name=name) for name in runs.CONTROLS),
    path("runs/<int:pk>/propose/", runs.propose_from_run, name="propose_point"),
    path("runs/<int:pk>/steps/<int:number>/", runs.step_detail, name="step"),
    path("evaluations/<int:pk>/", variants.evaluation_detail, name="evaluation"),
    path("problems/<int:pk>/", problems.problem_detail, name="problem"),
    path("problems/<int:pk>/transcripts/", comparison.transcripts, name="transcripts"),
    path("problems/<int:pk>/doubt/", problems.settle_doubt, name="settle_doubt"),
    path("problems/<int:pk>/retire/", problems.retire, name="retire"),
    path("problems/<int:pk>/must-pass/", problems.must_pass, name="must_pass"),
    path("healthz", health.healthz, name="healthz"),
    path("healthz/workers", health.healthz, {"needs_worker": True}, name="workers_health"),
    path("sessions/<int:pk>/", sessions.session_detail, name="session"),
    path("sessions/<int:pk>/erase/", sessions.erase, name="erase"),
    path("draws/<int:pk>/", rating.answer, name="answer_draw"),
    path("draws/<int:pk>/undo/", rating.undo, name="undo_draw"),
    path("draws/<int:pk>/reveal/", rating.reveal, name="reveal_draw"),
    path("ratings/<int:pk>/remove/", ratings.remove, name="remove_rating"),
    path("ratings/<int:pk>/problem/", ratings.to_problem, name="rating_to_problem"),
    path("rollouts/<int:pk>/", guard.rollout_detail, name="rollout"),
    path("login/", accounts.SignIn.as_view(), name="login"),
    path("login/sso/", accounts.sso, name="sso"),
    path("login/sso/callback/", accounts.sso_callback, name="sso_callback"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("password/<uidb64>/<token>/", set_password, name="set_password"),
    path("invitations/<str:secret>/", accounts.invitation, name="invitation"),
    path("account/", members.own_tokens, name="account"),
    path("account/password/", change_password, name="change_password"),
    path("account/tokens/<int:pk>/revoke/", members.revoke_own, name="revoke_own"),
    path("people/remove/", members.remove, name="remove_user"),
    path("people/restore/", members.restore, name="restore_user"),
    path("people/password/", members.password_link, name="password_link"),
    *member_pages,
    path("audit/", audit.audit_log, name="audit"),
    *audit_exports,
    path("scenarios/<slug:name>/", include(scenario_pages)),
]
