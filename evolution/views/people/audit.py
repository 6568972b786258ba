import json
from collections.abc import Iterable, Iterator
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render

from evolution.core.text import storable
from evolution.formats.tabular.csv_rows import csv_lines
from evolution.models import AuditEvent, Scenario
from evolution.queries.people.access import scenario_for
from evolution.queries.people.audit import EventFilter, oldest_first, visible_events
from evolution.schemas.audit import EventDocument
from evolution.views.base import PageRequest, page_of, scenario_page, valid

COLUMNS = list(EventDocument.model_fields)


class AuditFilter(forms.Form):
    """The audit log's filter form. It offers the people and actions found in the events that the user may read."""

    actor = forms.ChoiceField(label="Person", required=False)
    scenario = forms.ChoiceField(required=False)
    action = forms.ChoiceField(required=False)
    since = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To", required=False, widget=forms.DateInput({"type": "date"}))

    def __init__(self, events: QuerySet[AuditEvent], data: Any, *, by_scenario: bool) -> None:
        super().__init__(data, label_suffix="")
        self.events = events
        for name, column in {"actor": "actor", "scenario": "scenario__name", "action": "action"}.items():
            seen = {
                value
                for value in [*events.order_by().values_list(column, flat=True).distinct(), data.get(name)]
                if value
            }
            kinds = {value.partition(".")[0] for value in seen} if name == "action" else set()
            choices = [("", "Any"), *((value, value) for value in sorted(seen | kinds))]
            self.fields[name] = forms.ChoiceField(label=self.fields[name].label, choices=choices, required=False)
        if not by_scenario:
            del self.fields["scenario"]

    def chosen(self) -> QuerySet[AuditEvent]:
        """Returns the matching events. Refuses an invalid filter, since an unfiltered export would mislead."""
        given = valid(self)
        events = EventFilter(**given).applied_to(self.events)
        return events.filter(scenario__name=storable(given["scenario"])) if given.get("scenario") else events


def audit_log(request: PageRequest, name: str | None = None) -> HttpResponse:
    scenario, form = _filter(request, name)
    page = page_of(request, form.chosen())
    if scenario:
        return scenario_page(request, "audit/log.html", scenario, page=page, form=form)
    return render(request, "audit/log.html", {"page": page, "form": form})


def export(request: PageRequest, kind: str, name: str | None = None) -> StreamingHttpResponse:
    """Exports events oldest first, with every field that each hash covers."""
    events = _filter(request, name)[1].chosen()
    rows = (EventDocument.of(event).model_dump(mode="json") for event in oldest_first(events))
    if kind == "csv":
        body, content_type = csv_lines(COLUMNS, (list(row.values()) for row in rows)), "text/csv; charset=utf-8"
    else:
        body, content_type = _json_lines(rows), "application/json"
    headers = {"Content-Disposition": f'attachment; filename="audit.{kind}"'}
    return StreamingHttpResponse(body, content_type=content_type, headers=headers)


def _filter(request: PageRequest, name: str | None) -> tuple[Scenario | None, AuditFilter]:
    scenario = scenario_for(request.user, name) if name else None
    events = scenario.events.all() if scenario else visible_events(request.user)
    return scenario, AuditFilter(events, request.GET, by_scenario=scenario is None)


def _json_lines(rows: Iterable[object]) -> Iterator[str]:
    yield '{"events": ['
    for number, row in enumerate(rows):
        yield f"{',' if number else ''}\n{json.dumps(row)}"
    yield "\n]}\n"
