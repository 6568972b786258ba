"""Where a search begins, what it seeks and what it may spend, where these are not its scenario's defaults."""

from dataclasses import dataclass
from typing import Self

from evolution.core.content import Content
from evolution.core.errors import Invalid, suggestion
from evolution.core.review.diffs import altered_passages
from evolution.core.settings.models import TASK
from evolution.core.settings.parameters import MODEL
from evolution.core.text import shorten
from evolution.models import Run, Variant
from evolution.queries.review.authorship import proposals_alike
from evolution.queries.review.discussions import locked_passages
from evolution.queries.rollouts.deployments import declined_ids

DEFAULT_SCORE_LOSS = 0.02
LARGEST_BUDGET = 10**9


@dataclass(frozen=True)
class SearchOptions:
    variant: str = ""
    model: str = ""
    allowed_score_loss: float | None = None
    """The score that a cheaper variant may lose. None seeks a better score."""
    budget: int | None = None
    """Metric calls, in place of the scenario's `max_metric_calls`."""
    fix: int | None = None
    """The id of the failure mode to fix."""

    @classmethod
    def asked(
        cls,
        *,
        variant: str | None,
        model: str | None,
        cheaper: bool,
        within: float | None,
        budget: int | None,
        fix: int | None = None,
    ) -> Self:
        """Checks the options as the command, the API and the form name them."""
        if fix is not None and (cheaper or model):
            raise Invalid("A fix keeps the model and seeks no saving. Run those searches apart from it.")
        if budget is not None and not 1 <= budget <= LARGEST_BUDGET:
            raise Invalid(f"A budget is a number of metric calls, from 1 to {LARGEST_BUDGET:,}.")
        if within is not None and not cheaper:
            raise Invalid("`within` is the margin of a search for a cheaper variant, so ask for `cheaper` too.")
        if within is not None and not 0 <= within < 1:
            raise Invalid("The margin is a fraction, from 0 and under 1: write 0.02 for two points of score.")
        return cls(
            variant or "", model or "", DEFAULT_SCORE_LOSS if cheaper and within is None else within, budget, fix
        )

    @classmethod
    def of(cls, run: Run) -> Self:
        if run.seed_variant is None:
            return cls(allowed_score_loss=run.within, budget=run.own_budget, fix=run.fixes_id)
        model = run.seed_variant.parameters.get(MODEL, TASK)
        is_a_move = run.strategy == "auto" and model != run.start.parameters.get(MODEL, TASK)
        named = str(model) if is_a_move and run.settings.alternatives else ""
        return cls(run.seed_variant.name, named, run.within, run.own_budget, run.fixes_id)

    def beginning(self, live: Variant) -> tuple[Variant, Content]:
        """Returns the variant to begin from, and its content on the chosen model."""
        scenario = live.scenario
        source = scenario.variants.in_lineage().filter(name=self.variant).first() if self.variant else live
        if source is None:
            names = scenario.variants.in_lineage().values_list("name", flat=True)
            raise Invalid(f"{scenario} has no variant {self.variant!r}. {suggestion(self.variant, list(names))}")
        content = scenario.settings.on_model(source.content, self.model) if self.model else source.content
        if content.digest != live.digest:
            for variant in scenario.variants.filter(digest__in=[source.digest, content.digest]).exclude(pk=live.pk):
                require_undeclined(variant)
            if altered := altered_passages(live.components, content.components, locked_passages(scenario)):
                raise Invalid(
                    f"{source} alters a locked passage, so no search begins there: “{shorten(altered[0], 200)}”"
                )
        return source, content


def require_undeclined(variant: Variant) -> None:
    """Refuses a variant that people turned down, since its children would carry its change under new names."""
    alike = {variant.pk, *(proposal.variant_id for proposal in proposals_alike(variant))}
    if alike & declined_ids(variant.scenario):
        raise Invalid(f"{variant} was rejected or rolled back. To go on with it, propose it again from its proposal.")
