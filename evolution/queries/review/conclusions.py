"""The one figure that a proposal is decided on, and what it means in words."""

from dataclasses import dataclass, replace
from typing import Literal

from evolution.core.problems import Split
from evolution.core.ratings.pairs import Preference
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.values import Basis
from evolution.queries.failures.fixes import FixResult, result_of_fix
from evolution.queries.review.blockers import Findings
from evolution.queries.review.evidence import Comparison, is_unbiased
from evolution.queries.search.remote import wait_for_a_process

Tone = Literal["success", "warning", "error", "info"]


@dataclass(frozen=True)
class Conclusion:
    tone: Tone
    words: str
    figure: str = ""
    unit: str = ""
    basis: str = ""


def conclusion_of(findings: Findings) -> Conclusion:
    """A figure never looks like good news while it is out of date, or while a blocker stands beside it."""
    found = _best_evidence(findings)
    if "old_evidence" in findings.blocker_kinds:
        found = replace(found, words=f"Out of date. {found.words}")
    return replace(found, tone="warning") if findings.blockers and found.tone == "success" else found


def conclusion_as_text(findings: Findings) -> str:
    """Gives commands and the SDK the same figure and verdict as the proposal's page."""
    found = conclusion_of(findings)
    simulated = " (simulated)" if findings.proposal.scenario.settings.is_simulated else ""
    figure = found.figure and f"{found.figure} {found.unit}{simulated}. "
    return f"{figure}{found.words.removesuffix('.')}.\n  {found.basis}"


def _best_evidence(findings: Findings) -> Conclusion:
    """Takes the most trustworthy evidence: people's ratings, then scores, then a projection of traffic."""
    run, comparison = findings.proposal.evidence_run, next((each for each in findings.evidence if each.result), None)
    if run and not run.is_finished:
        return Conclusion(
            "info", "Not scored yet", basis=wait_for_a_process(run) or f"Its scoring, {run}, is {run.status}."
        )
    if rated := _of_ratings(findings):
        return rated
    if fix := result_of_fix(findings.proposal, findings.evidence):
        return _of_fix(fix)
    return _of_scores(findings, findings.clear_loss or comparison) if comparison else _of_projection(findings)


def _of_ratings(findings: Findings) -> Conclusion | None:
    blind, sample = findings.blind, findings.blind.sample
    if blind.obstacle or sample.result is None or sample.result.verdict == Preference.UNSETTLED:
        return None
    counts, verdict = {Preference.BETTER: sample.better, Preference.WORSE: sample.worse}, sample.result.verdict
    ahead, (other, behind) = counts.pop(verdict), counts.popitem()
    basis = f"They found {behind:,} {other}, and were not told which output was which."
    basis += " The scorer disagrees with them." if blind.disagrees else ""
    basis += f" This counts {counted(sample.simulated, 'simulated rating')}." if sample.simulated else ""
    words, figure = f"Raters find it clearly {verdict}", f"{ahead:,} of {sample.pairs:,}"
    return Conclusion("error" if sample.is_loss else "success", words, figure, f"outputs are {verdict}", basis)


def _of_fix(fix: FixResult) -> Conclusion:
    basis = " ".join(fix.sentences)
    if not fix.replayed:
        return Conclusion("warning", "Untested", basis=basis)
    if fix.is_clear:
        words = "The mistake is clearly rarer" + (", but other replies got worse" if fix.harmed else "")
    else:
        words = "The mistake may be rarer" if fix.after < fix.before else "No gain was measured"
    tone: Tone = "success" if fix.is_clear and fix.is_sealed and not fix.harmed else "warning"
    replayed = counted(fix.replayed, "session")
    return Conclusion(tone, words, f"{fix.before:,} → {fix.after:,}", f"mistakes in {replayed}", basis)


def _of_scores(findings: Findings, comparison: Comparison) -> Conclusion:
    result, trade = comparison.result, findings.trade_at_todays_traffic
    assert result is not None
    is_fair = is_unbiased(findings.proposal, comparison) and not comparison.pending
    tone: Tone = "warning"
    if comparison is findings.clear_loss:
        words, tone = "Clearly worse", "error"
    elif trade and trade.allowed_score_loss is not None:
        words = trade.headline
        tone = "success" if trade.claim and trade.claim.is_shown and trade.margin is not None else "warning"
    elif result.could_be_chance:
        words = "No clear change: this could be chance" if result.better or result.worse else "No score changed"
    elif is_fair and not findings.blind.opposes_scorer:
        words, tone = "Clearly better", "success"
    else:
        words = "It scores better, but raters lean the other way" if is_fair else "Better, but this may overstate it"
    is_rate = {score for pair in comparison.paired_scores for score in pair} <= {0, 1}
    figure = " → ".join(format(each.value, ".1%" if is_rate else ".3f") for each in (result.before, result.after))
    sentences = [
        f"Better on {counted(result.better, 'problem')}, worse on {result.worse:,}, of {result.change.n:,}.",
        f"That counts {counted(errors, 'error')} as the lowest score." if (errors := comparison.failures) else "",
        _provenance(findings, comparison),
        f"They are a sample of {comparison.sample_of:,}." if comparison.sample_of else "",
        f"Another {unscored:,} have no score." if (unscored := comparison.errors + comparison.pending) else "",
        trade.headline if trade and words != trade.headline else "",
    ]
    return Conclusion(
        tone, words, figure, "answered right" if is_rate else "mean score", " ".join(filter(None, sentences))
    )


def _provenance(findings: Findings, comparison: Comparison) -> str:
    if findings.proposal.is_imported:
        return "The scores are imported, and were not measured here."
    if is_unbiased(findings.proposal, comparison):
        return f"These {comparison.split} problems played no part in making it."
    if comparison.split == Split.TEST:
        return "A search or an author had seen some of these test problems."
    return f"A search or an author could see these {comparison.split} problems."


def _of_projection(findings: Findings) -> Conclusion:
    metric = Metric.PASS_RATE
    if (expected := findings.projection.get(metric)) is None:
        return Conclusion("warning", "Not scored", basis="Only the diff and its traffic can show whether it is better.")
    words = "Measured in earlier traffic" if expected.basis == Basis.MEASURED else "Untested: this is only an estimate"
    now = findings.live.get(metric) if findings.proposal.is_open else None
    figure = " → ".join(metric.shown(each.value) for each in (now, expected) if each)
    return Conclusion("warning", words, figure, "pass rate", expected.why)
