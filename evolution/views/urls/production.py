from django.urls import path

from evolution.views import deployments, health, rollouts, traffic, tuning

pages = [
    path("healthz", health.healthz, name="healthz"),
    path("healthz/workers", health.healthz, {"needs_worker": True}, name="workers_health"),
    path("sessions/<int:pk>/", traffic.session_detail, name="session"),
    path("sessions/<int:pk>/erase/", traffic.erase, name="erase"),
    path("rollouts/<int:pk>/", rollouts.rollout_detail, name="rollout"),
]
scenario_pages = [
    path("traffic/", traffic.metrics, name="traffic"),
    path("traffic/sessions/", traffic.session_list, name="sessions"),
    path("traffic/problems/", traffic.make_problems, name="make_problems"),
    path("traffic/upload/", traffic.upload, name="upload"),
    path("tune/", tuning.tune, name="tune"),
    path("rollouts/", rollouts.rollout_list, name="rollouts"),
    path("notices/", rollouts.notice_list, name="notices"),
    path("history/", deployments.history, name="history"),
    path("history/live/", deployments.live_at, name="live_at"),
    path("widen/", rollouts.widen_canary, name="widen"),
    path("rollback/", deployments.rollback, name="rollback"),
    path("mute/", rollouts.mute, name="mute"),
    path("unmute/", rollouts.unmute, name="unmute"),
]
