from django.contrib.auth import views as auth
from django.urls import URLPattern, path, reverse_lazy

set_password = auth.PasswordResetConfirmView.as_view(
    template_name="accounts/set_password.html", post_reset_login=True, success_url=reverse_lazy("inbox")
)

pages = [
    path("login/", auth.LoginView.as_view(template_name="accounts/login.html"), name="login"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("password/<uidb64>/<token>/", set_password, name="set_password"),
]
scenario_pages: list[URLPattern] = []
