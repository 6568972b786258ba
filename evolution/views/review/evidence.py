"""The diff and the paired table of two variants, as selected by the query string."""

from typing import Any

from evolution.core.problems import Split
from evolution.models import Variant
from evolution.queries.review.cautions import cautions_about
from evolution.queries.review.changes import Changes
from evolution.queries.review.evidence import Comparison, mentioning, tokens_per_call, with_texts
from evolution.views.base import PageRequest, page_of
from evolution.workflows.scenarios.problems import record_test_exposure

FILTERS = {
    "changed": ["worse", "better"],
    "worse": ["worse"],
    "better": ["better"],
    "same": ["same"],
    "errors": ["error"],
    "unpaired": ["pending"],
}
USUALLY_EMPTY = ("errors", "unpaired")


def changes_context(before: Variant, after: Variant, evidence: list[Comparison]) -> dict[str, Any]:
    return {
        "changes": Changes(before, after),
        "cautions": cautions_about(before, after, evidence),
        "tokens": tokens_per_call(evidence),
    }


def evidence_context(request: PageRequest, evidence: list[Comparison], *, blind: Split | None = None) -> dict[str, Any]:
    """Builds the paired table's context. Test problems, and the `blind` split, are shown only to someone who asks."""
    by_split = {each.split.value: each for each in evidence}
    usual = next((each for each in evidence if each.split not in (Split.TEST, blind)), None)
    chosen = by_split.get(request.GET.get("split", ""), usual)
    if chosen is None:
        return {"evidence": evidence}
    words = request.GET.get("q", "").strip()
    found = Comparison(chosen.split, mentioning(chosen.pairs, words) if words else chosen.pairs)
    groups = {name: [pair for way in ways for pair in found.going(way)] for name, ways in FILTERS.items()}
    fullest = next((name for name, pairs in groups.items() if pairs), "changed")
    show = request.GET["show"] if request.GET.get("show") in FILTERS else fullest
    page = page_of(request, groups[show], size=20)
    pairs = with_texts(list(page))
    record_test_exposure(request.user, (pair.problem for pair in pairs))
    return {
        "evidence": evidence,
        "chosen": chosen,
        "show": show,
        "counts": {name: len(pairs) for name, pairs in groups.items() if pairs or name not in USUALLY_EMPTY},
        "page": page,
        "pairs": pairs,
    }
