from django.contrib.auth import views as auth
from django.urls import path, reverse_lazy

from evolution.views import accounts, people

set_password = auth.PasswordResetConfirmView.as_view(
    template_name="accounts/set_password.html",
    post_reset_login=True,
    post_reset_login_backend=accounts.BACKEND,
    success_url=reverse_lazy("inbox"),
)
change_password = auth.PasswordChangeView.as_view(
    template_name="accounts/change_password.html", success_url=reverse_lazy("account")
)

# The same pages manage one scenario's people, and everyone.
managing = [
    path("people/", people.members, name="members"),
    path("people/role/", people.change_role, name="change_role"),
    path("people/invitations/", people.new_invitation, name="invite"),
    path("people/invitations/<int:pk>/withdraw/", people.withdraw, name="withdraw"),
    path("people/tokens/<int:pk>/revoke/", people.revoke, name="revoke"),
]
pages = [
    path("login/", accounts.SignIn.as_view(), name="login"),
    path("login/sso/", accounts.sso, name="sso"),
    path("login/sso/callback/", accounts.sso_callback, name="sso_callback"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("password/<uidb64>/<token>/", set_password, name="set_password"),
    path("invitations/<str:secret>/", accounts.invitation, name="invitation"),
    path("account/", people.own_tokens, name="account"),
    path("account/password/", change_password, name="change_password"),
    path("account/tokens/<int:pk>/revoke/", people.revoke_own, name="revoke_own"),
    path("people/remove/", people.remove, name="remove_user"),
    *managing,
]
scenario_pages = [
    path("people/tokens/", people.new_agent_token, name="agent_token"),
    path("policy/", people.policy, name="policy"),
    *managing,
]
