"""Proposing a change by hand, or editing a proposal."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.core import signing
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from evolution.core.content import Content, ParameterValue
from evolution.core.errors import Invalid, Stale
from evolution.core.review.rebasing import Clash, Merged, rebase
from evolution.core.roles import Permission
from evolution.core.settings.parameters import Parameter
from evolution.models import Deployment, Proposal, Variant
from evolution.queries.estimates import Estimates
from evolution.queries.people.access import readable, require, scenario_for
from evolution.queries.rollouts.deployments import current_deployment
from evolution.views.base import PageRequest, TextArea, deployment_seen, refusals_on, scenario_page, status_of
from evolution.workflows.review.proposals import edited, propose_change
from evolution.workflows.review.revisions import edit_proposal

DRAFT_SALT = "proposal draft"


class ChangeForm(forms.Form):
    """A field for each of a variant's components and declared parameters."""

    def __init__(self, variant: Variant, data: Any = None) -> None:
        super().__init__(data, label_suffix="")
        self.variant = variant
        for name in variant.scenario.settings.editable(variant.components):
            text = variant.components[name]
            rows = min(max(text.count("\n") + len(text) // 120 + 4, 8), 30)
            self.fields[f"component:{name}"] = TextArea(label=name, initial=text, required=False, rows=rows)
        values = variant.scenario.settings.with_explicit_model(variant.content).parameters
        for name, declared in variant.scenario.settings.all_parameters.items():
            field = self.fields[f"parameter:{name}"] = _parameter_field(declared)
            field.label, field.initial, field.required = name, values.get(name), False
        self.fields["note"] = forms.CharField(label="Why this change?", widget=forms.Textarea({"rows": 2}))

    def changes(self) -> Content:
        changes = Content()
        for key, value in self.cleaned_data.items():
            kind, _, name = key.partition(":")
            if kind == "component" and value != self.fields[key].to_python(self.variant.components[name]):
                has_crlf = "\r\n" in self.variant.components[name]
                changes.components[name] = value.replace("\n", "\r\n") if has_crlf else value
            elif kind == "parameter" and value not in (None, "", self.variant.parameters.get(name)):
                changes.parameters[name] = int(value) if isinstance(value, float) and value.is_integer() else value
        return changes


def propose(request: PageRequest, name: str) -> HttpResponse:
    """Shows and takes the form. It is always read against the deployment that it was filled in for."""
    scenario = scenario_for(request.user, name, Permission.PROPOSE)
    current = current_deployment(scenario)
    seen = scenario.deployments.filter(number=deployment_seen(request)).first() if request.POST else current
    if seen is None:
        raise Stale("The form names a deployment that this scenario does not have. Load the page again.")
    form, draft = ChangeForm(seen.stable, request.POST or None), _draft_sent(request)
    if form.is_valid():
        with refusals_on(form):
            changes, note = form.changes(), form.cleaned_data["note"]
            if seen != current:
                typed = edited(seen.stable, changes)
                unsettled = draft.edited(typed).clashes if draft else []
                merged = rebase(typed, made_to=seen.stable.content, onto=current.stable.content, unsettled=unsettled)
                merged = merged.keeping_added_lines()
                return _proposal_form(request, _rebased_form(current, merged.content, note), current, merged)
            began = timezone.now()
            proposal = propose_change(
                actor=request.user, scenario=scenario, changes=changes, note=note, deployment=seen.number, draft=draft
            )
            return _to_proposal(request, proposal, began)
    return _proposal_form(request, form, seen, draft)


def _rebased_form(current: Deployment, content: Content, note: str) -> ChangeForm:
    data = {f"component:{name}": text for name, text in content.components.items()}
    data |= {f"parameter:{name}": str(value) for name, value in content.parameters.items()}
    form = ChangeForm(current.stable, data | {"note": note})
    text = (
        f"What is served changed while you were editing, and {current.stable} is live. "
        "Your edit has been laid over it below. Check the result, and send it again."
    )
    form.add_error(None, forms.ValidationError(text, code=str(Stale.status)))
    return form


def _proposal_form(
    request: PageRequest, form: ChangeForm, deployment: Deployment, draft: Merged | None
) -> HttpResponse:
    """Renders the form. A draft with clashes travels in it, so that sending it again does not settle them."""
    clashes = draft.clashes if draft else []
    return scenario_page(
        request,
        "proposals/new.html",
        deployment.scenario,
        form=form,
        deployment=deployment,
        clashes=clashes,
        draft=signing.dumps(asdict(draft), salt=DRAFT_SALT, compress=True) if draft and clashes else "",
        status=status_of(form),
    )


def _draft_sent(request: PageRequest) -> Merged | None:
    if not (signed := request.POST.get("draft")):
        return None
    try:
        draft = signing.loads(signed, salt=DRAFT_SALT)
    except signing.BadSignature:
        raise Invalid("The form was damaged. Copy your text, and load the page again.") from None
    return Merged(Content(**draft["content"]), [Clash(**clash) for clash in draft["clashes"]])


def edit(request: PageRequest, pk: int) -> HttpResponse:
    proposal = readable(request.user, Proposal, pk)
    require(request.user, Permission.AMEND, proposal.scenario)
    form = ChangeForm(proposal.variant, request.POST or None)
    if form.is_valid():
        with refusals_on(form):
            note, began = form.cleaned_data["note"], timezone.now()
            return _to_proposal(
                request, edit_proposal(actor=request.user, proposal=proposal, changes=form.changes(), note=note), began
            )
    return scenario_page(
        request,
        "proposals/edit.html",
        proposal.scenario,
        estimates=Estimates.like(proposal.fix_run, proposal.scenario),
        form=form,
        proposal=proposal,
        status=status_of(form),
    )


def _to_proposal(request: PageRequest, proposal: Proposal, began: datetime) -> HttpResponse:
    if proposal.created_at < began:
        messages.info(request, f"Proposal {proposal.pk} had this very text already. Your name and note are now on it.")
    return redirect(proposal)


def _parameter_field(declared: Parameter) -> forms.Field:
    options: list[ParameterValue] = [True, False] if isinstance(declared.value, bool) else declared.choices
    if options:
        by_text = {str(option): option for option in options}
        return forms.TypedChoiceField(choices=[(text, text) for text in by_text], coerce=by_text.__getitem__)
    if isinstance(declared.value, str):
        return forms.CharField(strip=False)
    return forms.FloatField(min_value=declared.min, max_value=declared.max)
