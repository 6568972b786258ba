"""A proposal's list of edits: measuring them, and leaving out those that are unticked."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from evolution.core.errors import Invalid, Refusal, Stale
from evolution.core.roles import Permission
from evolution.models import Proposal
from evolution.queries.people.access import permissions_of, readable, require
from evolution.queries.review.edits import EditReview
from evolution.views.base import PageRequest, valid
from evolution.workflows.review.revisions import leave_out_edits
from evolution.workflows.search.measurements import measure_edits

LONGEST_NOTE = 500


class TicksForm(forms.Form):
    """Browsers send only the ticked boxes, so the form also says which ones it showed."""

    shown = forms.CharField(label="The list of edits")
    note = forms.CharField(required=False)

    def unticked(self) -> list[str]:
        kept = set(self.data.getlist("keep"))  # type: ignore[attr-defined]
        return [edit for edit in self.data.get("shown", "").split() if edit not in kept]


class MeasureForm(TicksForm):
    budget = forms.IntegerField(min_value=0, max_value=10**9)
    only_unticked = forms.BooleanField(required=False)
    last_run = forms.IntegerField(min_value=0)


def edits_context(request: PageRequest, proposal: Proposal) -> dict[str, Any]:
    review = EditReview(proposal)
    edits, effects, latest = review.listing.edits, review.effects.values(), review.latest
    # Numbers make a short address. They only set ticks, so nothing acts on one.
    unticked = {int(each) for each in request.GET.get("without", "").split("-") if each.isdecimal() and len(each) < 6}
    may = permissions_of(request.user, proposal.scenario) if proposal.is_open else ()
    context = {
        "review": review,
        "may_untick": Permission.AMEND in may and len(edits) > 1,
        "names_components": len(proposal.variant.components) > 1,
        "unticked": unticked,
        "edit_note": request.GET.get("note", ""),
        "is_unfolded": "without" in request.GET or bool(latest and latest.is_active),
        "has_seen_problems": any(effect.seen for effect in effects),
    }
    if (
        Permission.RUN in may
        and proposal.scenario.settings.evolution.can_evaluate
        and (not latest or latest.is_finished)
    ):
        try:
            plan = review.plan(budget=review.usual_budget)
        except Refusal as refusal:
            context["ablation_obstacle"] = str(refusal)
        else:
            known = [review.effects.get(edit.id) for edit in plan.contents]
            adds_nothing = not plan.calls and all(each and each.problems >= len(plan.problems) for each in known)
            if not adds_nothing:
                context["ablation"] = plan
            elif not plan.has_every_problem:
                context["ablation_obstacle"] = f"More problems would take over {review.usual_budget:,} calls."
    return context


@require_POST
def measure(request: PageRequest, pk: int) -> HttpResponse:
    proposal, form = readable(request.user, Proposal, pk), MeasureForm(request.POST)
    require(request.user, Permission.RUN, proposal.scenario)
    with _refusals_as_messages(request):
        given = valid(form)
        if given["only_unticked"] and not form.unticked():
            raise Invalid("Untick the edits that you want to measure.")
        edits = form.unticked() if given["only_unticked"] else None
        measure_edits(
            actor=request.user, proposal=proposal, budget=given["budget"], edits=edits, last_run=given["last_run"]
        )
        return redirect(_as_filled_in(proposal, form) + "#edits")
    return redirect(_as_filled_in(proposal, form))


@require_POST
def leave_out(request: PageRequest, pk: int) -> HttpResponse:
    proposal, form = readable(request.user, Proposal, pk), TicksForm(request.POST)
    require(request.user, Permission.AMEND, proposal.scenario)
    with _refusals_as_messages(request):
        note = valid(form)["note"]
        return redirect(leave_out_edits(actor=request.user, proposal=proposal, edits=form.unticked(), note=note))
    return redirect(_as_filled_in(proposal, form))


@contextmanager
def _refusals_as_messages(request: PageRequest) -> Iterator[None]:
    try:
        yield
    except (Invalid, Stale) as refusal:
        messages.error(request, str(refusal))


def _as_filled_in(proposal: Proposal, form: TicksForm) -> str:
    """Returns the proposal's address with the form's ticks and note, so that neither is lost."""
    unticked = set(form.unticked())
    query = {
        "without": "-".join(str(each.number) for each in EditReview(proposal).listing.edits if each.id in unticked)
    }
    query |= {"note": note[:LONGEST_NOTE]} if (note := form.data.get("note")) else {}
    return reverse("proposal", args=[proposal.pk], query=query)
