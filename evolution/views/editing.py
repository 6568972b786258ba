"""Proposing a change by hand."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect

from evolution.core.content import Content, ParameterValue
from evolution.core.errors import Invalid, Stale
from evolution.core.parameters import Parameter
from evolution.core.roles import Permission
from evolution.models import Variant
from evolution.queries.access import scenario_for
from evolution.queries.deployments import current_deployment
from evolution.views.base import PageRequest, deployment_seen, scenario_page
from evolution.workflows.proposals import propose_change


class ChangeForm(forms.Form):
    """A field for each of a variant's components and declared parameters."""

    def __init__(self, variant: Variant, data: Any = None) -> None:
        super().__init__(data, label_suffix="")
        self.variant = variant
        for name, text in variant.components.items():
            widget = forms.Textarea({"rows": min(max(text.count("\n") + 4, 8), 30), "class": "code"})
            self.fields[f"component:{name}"] = forms.CharField(
                label=name, initial=text, strip=False, required=False, widget=widget
            )
        for name, declared in variant.scenario.settings.parameters.items():
            field = self.fields[f"parameter:{name}"] = _parameter_field(declared)
            field.label, field.initial, field.required = name, variant.parameters.get(name), False
        self.fields["note"] = forms.CharField(label="Why this change?", widget=forms.Textarea({"rows": 2}))

    def changes(self) -> Content:
        changes = Content()
        for key, value in self.cleaned_data.items():
            kind, _, name = key.partition(":")
            if kind == "component" and _lines(value) != _lines(self.variant.components[name]):
                changes.components[name] = _lines(value)
            elif kind == "parameter" and value not in (None, "", self.variant.parameters.get(name)):
                changes.parameters[name] = int(value) if isinstance(value, float) and value.is_integer() else value
        return changes


def propose(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name, Permission.PROPOSE)
    deployment = current_deployment(scenario)
    form = ChangeForm(deployment.stable, request.POST or None)
    status = Invalid.status if form.is_bound else 200
    if form.is_valid():
        try:
            proposal = propose_change(
                actor=request.user,
                scenario=scenario,
                changes=form.changes(),
                note=form.cleaned_data["note"],
                deployment=deployment_seen(request),
            )
            return redirect(proposal)
        except (Invalid, Stale) as refusal:
            # Shown on the form, so that the edit is not lost.
            form.add_error(None, str(refusal))
            status = refusal.status
    return scenario_page(request, "proposals/new.html", scenario, form=form, deployment=deployment, status=status)


def _parameter_field(declared: Parameter) -> forms.Field:
    options: list[ParameterValue] = [True, False] if isinstance(declared.value, bool) else declared.choices
    if options:
        by_text = {str(option): option for option in options}
        return forms.TypedChoiceField(choices=[(text, text) for text in by_text], coerce=by_text.__getitem__)
    if isinstance(declared.value, str):
        return forms.CharField(strip=False)
    return forms.FloatField(min_value=declared.min, max_value=declared.max)


def _lines(text: str) -> str:
    """Browsers send every line break in a text area as CRLF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")
