"""What stands in the way of approving a proposal. To add a kind of blocker, write a check and list it in CHECKS."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from django.db.models import F, Q, Sum, Value

from evolution.core.errors import Refusal
from evolution.core.problems import Split
from evolution.core.scorers import Scoring
from evolution.core.search.subsets import MODULUS
from evolution.core.text import counted, digest, shorten
from evolution.models import Decision, Proposal, Run
from evolution.models.problems import SPLIT_FIELDS
from evolution.models.runs import UNFINISHED
from evolution.queries.ratings.pairs import BlindReview, Sample
from evolution.queries.review.authorship import proposals_alike
from evolution.queries.review.cautions import MustPass, must_pass_results, scoring_run
from evolution.queries.review.evidence import Comparison, evidence_for, evidence_splits
from evolution.queries.review.trades import margin_of
from evolution.queries.search.plans import current_setup
from evolution.queries.search.seeds import undeployed_seeds
from evolution.queries.traffic.copies import erasures_quoted_by

MUST_PASS = "must_pass"
SETUP_PARTS = {"model": "task model", "scorer_version": "scorer's code", "feedback": "feedback hook"}


@dataclass(frozen=True)
class Blocker:
    kind: str
    text: str
    problems: list[int] = field(default_factory=list)


class Findings:
    """What is known about a proposal. Each part is read once, however many checks and pages use it."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal

    @cached_property
    def evidence(self) -> list[Comparison]:
        return evidence_for(self.proposal)

    @cached_property
    def blind(self) -> BlindReview:
        return BlindReview(self.proposal, self.evidence)

    @cached_property
    def must_pass(self) -> MustPass:
        return must_pass_results(self.proposal)

    @cached_property
    def blockers(self) -> list[Blocker]:
        """Lists the blockers. A closed proposal has none, and the audit log keeps those that it was approved with."""
        return [blocker for check in CHECKS for blocker in check(self)] if self.proposal.is_open else []

    @property
    def is_being_scored(self) -> bool:
        return any(blocker.kind == "scoring" for blocker in self.blockers)

    @property
    def needs_scoring(self) -> bool:
        """Says whether scoring it again could clear a blocker."""
        kinds = {blocker.kind for blocker in self.blockers}
        is_lacking = bool(kinds & {"old_evidence", "scoring_failed"} or self.must_pass.unscored)
        return is_lacking and not kinds & {"scoring", "scoring_paused"}


def _clear_loss(findings: Findings) -> Iterator[Blocker]:
    accepted = margin_of(findings.proposal, findings.evidence) or 0
    for comparison in findings.evidence:
        if (result := comparison.result) and result.change.value < -accepted and not result.could_be_chance:
            change = result.change
            yield Blocker(
                "loss",
                f"It scores clearly worse on the {comparison.split} split: {change.value:+.3f} on "
                f"{counted(change.n, 'problem')} (95% interval {change.low:+.3f} to {change.high:+.3f}).",
            )
            return


def _rated_loss(findings: Findings) -> Iterator[Blocker]:
    blind = findings.blind
    if sample := _losing_sample(blind):
        pairs = counted(sample.pairs, "blind pair" if sample is blind.sample else "independently rated pair")
        text = f"Its raters find it clearly worse: worse on {sample.worse:,} of {pairs}, better on {sample.better:,}."
        note = f" This counts {counted(sample.simulated, 'simulated rating')}." if sample.simulated else ""
        yield Blocker("rated_loss", text + note)


def _earlier_rated_loss(findings: Findings) -> Iterator[Blocker]:
    """Carries a rated loss over to later versions, until one of them has been rated on as many pairs."""
    later, earlier, sample = [findings.blind], findings.proposal.follows, None
    while earlier:
        if earlier.pairs.exists():
            if sample := _losing_sample(blind := BlindReview(earlier)):
                break
            later.append(blind)
        earlier = earlier.follows
    if not (earlier and sample) or _losing_sample(findings.blind):
        return
    if all(each.obstacle or each.independent.pairs < min(sample.pairs, len(each.candidates)) for each in later):
        note = f" That counts {counted(sample.simulated, 'simulated rating')}." if sample.simulated else ""
        yield Blocker(
            "rated_loss_before",
            f"Raters found an earlier version, proposal {earlier.pk}, clearly worse: worse on {sample.worse:,} of "
            f"{counted(sample.pairs, 'blind pair')}, better on {sample.better:,}.{note} "
            "Rate as many pairs of this one to see whether it still is.",
        )


def _losing_sample(blind: BlindReview) -> Sample | None:
    """Also reads the independent ratings alone, so that neither an author nor scoring again can dilute a loss."""
    return next((each for each in (blind.sample, blind.independent) if each.is_loss), None)


def _too_few_rated(findings: Findings) -> Iterator[Blocker]:
    blind = findings.blind
    if (rated := blind.independent.pairs) < blind.required:
        why = "Ratings by its authors, and simulated ones, do not count." if rated < blind.sample.pairs else ""
        text = f"The policy asks for {counted(blind.required, 'rated pair')}, and it has {rated:,}."
        yield Blocker("unrated", f"{text} {blind.obstacle or why}".strip())


def _under_minimum(findings: Findings) -> Iterator[Blocker]:
    """Holds each scorer to the `min` that it has now. One blocker names them all, since an override goes by kind."""
    scorers, run = findings.proposal.scenario.settings.evolution.evaluate.scorers, findings.proposal.evidence_run
    if run and not run.is_finished:
        return
    shortfalls = [_shortfall(each, findings.evidence, is_alone=len(scorers) == 1) for each in scorers]
    if any(shortfalls):
        yield Blocker("min_score", " ".join(filter(None, shortfalls)))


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


def _must_pass(findings: Findings) -> Iterator[Blocker]:
    if (results := findings.must_pass).shortfall:
        yield Blocker(MUST_PASS, results.shortfall, results.failed + results.unscored)


def _old_evidence(findings: Findings) -> Iterator[Blocker]:
    proposal = findings.proposal
    if (run := scoring_run(proposal)) is None or run.setup is None:
        return
    try:
        then, now = run.setup.description, current_setup(proposal.scenario)
    except Refusal as refusal:
        yield Blocker("old_evidence", f"Its scores may be out of date, since the scenario cannot be run now. {refusal}")
        return
    changed = [
        SETUP_PARTS.get(key, key.replace("_", " "))
        for key in then | now
        if digest(then.get(key)) != digest(now.get(key))
    ]
    if run == proposal.evidence_run:
        changed += [f"{split} problems" for split in _changed_splits(proposal, run)]
    if changed:
        what = " and the ".join(changed)
        yield Blocker("old_evidence", f"Its scores are out of date: the {what} changed after {run} began.")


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


def _unfinished_scoring(findings: Findings) -> Iterator[Blocker]:
    proposal = findings.proposal
    run = proposal.evidence_run
    if findings.must_pass.unscored and (run is None or run.is_finished):
        run = proposal.runs.filter(kind=Run.Kind.MEASURE, status__in=UNFINISHED).first() or run
    if run is None or proposal.is_imported:
        return
    if run.is_active:
        yield Blocker("scoring", f"It is still being scored, by {run}.")
    elif not run.is_finished:
        yield Blocker("scoring_paused", f"Its scoring, {run}, is paused. {shorten(run.cause, 300)}".strip())
    elif run.status != Run.Status.SUCCEEDED:
        yield Blocker("scoring_failed", f"Its scoring, {run}, did not finish. {shorten(run.cause, 300)}".strip())
    elif lacking := next(filter(_lacks_scores, findings.evidence), None):
        missing, problems = lacking.pending + lacking.errors, counted(len(lacking.pairs), f"{lacking.split} problem")
        yield Blocker("scoring_failed", f"Its scoring, {run}, gave no comparison on {missing:,} of {problems}.")


def _lacks_scores(comparison: Comparison) -> bool:
    return comparison.pending > 0 or 2 * comparison.errors > len(comparison.pairs)


def _empty_prompt(findings: Findings) -> Iterator[Blocker]:
    before, after = findings.proposal.replaces.components, findings.proposal.variant.components
    # A component may be removed on purpose, so that counts only when no text is left at all.
    names = after if any(text.strip() for text in after.values()) else before
    if emptied := [name for name in names if before.get(name, "").strip() and not after.get(name, "").strip()]:
        yield Blocker("empty_prompt", f"It leaves {', '.join(emptied)} empty.")


def _clashes(findings: Findings) -> Iterator[Blocker]:
    if clashes := findings.proposal.clashes:
        names = ", ".join(dict.fromkeys(clash.name for clash in clashes))
        yield Blocker("clash", f"It would undo part of a change that went live, since the two clash in {names}.")


def _earlier_rejection(findings: Findings) -> Iterator[Blocker]:
    """Finds a rejection of this variant, or of the same change before it was rebased, that no approval followed."""
    proposal = findings.proposal
    variants, earlier = [each.variant_id for each in proposals_alike(proposal.variant)], proposal.follows
    variants += undeployed_seeds(proposal)
    while earlier and earlier.status != Proposal.Status.SUPERSEDED:
        variants.append(earlier.variant_id)
        earlier = earlier.follows
    last = Decision.objects.filter(
        Q(verdict=Decision.Verdict.REJECT) | Q(proposal__status=Proposal.Status.APPROVED),
        proposal__variant__in=variants,
    ).last()
    if last and last.verdict == Decision.Verdict.REJECT:
        text = f"{last.reviewer} rejected this change in proposal {last.proposal_id}: {shorten(last.reason, 300)}"
        yield Blocker("rejected_before", text)


def _erased_words(findings: Findings) -> Iterator[Blocker]:
    if erasures := erasures_quoted_by(findings.proposal.variant):
        sessions = " and ".join(event.subject for event in erasures)
        yield Blocker("quotes_erased", f"It quotes the words of {sessions}, which an admin has erased.")


CHECKS: list[Callable[[Findings], Iterator[Blocker]]] = [
    _clear_loss,
    _rated_loss,
    _earlier_rated_loss,
    _under_minimum,
    _must_pass,
    _too_few_rated,
    _clashes,
    _empty_prompt,
    _earlier_rejection,
    _erased_words,
    _old_evidence,
    _unfinished_scoring,
]
