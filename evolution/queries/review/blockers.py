"""What stands in the way of approving a proposal. To add a kind of blocker, write a rule and list it in RULES."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile

from django.db.models import F, Q, Sum, Value

from evolution.core.errors import Refusal
from evolution.core.problems import Split
from evolution.core.review.concerns import Concern, blocker
from evolution.core.review.slices import clearly_worse
from evolution.core.scorers import Scoring
from evolution.core.search.subsets import MODULUS
from evolution.core.text import as_text, counted, digest, shorten
from evolution.models import Decision, Proposal, Purpose, Run
from evolution.models.problems import SPLIT_FIELDS
from evolution.models.runs import UNFINISHED
from evolution.queries.ratings.pairs import BlindReview, Sample
from evolution.queries.review.authorship import proposals_alike
from evolution.queries.review.cautions import MustPass, cautions_about, must_pass_results, on_own_problems, scoring_run
from evolution.queries.review.copies import copied_traffic
from evolution.queries.review.discussions import series_of
from evolution.queries.review.evidence import Comparison, evidence_splits, slices_in
from evolution.queries.review.projections import Outlook
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.scenarios.lineage import undeployed_seeds
from evolution.queries.search.plans import current_setup
from evolution.queries.search.remote import process_owners
from evolution.queries.traffic.copies import erasures_quoted_by

MUST_PASS = "must_pass"
SETUP_PARTS = {
    "model": "task model",
    "runner_version": "agent's code",
    "scorer_version": "scorer's code",
    "feedback": "feedback hook",
}
GIVE_EVIDENCE = Q(kind__in=[Run.Kind.REFLECT, Run.Kind.TUNE, Run.Kind.IMPORT]) | Q(purpose=Purpose.EVIDENCE)


class Findings(Outlook):
    """Adds a proposal's concerns to its outlook."""

    @cached_property
    def ran_by(self) -> list[str]:
        """The owners of the remote processes that made the evidence."""
        return process_owners(self.proposal.evidence_run, self.proposal.replaces, self.proposal.variant)

    @cached_property
    def blind(self) -> BlindReview:
        return BlindReview(self.proposal, self.evidence)

    @cached_property
    def must_pass(self) -> MustPass:
        return must_pass_results(self.proposal)

    @cached_property
    def cautions(self) -> list[Concern]:
        return cautions_about(self.proposal.replaces, self.proposal.variant, self.evidence)

    @cached_property
    def on_own_problems(self) -> list[Comparison]:
        """A fix's evidence is from logged sessions, so these results stand apart from it."""
        return on_own_problems(self.proposal.replaces, self.proposal.variant) if self.proposal.fix_run else []

    @cached_property
    def clear_loss(self) -> Comparison | None:
        """The first split on which it is clearly worse, by more than its saving excuses."""
        compared = [*self.evidence, *self.on_own_problems]
        clear = (each for each in compared if each.result and not each.result.could_be_chance)
        return next((each for each in clear if each.result and each.result.change.value < -self.margin), None)

    @cached_property
    def blockers(self) -> list[Concern]:
        """Lists the blockers. A closed proposal has none, and the audit log keeps those that it was approved with."""
        return [each for rule in RULES for each in self._following(rule)] if self.proposal.is_open else []

    def _following(self, rule: "Rule") -> list[Concern]:
        """A concern follows the change through edits, revisions, reapplying and rescoring, until it is settled."""
        if found := list(rule.find(self)):
            return found
        later = [self]
        for version in self._earlier if rule.settles else ():
            is_settled = rule.settles and any(rule.settles(each, version) for each in later)
            if not is_settled and (found := list(rule.find(version))):
                when = "Before it was scored again" if version.proposal == self.proposal else f"In {version.proposal}"
                texts = (f"{when}: {each.text} {rule.remedy}".strip() for each in found)
                return [replace(each, kind=f"{each.kind}_before", text=t) for each, t in zip(found, texts, strict=True)]
            later.append(version)
        return []

    @cached_property
    def _earlier(self) -> list["Findings"]:
        return list(map(Findings, earlier_versions(self.proposal)))

    @property
    def blocker_kinds(self) -> set[str]:
        return {each.kind for each in self.blockers}

    @property
    def needs_scoring(self) -> bool:
        """Says whether scoring it again could clear a blocker."""
        kinds = self.blocker_kinds
        is_lacking = bool(kinds & {"old_evidence", "scoring_failed"} or self.must_pass.unscored)
        return is_lacking and not kinds & {"scoring", "scoring_paused"}


def _clear_loss(findings: Findings) -> Iterator[Concern]:
    if (loss := findings.clear_loss) and loss.result:
        change = loss.result.change
        whose = "the" if loss in findings.evidence else "the scenario's own"
        yield blocker(
            "loss",
            f"It scores clearly worse on {whose} {loss.split} split: {change.value:+.3f} on "
            f"{counted(change.n, 'problem')} (95% interval {change.low:+.3f} to {change.high:+.3f}).",
        )


def _worse_in_part(findings: Findings) -> Iterator[Concern]:
    if worse := clearly_worse(slices_in(findings.evidence), margin=findings.margin):
        problems = list(dict.fromkeys(pk for each in worse for pk in each.worse_problems))
        yield blocker("partial_loss", f"It scores clearly worse on {', and on '.join(map(str, worse))}.", problems)


def _rated_loss(findings: Findings) -> Iterator[Concern]:
    blind = findings.blind
    if sample := _losing_sample(blind):
        pairs = counted(sample.pairs, "blind pair" if sample is blind.sample else "independently rated pair")
        text = f"Its raters find it clearly worse: worse on {sample.worse:,} of {pairs}, better on {sample.better:,}."
        note = f" This counts {counted(sample.simulated, 'simulated rating')}." if sample.simulated else ""
        yield blocker("rated_loss", text + note)


def _losing_sample(blind: BlindReview) -> Sample | None:
    """Also reads the independent ratings alone, so that neither an author nor scoring again can dilute a loss."""
    return next((each for each in (blind.sample, blind.independent) if each.is_loss), None)


def _too_few_rated(findings: Findings) -> Iterator[Concern]:
    blind = findings.blind
    if (rated := blind.independent.pairs) < blind.required:
        why = "Ratings by its authors, and simulated ones, do not count." if rated < blind.sample.pairs else ""
        text = f"The policy asks for {counted(blind.required, 'rated pair')}, and it has {rated:,}."
        yield blocker("unrated", f"{text} {blind.obstacle or why}".strip())


def _under_minimum(findings: Findings) -> Iterator[Concern]:
    """Holds each scorer to the `min` that it has now. One blocker names them all, since an override goes by kind."""
    scorers, run = findings.scenario.settings.evolution.evaluate.scorers, findings.proposal.evidence_run
    if run and not run.is_finished:
        return
    evidence = [] if findings.proposal.fix_run else findings.evidence
    shortfalls = [_shortfall(each, evidence, is_alone=len(scorers) == 1) for each in scorers]
    if any(shortfalls):
        yield blocker("min_score", " ".join(filter(None, shortfalls)))


def _shortfall(scoring: Scoring, evidence: list[Comparison], *, is_alone: bool) -> str:
    if scoring.min is None:
        return ""
    results = {each.split: each.result if is_alone else each.named.change(scoring.title) for each in evidence}
    means = {split: result.after for split, result in results.items() if result}
    for split, mean in means.items():
        if mean.value < scoring.min and not math.isclose(mean.value, scoring.min):
            return (
                f"Its {scoring.title} score is {mean.value:.3f} on {counted(mean.n, f'{split} problem')}, "
                f"under the minimum of {scoring.min:g}."
            )
    return "" if means else f"It has no {scoring.title} score to hold to the minimum of {scoring.min:g}."


def _must_pass(findings: Findings) -> Iterator[Concern]:
    if (results := findings.must_pass).shortfall:
        yield blocker(MUST_PASS, results.shortfall, results.failed + results.unscored)


def _old_evidence(findings: Findings) -> Iterator[Concern]:
    proposal = findings.proposal
    runs = filter(None, [proposal.fix_run, scoring_run(proposal)])
    yield from islice((each for run in runs for each in _changes_since(proposal, run)), 1)


def _changes_since(proposal: Proposal, run: Run) -> Iterator[Concern]:
    if run.setup is None:
        return
    try:
        then, now = run.setup.description, current_setup(proposal.scenario, like=run)
    except Refusal as refusal:
        yield blocker("old_evidence", f"Its scores may be out of date, since the scenario cannot be run now. {refusal}")
        return
    changed = [
        SETUP_PARTS.get(key, key.replace("_", " "))
        for key in then | now
        if digest(then.get(key)) != digest(now.get(key))
    ]
    if run == proposal.evidence_run and not run.fixes_id:
        changed += [f"{split} problems" for split in _changed_splits(proposal, run)]
    if changed:
        what = " and the ".join(changed)
        yield blocker("old_evidence", f"Its scores are out of date: the {what} changed after {run} began.")


def _other_request(findings: Findings) -> Iterator[Concern]:
    """Finds settings that an approval would serve too, though both sides of its evidence had them."""
    scenario = findings.scenario
    deployment = current_deployment(scenario)
    differences = deployment.differences_from(scenario.settings) if deployment.stored_request else []
    # An agent that is served no model has been calling one of its own choice.
    has_model = deployment.request_format(deployment.stable).model is not None
    if changes := [
        f"{name} from {shorten(as_text(served or 'none'), 100)} to {shorten(as_text(tested or 'none'), 100)}"
        for name, served, tested in differences
        if has_model or name not in ("model", "options")
    ]:
        text = f"Approving it also changes the request that agents are served: {', '.join(changes)}."
        yield blocker("changes_request", f"{text} Its scores do not measure that.")


def _changed_splits(proposal: Proposal, run: Run) -> list[Split]:
    """Lists the judged splits that now hold other problems. The database sums their ids, so that no row is fetched."""
    # Tuning leaves the test split out on purpose. Any other run would have used one, had there been one.
    splits = dict.fromkeys([*([] if run.kind == Run.Kind.TUNE else [Split.TEST]), *evidence_splits(run)])
    terms = {"count": Value(1), "sum": F("pk"), "squares": F("pk") * F("pk") % MODULUS}
    now = proposal.scenario.problems.aggregate(
        **{
            f"{split}_{name}": Sum(term, filter=Q(**{SPLIT_FIELDS[split]: True}))
            for split in splits
            for name, term in terms.items()
        }
    )

    def is_same(split: Split) -> bool:
        return run.fingerprint(split) == tuple(now[f"{split}_{name}"] or 0 for name in terms)

    return [split for split in splits if not is_same(split)]


def _unfinished_scoring(findings: Findings) -> Iterator[Concern]:
    proposal = findings.proposal
    run = proposal.evidence_run
    if findings.must_pass.unscored and (run is None or run.is_finished):
        run = proposal.runs.filter(purpose=Purpose.MUST_PASS, status__in=UNFINISHED).first() or run
    if run is None or proposal.is_imported:
        return
    if run.is_active:
        yield blocker("scoring", f"It is still being scored, by {run}.")
    elif not run.is_finished:
        yield blocker("scoring_paused", f"Its scoring, {run}, is paused. {shorten(run.cause, 300)}".strip())
    elif run.status != Run.Status.SUCCEEDED:
        yield blocker("scoring_failed", f"Its scoring, {run}, did not finish. {shorten(run.cause, 300)}".strip())
    elif lacking := next(filter(_lacks_scores, findings.evidence), None):
        missing, problems = lacking.pending + lacking.errors, counted(len(lacking.pairs), f"{lacking.split} problem")
        yield blocker("scoring_failed", f"Its scoring, {run}, gave no comparison on {missing:,} of {problems}.")


def _lacks_scores(comparison: Comparison) -> bool:
    return comparison.pending > 0 or 2 * comparison.errors > len(comparison.pairs)


def _empty_prompt(findings: Findings) -> Iterator[Concern]:
    before, after = findings.proposal.replaces.components, findings.proposal.variant.components
    # A component may be removed on purpose, so that counts only when no text is left at all.
    names = after if any(text.strip() for text in after.values()) else before
    if emptied := [name for name in names if before.get(name, "").strip() and not after.get(name, "").strip()]:
        yield blocker("empty_prompt", f"It leaves {', '.join(emptied)} empty.")


def _clashes(findings: Findings) -> Iterator[Concern]:
    if clashes := findings.proposal.clashes:
        names = ", ".join(dict.fromkeys(clash.name for clash in clashes))
        yield blocker("clash", f"It would undo part of a change that went live, since the two clash in {names}.")


def _rejection(findings: Findings) -> Iterator[Concern]:
    if findings.proposal.status == Proposal.Status.REJECTED:
        decision = findings.proposal.decisions.get(verdict=Decision.Kind.REJECT)
        yield blocker("rejected", f"{decision.reviewer} rejected this change: {shorten(decision.reason, 300)}")


def _customers_words(findings: Findings) -> Iterator[Concern]:
    if sources := copied_traffic(findings.proposal.replaces, findings.proposal.variant):
        text = f"It copies a customer's words from {counted(sources, 'production input')} that a search read."
        yield blocker("copies_traffic", text)


def _erased_words(findings: Findings) -> Iterator[Concern]:
    if erasures := erasures_quoted_by(findings.proposal.variant):
        sessions = " and ".join(event.subject for event in erasures)
        yield blocker("quotes_erased", f"It quotes the words of {sessions}, which an admin has erased.")


def _is_scored(later: Findings, _earlier: Findings) -> bool:
    run = later.proposal.evidence_run
    return bool(run and run.status == Run.Status.SUCCEEDED and not any(map(_lacks_scores, later.evidence)))


def _is_rated_as_much(later: Findings, earlier: Findings) -> bool:
    if not (earlier.proposal.pairs.exists() and (loss := _losing_sample(earlier.blind))):
        return True
    blind = later.blind
    return not blind.obstacle and blind.independent.pairs >= min(loss.pairs, len(blind.candidates))


@dataclass(frozen=True)
class Rule:
    find: Callable[[Findings], Iterator[Concern]]
    settles: Callable[[Findings, Findings], bool] | None = None
    """Says whether a later version has the evidence to answer an earlier one. With none, each speaks for itself."""
    remedy: str = ""


SCORE_IT = "That stands until this version is scored in full."
RULES = [
    Rule(_clear_loss, _is_scored, SCORE_IT),
    Rule(_worse_in_part, _is_scored, SCORE_IT),
    Rule(_rated_loss, _is_rated_as_much, "That stands until as many pairs of this version are rated."),
    Rule(_under_minimum, _is_scored, SCORE_IT),
    Rule(_must_pass),
    Rule(_too_few_rated),
    Rule(_clashes),
    Rule(_empty_prompt),
    Rule(_rejection, lambda _later, _earlier: False),
    Rule(_customers_words),
    Rule(_erased_words),
    Rule(_old_evidence),
    Rule(_other_request),
    Rule(_unfinished_scoring),
]


def earlier_versions(proposal: Proposal) -> list[Proposal]:
    """Lists a change's earlier versions, latest first. A proposal is there once for each run that scored it.

    They are what it was edited, revised or reapplied from, other proposals of its text, and what its search began at.
    The list ends at an approval, which answered for all that came before.
    """
    seeds = proposal.scenario.proposals.filter(variant__in=undeployed_seeds(proposal))
    alike = (each for each in (*proposals_alike(proposal.variant), *seeds) if each != proposal)
    related = {each for latest in (proposal, *alike) for each in series_of(latest)} - {proposal}
    by_age = sorted(related, key=lambda each: (each.closed_at or each.created_at, each.pk), reverse=True)
    proposals = [proposal, *takewhile(lambda each: each.status != Proposal.Status.APPROVED, by_age)]
    # Proposing the same variant again may borrow a run, so runs go by the variants that they compared.
    compared = {each.pk: (each.replaces_id, each.variant_id) for each in proposals}
    runs = Run.objects.filter(GIVE_EVIDENCE, proposal__in=proposals).exclude(setup=None).order_by("-id")
    versions = []
    for each in proposals:
        own = [run for run in runs if compared[run.proposal_id or 0] == compared[each.pk]]
        versions += [each, *(_as_scored_by(each, run) for run in own if run.pk != each.evidence_run_id)]
    return versions[1:]


def _as_scored_by(proposal: Proposal, run: Run) -> Proposal:
    earlier = copy(proposal)
    earlier.evidence_run = run
    return earlier
