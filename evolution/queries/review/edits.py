"""A proposal's edits, each with where it came from and what leaving it out does to the score."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from evolution.core.content import Content
from evolution.core.errors import Invalid, Refusal
from evolution.core.problems import Split
from evolution.core.review.ablation import EditEffect, reach_of, verdict_on
from evolution.core.review.edit_lists import ContentEdit, EditList, list_edits
from evolution.core.search.state import BETWEEN_MODES
from evolution.core.settings.parameters import MODEL
from evolution.core.spending import CostEstimate
from evolution.core.statistics import Estimate, PairedChange, paired_change
from evolution.core.text import digest
from evolution.models import Proposal, Purpose, Run, Scorecard, Setup, Variant
from evolution.queries.estimates import Estimates
from evolution.queries.review.blame import Failure, Source, sources_of
from evolution.queries.search.archive import score_table
from evolution.queries.search.plans import current_setup, plan_like
from evolution.queries.search.seal import count_seen, held_back_ids

# One run's limits, which keep it quick to plan on every visit to the page.
MOST_EDITS_MEASURED = 50
MOST_PROBLEMS = 1000


@dataclass(frozen=True)
class Effect:
    """The change in score from leaving one edit out of a proposal."""

    run: Run
    variant: str
    """The name of the variant that lacks the edit."""
    split: Split
    result: PairedChange | None
    verdict: EditEffect | None
    errors: int
    """Problems that are left out, for an error on either side."""
    seen: int
    """How many of the problems a search had seen."""

    @property
    def problems(self) -> int:
        return len(self.run.problems(self.split))

    @property
    def gain(self) -> Estimate | None:
        """What the edit itself does to the score, so that one which harms has a negative figure."""
        if self.result is None:
            return None
        change = self.result.change
        value, low, high = (each and -each for each in (change.value, change.high, change.low))
        return Estimate(value or 0, low, high, change.n)


@dataclass(frozen=True)
class ShownEdit:
    edit: ContentEdit
    sources: list[Source]
    effect: Effect | None
    is_fixed: bool
    """Whether it changes code that the runner executes, which only the operator's files may do."""


@dataclass(frozen=True)
class AblationPlan:
    """The edits and problems that a budget can measure."""

    contents: dict[ContentEdit, Content]
    """The proposal without each edit."""
    postponed: int
    """How many more edits were wanted."""
    split: Split
    problems: list[int]
    has_every_problem: bool
    calls: int
    estimate: CostEstimate
    """An estimate, from each model's calls so far."""


class EditReview:
    """What is known about a proposal's edits. Each part is read once."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal, self.scenario = proposal, proposal.scenario

    @cached_property
    def listing(self) -> EditList:
        before, after = self.proposal.replaces.content, self.proposal.variant.content
        return list_edits(before, after, self.scenario.settings.kinds_of(before.components | after.components))

    @cached_property
    def shown(self) -> list[ShownEdit]:
        edits = self.listing.edits
        sources = sources_of(edits, before=self.proposal.replaces, after=self.proposal.variant)
        return [ShownEdit(edit, sources[edit.id], self.effects.get(edit.id), self.is_fixed(edit)) for edit in edits]

    @property
    def failure_modes(self) -> list[str]:
        names = (each.failure_mode.split(BETWEEN_MODES) for edit in self.shown for each in edit.sources)
        return list(dict.fromkeys(name for each in names for name in each if name))

    @cached_property
    def failures(self) -> list[Failure]:
        """Lists the failures that its edits were written for, once for each problem."""
        found = (failure for edit in self.shown for source in edit.sources for failure in source.failures)
        return list({failure.problem.pk: failure for failure in found}.values())

    def is_fixed(self, edit: ContentEdit) -> bool:
        return edit.kind != "parameter" and not self.scenario.settings.editable([edit.name])

    def chosen(self, ids: Collection[str]) -> list[ContentEdit]:
        """Returns the edits with these ids. Raises a refusal if one of them cannot be left out."""
        edits = self.listing.named(ids)
        for edit in filter(self.is_fixed, edits):
            raise Invalid(
                f"The runner may execute {edit.name}, so it changes only by the scenario's files on the server."
            )
        return edits

    @cached_property
    def runs(self) -> list[Run]:
        """The runs that measured its edits, newest first."""
        return list(self.proposal.runs.filter(purpose=Purpose.EDITS).select_related("setup"))

    @property
    def latest(self) -> Run | None:
        return self.runs[0] if self.runs else None

    @cached_property
    def _current_setup(self) -> str:
        return digest(current_setup(self.scenario, like=self.proposal.fix_run))

    @cached_property
    def is_outdated(self) -> bool:
        """Says whether an open proposal's edits were measured on another setup than the scenario has now."""
        if not (self.proposal.is_open and self.latest and self.latest.setup):
            return False
        try:
            return self.latest.setup.digest != self._current_setup
        except Refusal:
            return True

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """Gives each edit's largest complete measurement, by its id. Those that are out of date are dropped."""
        if self.latest is None or self.is_outdated:
            return {}
        runs = [run for run in self.runs if run.setup_id == self.latest.setup_id]
        variants = {self.proposal.variant_id, *(pk for run in runs for pk in run.left_out.values())}
        cards = {
            card.variant_id: card
            for card in Scorecard.objects.filter(setup=self.latest.setup_key, variant__in=variants)
        }
        whole, ids = cards.get(self.proposal.variant_id), {edit.id for edit in self.listing.edits}
        found: dict[str, tuple[Run, PairedChange | None]] = {}
        for run in sorted(runs, key=lambda run: -len(run.problems(_split_of(run)))):
            problems = np.array(run.problems(_split_of(run)), dtype=np.int64)
            for edit in (run.left_out.keys() & ids) - found.keys():
                card = cards.get(run.left_out[edit])
                if whole and card and whole.has_tried(problems) and card.has_tried(problems):
                    scores = np.array([whole.row(problems), card.row(problems)])
                    paired = scores[:, ~np.isnan(scores).any(axis=0)]
                    found[edit] = run, paired_change(*paired.tolist()) if paired.size else None
        seen = {run: count_seen(run, run.problems(_split_of(run))) for run in {run for run, _ in found.values()}}
        names = dict(self.scenario.variants.filter(pk__in=variants).values_list("pk", "name"))
        return {
            edit: Effect(
                run,
                names[run.left_out[edit]],
                _split_of(run),
                result,
                verdict_on(result, among=len(found)) if result else None,
                errors=len(run.problems(_split_of(run))) - (result.change.n if result else 0),
                seen=seen[run],
            )
            for edit, (run, result) in found.items()
        }

    @property
    def usual_budget(self) -> int:
        return self.scenario.settings.evolution.gepa.max_metric_calls

    def plan(self, *, budget: int, ids: Collection[str] | None = None) -> AblationPlan:
        """Plans to measure these edits. By default it takes those with no result yet or, failing that, all."""
        if not self.scenario.settings.evolution.can_evaluate:
            raise Invalid("Measuring takes a task model, and this scenario has none.")
        free = [edit for edit in self.listing.edits if not self.is_fixed(edit)] if ids is None else self.chosen(ids)
        known = {edit: effect.result.change.n for edit, effect in self.effects.items() if effect.result}
        wanted = [edit for edit in free if ids is None and edit.id not in known] or free
        if not wanted:
            raise Invalid("There is no edit to measure.")
        wanted.sort(key=lambda edit: known.get(edit.id, 0))
        split, problems = self._problems()
        contents = {edit: self.listing.without([edit]) for edit in wanted[:MOST_EDITS_MEASURED]}
        digests = [content.digest for content in contents.values()]
        stored = dict(self.scenario.variants.filter(digest__in=digests).values_list("digest", "pk"))
        setup = Setup.objects.filter(digest=self._current_setup).values_list("pk", flat=True).first()
        variants = [self.proposal.variant_id, *(stored.get(each, 0) for each in digests)]
        unscored = np.isnan(score_table(setup or 0, variants, problems))
        # Leaving out either of two equal lines gives one variant, which is paid for once.
        unscored[1:][[digests.index(each) < place for place, each in enumerate(digests)]] = False
        reach = reach_of(unscored, budget)
        calls = unscored[: reach.edits + 1, : reach.problems].sum(axis=1).tolist()
        return AblationPlan(
            contents={edit: contents[edit] for edit in wanted[: reach.edits]},
            postponed=len(wanted) - reach.edits,
            split=split,
            problems=problems[: reach.problems],
            has_every_problem=reach.problems == len(problems),
            calls=reach.calls,
            estimate=self._estimate(zip([self.proposal.variant.content, *contents.values()], calls, strict=False)),
        )

    def _estimate(self, calls: Iterable[tuple[Content, int]]) -> CostEstimate:
        """Estimates the cost of each content's calls. One that leaves out a change of model costs what live does."""
        proposal, counts = self.proposal, Counter[Variant]()
        for content, count in calls:
            is_on_its_model = content.parameters.get(MODEL) == proposal.variant.parameters.get(MODEL)
            counts[proposal.variant if is_on_its_model else proposal.replaces] += count
        each = (Estimates.like(proposal.fix_run, self.scenario, variant).of(count) for variant, count in counts.items())
        return reduce(add, each)

    def _problems(self) -> tuple[Split, list[int]]:
        """Lists problems in a fixed order that ignores their scores. Those that searches held back come first."""
        for split in (Split.VALIDATION, Split.TRAIN):
            problems = self.scenario.problems.in_split(split).order_by("digest").values_list("pk", flat=True)
            if fix := self.proposal.fix_run:
                own = plan_like(fix, self.scenario).splits[split]
                problems = self.scenario.problems.filter(pk__in=own).values_list("pk", flat=True)
            if found := list(problems[:MOST_PROBLEMS]):
                held_back = held_back_ids(self.scenario)
                return split, sorted(found, key=lambda problem: problem not in held_back)
        raise Invalid("Edits are measured on validation or training problems, and this scenario has none.")


def _split_of(run: Run) -> Split:
    return next(split for split in Split if run.problems(split))
