"""The paired table of a comparison, as the address asks for it."""

from typing import Any

from django.http import HttpRequest

from evolution.queries.evidence import Comparison
from evolution.views.base import page_of

FILTERS = {
    "changed": ["worse", "better"],
    "worse": ["worse"],
    "better": ["better"],
    "same": ["same"],
    "errors": ["error"],
}


def evidence_context(request: HttpRequest, evidence: list[Comparison]) -> dict[str, Any]:
    if not evidence:
        return {}
    chosen = next((each for each in evidence if each.split == request.GET.get("split")), evidence[0])
    show = request.GET["show"] if request.GET.get("show") in FILTERS else "changed"
    groups = {name: [pair for way in ways for pair in chosen.going(way)] for name, ways in FILTERS.items()}
    return {
        "evidence": evidence,
        "chosen": chosen,
        "show": show,
        "counts": {name: len(pairs) for name, pairs in groups.items() if pairs or name != "errors"},
        "page": page_of(request, groups[show], size=20),
    }
