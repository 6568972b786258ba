"""The OTLP/HTTP endpoint. It is outside the JSON API, since the protocol fixes its URL, encodings and statuses."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from evolution.api.base import TokenAuth, retry_headers
from evolution.core.errors import Invalid
from evolution.core.roles import Permission
from evolution.errors import refusal_for
from evolution.queries.people.access import scenario_for
from evolution.workflows.traffic.spans import record_spans


@csrf_exempt
@login_not_required
@require_POST
def receive_traces(request: HttpRequest) -> HttpResponse:
    # Most processes never see a span, and protobuf takes memory.
    from evolution.formats.traces import otlp

    kind = otlp.PROTOBUF if request.content_type == otlp.PROTOBUF else otlp.JSON

    def refused(status: int, message: str, **headers: str) -> HttpResponse:
        return HttpResponse(otlp.write_refusal(kind, message), content_type=kind, status=status, headers=headers)

    encoding = request.headers.get("Content-Encoding", "identity").lower()
    try:
        if (user := TokenAuth()(request)) is None:
            return refused(401, "Send a valid token, as Authorization: Bearer TOKEN.")
        if not (name := request.headers.get("X-Gepa-Scenario")):
            raise Invalid("Name the scenario in an X-Gepa-Scenario header.")
        scenario = scenario_for(user, name, Permission.REPORT)
        if request.content_type != kind or encoding not in ("identity", "gzip"):
            return refused(415, f"Send {otlp.PROTOBUF} or {otlp.JSON}, plain or gzipped.")
        body = otlp.unpacked(request.body) if encoding == "gzip" else request.body
        receipt = record_spans(actor=user, scenario=scenario, spans=otlp.read_spans(body, kind))
    except Exception as error:
        if (refusal := refusal_for(error)) is None:
            raise
        return refused(400 if isinstance(refusal, Invalid) else refusal.status, str(refusal), **retry_headers(refusal))
    answer = otlp.write_answer(kind, rejections=[each.reason for each in receipt.rejected], warnings=receipt.warnings)
    return HttpResponse(answer, content_type=kind)
