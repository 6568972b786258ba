"""Opening and closing proposals."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from django.db.models import Q
from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.content import Content
from evolution.core.errors import Forbidden, Invalid, NoChange, suggestion
from evolution.core.problems import Split
from evolution.core.review.edit_lists import list_edits
from evolution.core.review.rebasing import Clash, Merged
from evolution.core.review.titles import default_title, quoting_title
from evolution.core.roles import Permission
from evolution.core.settings.notices import Occasion
from evolution.core.text import storable, storable_json
from evolution.models import SYSTEM, Actor, Evaluation, Proposal, Purpose, Run, Scenario, Variant
from evolution.models.runs import UNFINISHED
from evolution.queries.people.access import require
from evolution.queries.review.approvals import approvers_of, void_approvals
from evolution.queries.review.authorship import Authorship, full_authorship, written_by
from evolution.queries.review.cautions import must_pass_results
from evolution.queries.review.evidence import project
from evolution.queries.rollouts.deployments import current_deployment, live_variant, require_current
from evolution.queries.search.jobs import ScoringJob
from evolution.queries.search.plans import plan_evaluation
from evolution.workflows.audit import record_event
from evolution.workflows.rollouts.notices import notify
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import end_run, queue_evaluation, queue_scoring
from evolution.workflows.transactions import locked

SCORING = (Purpose.EVIDENCE, Purpose.MUST_PASS)


@dataclass(frozen=True)
class Labels:
    """What a sender may say about a proposal, besides its note. Each is a field of Proposal."""

    given_title: str = ""
    commit: str = ""
    key: str = ""
    pushed_by: str = ""

    @classmethod
    def of(cls, proposal: Proposal) -> Self:
        return cls(proposal.given_title, proposal.commit, proposal.key, proposal.pushed_by)

    def over(self, earlier: Self) -> Self:
        return replace(earlier, **{name: value for name, value in vars(self).items() if value})

    @property
    def audited(self) -> dict[str, str]:
        given = {"title": self.given_title, "commit": self.commit, "key": self.key}
        return {name: value for name, value in given.items() if value}


def propose_change(
    *,
    actor: Actor,
    scenario: Scenario,
    changes: Content,
    note: str,
    deployment: int | None = None,
    draft: Merged | None = None,
) -> Proposal:
    """Proposes the live variant with `changes` applied. If `deployment` is given, it must still be the current one.

    `draft` is the merge that the author started from, if any. The clashes that they left as they were stay unsettled.
    """
    require(actor, Permission.PROPOSE, scenario)
    with locked(scenario):
        current = current_deployment(scenario) if deployment is None else require_current(scenario, deployment)
        content = edited(current.stable, changes)
        if content.digest == current.stable.digest:
            raise NoChange("This is the same as the live variant, so there is nothing to propose.")
        change, authorship = draft.edited(content) if draft else Merged(content), written_by(scenario, actor.username)
        return propose_content(actor, scenario, change, origin=Variant.Origin.HAND, note=note, authorship=authorship)


def propose_content(
    actor: Actor,
    scenario: Scenario,
    change: Merged,
    *,
    origin: Variant.Origin,
    note: str,
    authorship: Authorship | None = None,
) -> Proposal:
    """Opens a proposal, and has it evaluated if the scenario can. Needs the scenario's lock."""
    variant = store_variant(scenario, change.content, origin=origin, parent=live_variant(scenario))
    proposal = open_proposal(actor, scenario, variant, note=note, authorship=authorship, clashes=change.clashes)
    if proposal.evidence_run is None:
        queue_evaluation(actor, proposal)
    return proposal


def open_proposal(
    actor: Actor,
    scenario: Scenario,
    variant: Variant,
    *,
    note: str,
    follows: Proposal | None = None,
    authorship: Authorship | None = None,
    clashes: Sequence[Clash] | None = None,
    labels: Labels | None = None,
) -> Proposal:
    """Opens a proposal for a variant, or has any `authorship` join the one already open. Needs the scenario's lock.

    The actor is the author, unless `authorship` says otherwise or someone proposed this variant before.
    """
    if proposal := variant.proposals.filter(status=Proposal.Status.OPEN).first():
        proposal.scenario = scenario
        if authorship:
            _join(actor, proposal, note=note, authorship=authorship)
        return proposal
    everyone = full_authorship(variant, authorship or written_by(scenario, actor.username), follows=follows)
    live, author = live_variant(scenario), next(iter(everyone.writers), SYSTEM.username)
    # A title that a search wrote may quote a customer, and no erasure reaches the audit log or a notice.
    own_title = labels.given_title if labels and actor.username != SYSTEM.username else ""
    labels = labels or (_passed_on(follows, variant, author) if follows else Labels())
    if clashes is None:
        # A run that comes upon a merged variant settles nothing.
        earlier = variant.proposals.filter(replaces=live).first()
        clashes = earlier.clashes if earlier else []
    kinds = scenario.settings.kinds_of(live.components | variant.components)
    proposal = scenario.proposals.create(
        variant=variant,
        replaces=live,
        author=author,
        coauthors=[name for name in everyone.names if name != author],
        note=storable(note).strip(),
        quoting_title=quoting_title(list_edits(live.content, variant.content, kinds).edits),
        follows=follows,
        unsealed_by=everyone.unsealed_by,
        stored_clashes=[asdict(clash) for clash in clashes],
        earlier_tries=_earlier_tries(variant, live, labels.key, follows),
        **vars(labels),
    )
    after = {"status": proposal.status, "variant": variant.name, "replaces": live.name}
    after |= {"author": author, "digest": variant.digest} | replace(labels, given_title=own_title).audited
    record_event(actor, AuditAction.PROPOSAL_OPENED, proposal, reason=proposal.note, after=after)
    change = own_title or default_title(live.content, variant.content)
    title = f"{author} proposes {variant} in place of {live}: {change}"
    notify(scenario, Occasion.PROPOSAL, title=title, text=proposal.note, link=proposal.get_absolute_url())
    return proposal


def _join(actor: Actor, proposal: Proposal, *, note: str, authorship: Authorship) -> None:
    """Adds the authors and note of a second change that came to an open proposal's very text."""
    everyone, note = Authorship.of(proposal) | authorship, storable(note).strip()
    coauthors = [name for name in dict.fromkeys(everyone.coauthors + everyone.writers) if name != proposal.author]
    adds_note = note not in proposal.note
    if not adds_note and (coauthors, everyone.unsealed_by) == (proposal.coauthors, proposal.unsealed_by):
        return
    before, is_less_sealed = {"coauthors": proposal.coauthors}, everyone.unsealed_by != proposal.unsealed_by
    proposal.coauthors, proposal.unsealed_by = coauthors, everyone.unsealed_by
    if adds_note:
        proposal.note = f"{proposal.note}\n\n{actor.username} proposed the same text: {note}".strip()
    if is_less_sealed and proposal.projection:
        proposal.projection |= project(proposal)
    proposal.save(update_fields=["coauthors", "unsealed_by", "note", "projection"])
    after = {"coauthors": coauthors}
    record_event(actor, AuditAction.PROPOSAL_JOINED, proposal, reason=note, before=before, after=after)


def _passed_on(earlier: Proposal, variant: Variant, author: str) -> Labels:
    """Returns the labels for a proposal that a reviewer derives from an earlier one."""
    return Labels(
        earlier.given_title,
        commit=earlier.commit if variant == earlier.variant else "",
        key=earlier.key,
        pushed_by=earlier.pushed_by if author == earlier.author else "",
    )


def _earlier_tries(variant: Variant, live: Variant, key: str, follows: Proposal | None) -> int:
    """Counts the other versions of a change that were scored on the test split.

    They are those that it follows against this live variant, and those under its key since the key's last approval.
    """
    tried = set()
    while follows and follows.replaces_id == live.pk:
        tried.add(follows.variant_id)
        follows = follows.follows
    if key:
        keyed = variant.scenario.proposals.filter(key=key)
        approved = keyed.filter(status=Proposal.Status.APPROVED).values_list("pk", flat=True).first()
        tried.update(keyed.filter(pk__gt=approved or 0).values_list("variant", flat=True))
    is_tested = Q(problem__in_test=True) | Q(run__fixes__isnull=False)
    scored = Evaluation.objects.filter(is_tested, variant__in=tried - {variant.pk})
    return scored.order_by().values("variant").distinct().count()


def queue_must_pass(actor: Actor, proposal: Proposal) -> Run | None:
    """Queues a run of the must-pass problems alone, for a proposal that gets no full evaluation. Needs the lock."""
    scenario = proposal.scenario
    unscored = must_pass_results(proposal).unscored
    if not (unscored and scenario.settings.evolution.can_evaluate):
        return None
    if proposal.runs.filter(purpose__in=SCORING, fixes=None, status__in=UNFINISHED).exists():
        return None
    splits: dict[Split, list[int]] = {split: [] for split in Split}
    for problem in scenario.problems.filter(pk__in=unscored):
        splits[problem.splits[0]].append(problem.pk)
    job = ScoringJob.of(Purpose.MUST_PASS, plan_evaluation(scenario), [proposal.variant], splits)
    return queue_scoring(actor, job, proposal=proposal)


def close_proposal(
    actor: Actor, proposal: Proposal, status: str, *, reason: str, details: dict[str, Any] | None = None
) -> None:
    """Closes a proposal, and stops any scoring for it. Needs the scenario's lock."""
    proposal.void_approvals = void_approvals(proposal)
    proposal.status, proposal.closed_at = status, timezone.now()
    proposal.save(update_fields=["status", "closed_at", "projection", "void_approvals"])
    after = {"status": status, "variant": proposal.variant.name, "projection": proposal.projection}
    after |= {"digest": proposal.variant.digest, "approvers": approvers_of(proposal)} | (details or {})
    record_event(
        actor, AuditAction(f"proposal.{status}"), proposal, reason=reason, before={"status": "open"}, after=after
    )
    unfinished = proposal.runs.filter(kind__in=[Run.Kind.SCORE, Run.Kind.REVISE], status__in=UNFINISHED)
    for run in unfinished.exclude(purpose=Purpose.TRIAL):
        end_run(SYSTEM, run, Run.Status.CANCELLED, cause=f"Its proposal is {status}.")


def edited(variant: Variant, changes: Content) -> Content:
    """Applies changes to a variant's content. Raises Invalid for a name or value that the scenario does not allow."""
    for name in changes.components:
        if name not in variant.components:
            raise Invalid(f"There is no component {name!r}. {suggestion(name, variant.components)}")
        if not variant.scenario.settings.editable([name]):
            raise Forbidden(f"The runner may execute {name}, so it changes only by the scenario's files on the server.")
    declared = variant.scenario.settings.all_parameters
    for name, value in changes.parameters.items():
        # To Python, False is 0.
        if value == (old := variant.parameters.get(name)) and isinstance(value, bool) == isinstance(old, bool):
            continue
        if name not in declared:
            raise Invalid(f"There is no parameter {name!r}. {suggestion(name, declared)}")
        if cause := declared[name].why_invalid(value):
            raise Invalid(f"The parameter {name} {cause}.")
    content = variant.content.updated(Content(storable_json(changes.components), storable_json(changes.parameters)))
    return variant.scenario.settings.canonical(content)
