"""Who wrote a variant, and what they had seen of the test split. Both follow it into every later proposal."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from django.db.models import Q

from evolution.core.content import Content
from evolution.core.quotations import WORD, words_in
from evolution.models import SYSTEM, Proposal, Scenario, Variant
from evolution.queries.review.discussions import test_exposures_of
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.lineage import ancestry, parent_ids

STOPS = ".,;!。，；！"


@dataclass(frozen=True)
class Authorship:
    """The people who wrote a text, and how many test problems each person who shaped it had seen."""

    writers: list[str] = field(default_factory=list)
    """The first is named as the author."""
    coauthors: list[str] = field(default_factory=list)
    unsealed_by: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, proposal: Proposal) -> "Authorship":
        return cls(
            [] if proposal.author == SYSTEM.username else [proposal.author], proposal.coauthors, proposal.unsealed_by
        )

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.writers + self.coauthors))

    def __or__(self, other: "Authorship") -> "Authorship":
        seen = {name: max(count, self.unsealed_by.get(name, 0)) for name, count in other.unsealed_by.items()}
        return Authorship(self.writers + other.writers, self.coauthors + other.coauthors, self.unsealed_by | seen)


def written_by(scenario: Scenario, name: str) -> Authorship:
    if name == SYSTEM.username:
        return Authorship()
    return Authorship([name], unsealed_by=test_exposures_of(scenario, [name]))


def carried_over(earlier: Proposal, variant: Variant) -> Authorship:
    """Returns what an edited proposal passes on. Its authors stay coauthors, unless nothing of their change is left."""
    base, theirs, now = (_words(each.content) for each in (earlier.replaces, earlier.variant, variant))
    is_left = theirs == base or (theirs - base) & (now - base) or (base - theirs) & (base - now)
    passed = Authorship.of(earlier)
    return Authorship([], passed.names if is_left else [], passed.unsealed_by)


def proposals_alike(variant: Variant) -> list[Proposal]:
    """Lists a variant's proposals, and those of unapproved variants that differ from it only in spaces and stops."""
    return _proposals_by_wording(variant)[_wording(variant.content)]


def earlier_authorship(variant: Variant) -> Authorship:
    """Collects the authorship of a variant's earlier proposals, and of unapproved ones whose new lines it has."""
    proposed, live = _proposals_by_wording(variant), live_variant(variant.scenario)
    added = _lines(variant.content) - _lines(live.content)
    others = (each for group in proposed.values() for each in group if added & _lines(each.variant.content))
    copied = _combined(each for each in others if added & _lines(each.variant.content) - _lines(each.replaces.content))
    return _combined(proposed[_wording(variant.content)]) | Authorship([], copied.names, copied.unsealed_by)


def inherited_authorship(variant: Variant) -> Authorship:
    """Collects the authorship of the unapproved proposals that a run built this variant on."""
    scenario, proposed = variant.scenario, _proposals_by_wording(variant)
    if proposed[_wording(variant.content)]:
        return Authorship()
    parents, visited = parent_ids(scenario), set(scenario.deployments.values_list("variant", flat=True))
    found, waiting = [], set(parents[variant.pk])
    while waiting := waiting - visited:
        visited |= waiting
        for ancestor in Variant.objects.filter(pk__in=waiting):
            # A proposal holds what its own ancestors passed on, so the walk ends there.
            found += (own := proposed[_wording(ancestor.content)])
            waiting.update([] if own else parents[ancestor.pk])
    return _combined(found)


def authorship_from_checks(variant: Variant) -> Authorship:
    """Names whoever wrote this variant, or one that it was built on, in a check.

    Otherwise they could check a text, have a run propose it, and approve it themselves.
    """
    scenario = variant.scenario
    # A variant that has been proposed passes its authors on through that proposal.
    unproposed = scenario.checks.filter(is_first=True, variant__proposals=None)
    if not (authors := dict(unproposed.values_list("variant", "author"))):
        return Authorship()
    served = set(scenario.deployments.values_list("variant", flat=True))
    checked = sorted(ancestry(parent_ids(scenario), variant.pk, short_of=served) & authors.keys(), reverse=True)
    return reduce(or_, (written_by(scenario, authors[each]) for each in checked), Authorship())


def _proposals_by_wording(variant: Variant) -> dict[str, list[Proposal]]:
    scenario, grouped = variant.scenario, defaultdict(list)
    # Whoever respaces an approved text has made a change of their own.
    relevant = Q(variant=variant) | ~Q(variant__in=scenario.deployments.values("variant"))
    for proposal in scenario.proposals.filter(relevant).select_related("variant").order_by("id"):
        grouped[_wording(proposal.variant.content)].append(proposal)
    return grouped


def _wording(content: Content) -> str:
    """Identifies a content by its words. Reflection drops a file's final newline, and that makes no new text."""
    texts = {name: " ".join(word.rstrip(STOPS) for word in text.split()) for name, text in content.components.items()}
    return Content(texts, content.parameters).digest


def _lines(content: Content) -> set[str]:
    lines = (line for text in content.components.values() for line in text.splitlines())
    return {" ".join(line.split()) for line in lines if WORD.search(line)}


def _words(content: Content) -> Counter[object]:
    words = ((name, word) for name, text in content.components.items() for word in words_in(text))
    return Counter([*words, *content.parameters.items()])


def _combined(proposals: Iterable[Proposal]) -> Authorship:
    return reduce(or_, map(Authorship.of, proposals), Authorship())
