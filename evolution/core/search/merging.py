"""GEPA's merge: one child from two variants that improved different components of a common ancestor."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, zip_longest

from evolution.core.search.lineage import ancestry

MERGE_TRIAL_SIZE = 5


@dataclass(frozen=True)
class Member:
    texts: Mapping[str, str]
    score: float
    parents: Sequence[int]


@dataclass(frozen=True)
class Merge:
    stronger: int
    weaker: int
    taken: dict[str, str]
    """The weaker one's texts that the stronger lacks."""


def possible_merges(members: Mapping[int, Member], front: Sequence[int]) -> Iterator[Merge]:
    """Yields possible merges, strongest pairs first. Where both changed a component, the stronger's text stays."""
    ranked = sorted(front, key=lambda key: -members[key].score)
    parents = {key: members.keys() & member.parents for key, member in members.items()}
    ancestors = {key: ancestry(parents, key) for key in ranked}
    for stronger, weaker in combinations(ranked, 2):
        if stronger in ancestors[weaker] or weaker in ancestors[stronger]:
            continue
        one, other = members[stronger].texts, members[weaker].texts
        for key in sorted(ancestors[stronger] & ancestors[weaker], reverse=True):
            base = members[key].texts
            taken = {name: other[name] for name in base if one[name] == base[name] != other[name]}
            adds_its_own = any(other[name] == base[name] != one[name] for name in base)
            if taken and adds_its_own and members[key].score <= members[weaker].score:
                yield Merge(stronger, weaker, taken)
                break


def discriminating_problems(one: Mapping[int, float], other: Mapping[int, float], rng: random.Random) -> list[int]:
    """Picks problems for a merge's first trial: alternately those that each parent wins, then ties."""
    shared = rng.sample(sorted(one.keys() & other.keys()), len(one.keys() & other.keys()))
    wins = ([key for key in shared if first[key] > second[key]] for first, second in ((one, other), (other, one)))
    in_turn = [key for pair in zip_longest(*wins) for key in pair if key is not None]
    return list(dict.fromkeys([*in_turn, *shared]))[:MERGE_TRIAL_SIZE]
