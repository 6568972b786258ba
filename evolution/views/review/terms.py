"""The part of the approval form that sets how a variant is rolled out. Rates are percentages here, and only here."""

import re
from dataclasses import dataclass
from typing import Any

from django import forms

from evolution.core.guard.rollouts import ALL_TRAFFIC, most_cautious, traded_metrics
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.values import Projection
from evolution.queries.review.approvals import terms_agreed
from evolution.queries.review.projections import Outlook
from evolution.views.base import valid

# Offered where traffic is too thin for a canary to be the default.
USUAL_STAGES = [50, ALL_TRAFFIC]


class PercentField(forms.FloatField):
    """Takes a percentage and gives a fraction. One under `least` was probably meant as a fraction, and is refused."""

    def __init__(self, label: str, *, least: float = 0, most: float = 100) -> None:
        super().__init__(label=label, required=False, min_value=0, max_value=most)
        self.least = least

    def clean(self, value: Any) -> float | None:
        percent: float | None = super().clean(value)
        if percent and percent < self.least:
            raise forms.ValidationError(f"This is a percentage: type {percent * 100:g} for {percent * 100:g}%.")
        return percent and round(percent / 100, 12)


class TermsForm(forms.Form):
    is_staged = forms.NullBooleanField()
    traffic = forms.FloatField(label="Share of traffic", required=False)
    stages = forms.CharField(label="The shares of sessions", required=False)
    margin_percent = PercentField("The drop in pass rate", least=0.1, most=99)

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        for metric in Metric:
            label = f"The limit on {metric.label}"
            self.fields[field_name(metric)] = (
                PercentField(label, least=1 if metric.higher_is_better else 0)
                if metric.is_rate
                else forms.FloatField(label=label, required=False)
            )

    def clean_stages(self) -> list[float]:
        is_staged, typed = self.cleaned_data["is_staged"], self.cleaned_data["stages"].strip(" ,;%")
        if is_staged is False or not (is_staged or typed):
            return []
        try:
            return [float(stage) for stage in re.split(r"[\s,;%]+", typed)]
        except ValueError:
            raise forms.ValidationError("Give percentages, such as 50, 100.") from None

    def arguments(self) -> dict[str, Any]:
        """Returns the rollout terms. An empty field sets no floor, and the projection sets any that has no field."""
        given = valid(self)
        floors = {metric: given[name] for metric in Metric if (name := field_name(metric)) in self.data}
        shares = {"traffic": given["traffic"], "stages": given["stages"]}
        return shares | {"margin": given["margin_percent"], "floors": floors or None}


def field_name(metric: Metric) -> str:
    return f"{metric}_percent" if metric.is_rate else metric


@dataclass(frozen=True)
class Limit:
    metric: Metric
    now: Projection | None
    projected: Projection | None
    floor: float | None

    @property
    def name(self) -> str:
        return field_name(self.metric)

    @property
    def typed(self) -> float | None:
        return self.floor * 100 if self.floor and self.metric.is_rate else self.floor


def terms_context(outlook: Outlook) -> dict[str, Any]:
    """Builds the terms form's context. A later approver starts from what the earlier ones agreed to."""
    guard, agreed, projection = outlook.scenario.settings.guard, terms_agreed(outlook.proposal), outlook.projection
    terms = most_cautious(agreed, guard) if agreed else outlook.suggested_terms
    now, is_staged = outlook.live if outlook.proposal.is_open else {}, terms.traffic < ALL_TRAFFIC
    # Once there is traffic, a metric that it does not report needs no limit.
    reported = [each for each in guard.watched if each in now or each in projection or not now]
    metrics = dict.fromkeys([*reported, *terms.floors])
    return {
        "is_staged": is_staged,
        "stages": ", ".join(f"{each:g}" for each in ([terms.traffic, *terms.stages] if is_staged else USUAL_STAGES)),
        "margin_percent": 100 * terms.margins(guard)[Metric.PASS_RATE],
        "floors": terms.floors,
        "limits": [Limit(each, now.get(each), projection.get(each), terms.floors.get(each)) for each in metrics],
        "traded": traded_metrics(terms.floors, projection=projection, live=now),
    }
