"""Who or what wrote each edit of a change and each line that has served, and the failures that they were for."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from django.db.models import F, Prefetch

from evolution.core.content import Content, ParameterValue
from evolution.core.errors import NotFound
from evolution.core.review.blame import Blame, Block, blame, wrote
from evolution.core.review.edit_lists import ContentEdit, list_edits
from evolution.core.search.lineage import ancestry
from evolution.core.search.state import TriedEdit
from evolution.models import Decision, Deployment, Evaluation, Problem, Proposal, Run, Step, TraceUse, Variant
from evolution.queries.review.approvals import counted_approvals
from evolution.queries.scenarios.lineage import parent_ids

# A search may come upon such a variant later, but did not write it.
NOT_BY_A_STEP = (Variant.Origin.BASELINE, Variant.Origin.HAND, Variant.Origin.FILE, Variant.Origin.REBASE)


@dataclass(frozen=True)
class Failure:
    """A problem that a step's parent failed, in an evaluation or else in served traffic."""

    problem: Problem
    score: float | None
    output: str
    feedback: str
    evaluation: int | None = None
    score_after: float | None = None
    """That of the step's child, with all of its edits."""


@dataclass(frozen=True)
class Source:
    """The variant in which an edit first appeared."""

    variant: Variant
    step: Step | None = None
    proposal: Proposal | None = None
    """The first that proposed the variant."""
    failures: list[Failure] = field(default_factory=list)
    is_specific: bool = False
    """Whether the failures were named for this edit. Otherwise they are all that its rewrite was shown."""
    failure_mode: str = ""
    made_from: int | None = None
    """The problem that a worked example was made from."""
    erased: int = 0
    sealed: int = 0
    """How many more failures are of problems that have since moved to the test split, and so are not shown."""

    @property
    def is_revision(self) -> bool:
        return self.step is not None and self.step.run.kind == Run.Kind.REVISE

    @property
    def author(self) -> str | None:
        """Names whoever wrote it by hand. They may have typed a variant that was first made for measuring."""
        is_typed = self.step is None and self.variant.origin in (Variant.Origin.HAND, Variant.Origin.SUBSET)
        return self.proposal.author if self.proposal and is_typed else None


def sources_of(edits: Sequence[ContentEdit], *, before: Variant, after: Variant) -> dict[str, list[Source]]:
    """Traces the edits that make `after` of `before`, which may be any two variants. The keys are the edits' ids."""
    proposals = list(
        Proposal.objects.filter(scenario=after.scenario_id).only("variant", "follows", "author").order_by("id")
    )
    variants, writers = _writers(edits, before, after, _parents(after, proposals))
    steps = _Steps({pk for found in writers.values() for pk in found if variants[pk].origin not in NOT_BY_A_STEP})
    written = {(edit.id, pk): steps.that_wrote(edit, child=pk) for edit in edits for pk in writers[edit.id]}
    failures = _failures({step for step, _ in written.values() if step})
    first_proposals = {each.variant_id: each for each in reversed(proposals)}

    def source(edit: ContentEdit, writer: int) -> Source:
        step, tried = written[edit.id, writer]
        named = tried.problems if tried else []
        found = [each for each in failures[step.pk] if not named or each.problem.pk in named] if step else []
        return Source(
            variants[writer],
            step,
            first_proposals.get(writer),
            failures=[each for each in found if each.problem.input and not each.problem.in_test],
            is_specific=bool(named),
            failure_mode=tried.failure_mode if tried else "",
            made_from=named[0] if named and step and edit.kind == "example" and not step.minibatch else None,
            erased=sum(not each.problem.input for each in found),
            sealed=sum(each.problem.in_test for each in found),
        )

    return {edit.id: [source(edit, writer) for writer in writers[edit.id]] for edit in edits}


def _writers(
    edits: Sequence[ContentEdit], before: Variant, after: Variant, parents: defaultdict[int, list[int]]
) -> tuple[dict[int, Variant], dict[str, list[int]]]:
    """Blames the variants between two, and gives them with each edit's writers. Words that only moved have none."""
    known = ancestry(parents, before.pk, short_of={after.pk})
    between = ancestry(parents, after.pk, short_of=known)
    variants = Variant.objects.in_bulk(between.union([before.pk], *(parents[pk] for pk in between)))

    def birth(pk: int) -> tuple[int, ...]:
        # One that was first made for measuring may be older than the parent that it got on joining the lineage.
        was_measured = pk not in known and variants[pk].origin == Variant.Origin.SUBSET
        return max((pk,), (*birth(parents[pk][0]), pk)) if was_measured and parents[pk] else (pk,)

    # Content that is reached again gains a parent, which may be its own descendant.
    earlier = {pk: [each for each in parents[pk] if birth(each) < birth(pk)] for pk in variants.keys() - known}
    names = {name for edit in edits for name in (edit.name, *edit.tied)}
    contents = {
        pk: Content({name: each.components[name] for name in names & each.components.keys()}, each.parameters)
        for pk, each in variants.items()
    }
    found = blame(contents, earlier, after.scenario.settings.kinds_of(names))
    writers = {edit.id: found[after.pk].writers(edit, base=found[before.pk]) for edit in edits}
    mover = [after.pk] if earlier[after.pk] == [before.pk] else []
    return variants, {key: [pk for pk in each if pk not in known] or mover for key, each in writers.items()}


def _parents(variant: Variant, proposals: Sequence[Proposal]) -> defaultdict[int, list[int]]:
    """Returns the lineage, in which a rebased variant also descends from the one whose change it carries."""
    parents, variants = parent_ids(variant.scenario), {each.pk: each.variant_id for each in proposals}
    for each in proposals:
        if each.follows_id and variants[each.follows_id] not in (each.variant_id, *parents[each.variant_id]):
            parents[each.variant_id].append(variants[each.follows_id])
    return parents


class _Steps:
    """The steps of the runs that made some variants."""

    def __init__(self, children: Collection[int]) -> None:
        steps = Step.objects.filter(run__in=Step.objects.filter(child__in=children).values("run"), other_parent=None)
        runs = Prefetch("run", Run.objects.defer("splits", "holdout", "cycle"))
        latest_first = steps.defer("request", "reply", "new_text").prefetch_related(runs).order_by("-id")
        self.by_child = {step.child_id: step for step in latest_first}
        self.by_edit = {(step.run_id, key): step for step in latest_first for key in _tried(step)}

    def that_wrote(self, edit: ContentEdit, *, child: int) -> tuple[Step | None, TriedEdit | None]:
        """Returns the step, and what it recorded of the edit."""
        if (step := self.by_child.get(child)) is None or edit.passage is None:
            return step, None
        # A step that reflects on nothing may only be putting together the edits of earlier ones.
        step = step if step.minibatch else self.by_edit.get((step.run_id, edit.passage.key), step)
        return step, _tried(step).get(edit.passage.key)


def _tried(step: Step) -> dict[str, TriedEdit]:
    edits = (TriedEdit(**each) for each in step.state.get("edits", []))
    return {each.key: each for each in edits if each.problems or each.failure_mode}


def _problems_of(step: Step) -> list[int]:
    return step.minibatch or list(dict.fromkeys(chain.from_iterable(each.problems for each in _tried(step).values())))


def _failures(steps: Collection[Step]) -> dict[int, list[Failure]]:
    """Lists the failures that each step reflected on, those that its child mended first. An error is a failure too."""
    problems = Problem.objects.in_bulk({pk for step in steps for pk in _problems_of(step)})
    variants = {each for step in steps for each in (step.parent_id, step.child_id)}
    evaluations: dict[tuple[int | None, int | None], list[Evaluation]] = defaultdict(list)
    for each in Evaluation.objects.filter(problem__in=problems, variant__in=variants, sample=0).defer("transcript"):
        evaluations[each.variant_id, each.setup_id].append(each)
    uses = TraceUse.objects.filter(step__run__in={step.run_id for step in steps}, problem__in=problems)
    served = {
        (use.step_run, use.step_parent, use.problem_id): Failure(
            problems[use.problem_id], use.score, use.trace.output, use.trace.feedback
        )
        for use in uses.annotate(step_run=F("step__run"), step_parent=F("step__parent")).select_related("trace")
    }

    def results(step: Step, variant: int | None) -> dict[int, Evaluation]:
        # A run uses any run's scores, but only its own errors. Of the two, the step saw whichever came first.
        found = reversed(evaluations[variant, step.run.setup_id])
        return {each.problem_id: each for each in found if not each.error or each.run_id == step.run_id}

    def failed(step: Step) -> list[Failure]:
        before, after = results(step, step.parent_id), results(step, step.child_id)
        run = {
            pk: Failure(problems[pk], each.score, each.output, each.error or each.feedback, each.pk)
            for pk, each in before.items()
        }
        shown = filter(
            None, (served.get((step.run_id, step.parent_id, pk)) or run.get(pk) for pk in _problems_of(step))
        )
        found = [
            replace(each, score_after=after[each.problem.pk].score) if each.problem.pk in after else each
            for each in shown
            if each.score is None or each.score < step.run.search.perfect_score
        ]
        return sorted(found, key=lambda each: (each.score or 0) - (each.score_after or 0))

    return {step.pk: failed(step) for step in steps}


@dataclass(frozen=True)
class Version:
    """A variant, and the proposal that put it in place of the version before. The first baseline has none."""

    variant: Variant
    proposal: Proposal | None = None

    @cached_property
    def approvals(self) -> list[Decision]:
        """Those that counted when it was deployed."""
        return counted_approvals(self.proposal) if self.proposal else []


@dataclass(frozen=True)
class Reason:
    """The edits by which a version wrote a block, each with its sources."""

    version: Version
    edits: list[tuple[ContentEdit, list[Source]]]


class LineHistory:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.versions = variant, versions_up_to(variant)
        names = {name for version in self.versions for name in version.variant.components}
        self._kinds = variant.scenario.settings.kinds_of(names)

    @cached_property
    def _blame(self) -> Blame:
        contents = dict(enumerate(version.variant.content for version in self.versions))
        return blame(contents, {number: [number - 1] for number in contents if number}, self._kinds)[len(contents) - 1]

    @property
    def blocks(self) -> list[Block]:
        return self._blame.blocks

    @property
    def parameters(self) -> list[tuple[str, ParameterValue, Version]]:
        """Lists each parameter with its value, and the version since which it has had that."""
        values = self.variant.parameters
        return [(name, values[name], self.versions[self._blame.set_by[name]]) for name in values]

    def reasons_for(self, block: Block) -> list[Reason]:
        """Traces a block to the failures that it was written for, the latest version first."""
        reasons = []
        for number, pieces in reversed(block.written.items()):
            if (proposal := self.versions[number].proposal) is None:
                continue
            before, after = proposal.replaces, proposal.variant
            listed = list_edits(before.content, after.content, self._kinds).edits
            edits = [edit for edit in listed if any(wrote(edit, piece) for piece in pieces)]
            sources = sources_of(edits, before=before, after=after)
            reasons.append(Reason(self.versions[number], [(edit, sources[edit.id]) for edit in edits]))
        return reasons


def versions_up_to(variant: Variant) -> list[Version]:
    """Follows approvals back to the first baseline, and lists them oldest first.

    Each step goes to the variant that a proposal replaced, so whatever was rolled back in between is passed over.
    """
    scenario, chain, wanted = variant.scenario, [], variant.pk
    deployments = scenario.deployments.filter(kind__in=[Deployment.Kind.PROMOTION, Deployment.Kind.BASELINE])
    for served, proposal, replaced in deployments.values_list("variant", "proposal", "proposal__replaces"):
        if served == wanted:
            chain.append(proposal)
            wanted = replaced
    if not chain:
        raise NotFound(f"{variant} has never served, so none of its lines has been approved.")
    approved = scenario.proposals.filter(pk__in=chain).select_related("variant", "replaces")
    proposals = sorted(approved.prefetch_related("decisions"), key=lambda each: -chain.index(each.pk))
    first = proposals[0].replaces if proposals else variant
    return [Version(first), *(Version(each.variant, each) for each in proposals)]
