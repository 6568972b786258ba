from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse

from evolution.models import Scenario


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    try:
        Scenario.objects.exists()
    except DatabaseError:
        return JsonResponse({"status": "The database does not answer."}, status=503)
    return JsonResponse({"status": "ok"})
