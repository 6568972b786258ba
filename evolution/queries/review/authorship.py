"""Who wrote a variant, and what they had seen of the test split. Both follow it into every later proposal."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from django.db.models import Q

from evolution.core.content import Content
from evolution.core.quotations import WORD, words_in
from evolution.core.search.lineage import ancestry
from evolution.models import SYSTEM, Proposal, Scenario, Variant
from evolution.queries.review.discussions import test_exposures_of
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.lineage import parent_ids

STOPS = ".,;!。，；！"

ByWording = dict[str, list[Proposal]]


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

    @property
    def as_coauthors(self) -> "Authorship":
        return Authorship([], self.names, self.unsealed_by)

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
    return Authorship.of(earlier).as_coauthors if is_left else Authorship(unsealed_by=earlier.unsealed_by)


def proposals_alike(variant: Variant) -> list[Proposal]:
    """Lists a variant's proposals, and those of unapproved variants that differ from it only in spaces and stops."""
    return _proposals_by_wording(variant)[_wording(variant.content)]


def full_authorship(variant: Variant, sent: Authorship, *, follows: Proposal | None) -> Authorship:
    """Adds to a sender's authorship that of all the unapproved text in a variant. Its first proposer stays the author.

    What a proposal passes on to one that `follows` it is in `sent` already.
    """
    scenario, proposed = variant.scenario, _proposals_by_wording(variant)
    parents, served = parent_ids(scenario), set(scenario.deployments.values_list("variant", flat=True))
    unserved = {pk: parents[pk] for pk in ancestry(parents, variant.pk, short_of=served)}
    others = _copied_from(variant, proposed) + ([] if follows else _built_on(variant, unserved, proposed))
    # Otherwise someone could check a text, have a run propose it, and approve it themselves.
    checks = scenario.checks.filter(is_first=True, variant__in=unserved, variant__proposals=None).order_by("-variant")
    checked = (written_by(scenario, name) for name in checks.values_list("author", flat=True))
    return _combined(proposed[_wording(variant.content)]) | sent | reduce(or_, checked, _combined(others)).as_coauthors


def _copied_from(variant: Variant, proposed: ByWording) -> list[Proposal]:
    """Lists the unapproved proposals whose new lines a variant has."""
    added = _lines(variant.content) - _lines(live_variant(variant.scenario).content)
    others = (each for group in proposed.values() for each in group if added & _lines(each.variant.content))
    return [each for each in others if added & _lines(each.variant.content) - _lines(each.replaces.content)]


def _built_on(variant: Variant, parents: dict[int, list[int]], proposed: ByWording) -> list[Proposal]:
    """Lists the proposals of a variant's nearest ancestors that have any. They hold what earlier ones passed on."""
    own = {each.pk: proposed[_wording(each.content)] for each in Variant.objects.filter(pk__in=parents)}
    nearest = ancestry({pk: parents[pk] for pk in own if not own[pk]}, variant.pk)
    return [proposal for pk in sorted(nearest & own.keys(), reverse=True) for proposal in own[pk]]


def _proposals_by_wording(variant: Variant) -> ByWording:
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
