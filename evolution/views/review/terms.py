"""The part of the approval form that sets how a variant is rolled out."""

import re
from dataclasses import dataclass
from typing import Any

from django import forms

from evolution.core.guard.rollouts import Terms, most_cautious, traded_metrics
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning import Projection
from evolution.models import Proposal
from evolution.queries.review.approvals import terms_agreed
from evolution.queries.review.evidence import Comparison
from evolution.queries.review.projections import floors_of, live_projection, measured_live
from evolution.queries.review.trades import trade_at_todays_traffic
from evolution.views.base import valid


class TermsForm(forms.Form):
    traffic = forms.FloatField(label="Share of traffic", required=False)
    stages = forms.CharField(required=False)
    margin = forms.FloatField(required=False)

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        for metric in Metric:
            self.fields[metric] = forms.FloatField(label=f"The limit on {metric.label}", required=False)

    def clean_stages(self) -> list[float]:
        try:
            return [float(stage) for stage in re.findall(r"[^\s,;%]+", self.cleaned_data["stages"])]
        except ValueError:
            raise forms.ValidationError("Give percentages, such as 50, 100.") from None

    def arguments(self) -> dict[str, Any]:
        """Returns the rollout terms. An empty field sets no floor, and the projection sets any that has no field."""
        given = valid(self)
        floors = {metric: given[metric] for metric in Metric if metric in self.data}
        return {name: given[name] for name in self.base_fields} | {"floors": floors or None}


@dataclass(frozen=True)
class ProjectionRow:
    metric: Metric
    now: Projection | None
    projected: Projection | None
    floor: float | None


def terms_context(proposal: Proposal, evidence: list[Comparison]) -> dict[str, Any]:
    """Builds the terms form's context. A later approver starts from what the earlier ones agreed to."""
    guard, agreed = proposal.scenario.settings.guard, terms_agreed(proposal)
    projection = live_projection(proposal, evidence)
    terms = most_cautious(agreed) if agreed else Terms(floors=floors_of(proposal, projection))
    now = measured_live(proposal.scenario, proposal.replaces) if proposal.is_open else {}
    metrics, trade = dict.fromkeys([*guard.watched, *terms.floors]), trade_at_todays_traffic(proposal, evidence)
    accepted = trade.margin if trade else None
    return {
        "terms": terms,
        # A refused form keeps only the floors that were typed, and takes today's for the rest.
        "floors_shown": {metric.value: terms.floors.get(metric) for metric in metrics},
        "margin": terms.margin or guard.margins_allowing(accepted or 0)[Metric.PASS_RATE],
        "trade": trade,
        "moves_address": bool(trade) and _moves_address(proposal),
        "outlook": [
            ProjectionRow(each, now.get(each), projection.get(each), terms.floors.get(each)) for each in metrics
        ],
        "traded": traded_metrics(terms.floors, projection=projection, live=now),
        "has_basis": bool(projection or terms.floors),
    }


def _moves_address(proposal: Proposal) -> bool:
    models = (proposal.scenario.settings.task_model(each.content) for each in (proposal.replaces, proposal.variant))
    return len({model.url for model in models if model}) > 1
