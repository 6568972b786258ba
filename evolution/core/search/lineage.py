"""Walks a lineage, and lays it out like a commit graph: a row for each variant, in as few lanes as possible."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    row: int
    lane: int


def ancestry(parents: Mapping[int, Iterable[int]], variant: int, *, short_of: Set[int] = frozenset()) -> set[int]:
    """Returns the ids of a variant and its ancestors, going no further than `short_of`."""
    found, waiting = set[int](), {variant}
    while waiting := waiting - found - short_of:
        found |= waiting
        waiting = {parent for each in waiting for parent in parents.get(each, ())}
    return found


def lay_out(parents: Mapping[int, int | None]) -> dict[int, Place]:
    """Assigns each member a row and a lane. `parents` must list parents before their children.

    The child with the most descendants stays in its parent's lane, so n members need at most log2(n) + 1 lanes.
    """
    sizes = dict.fromkeys(parents, 1)
    children: dict[int | None, list[int]] = defaultdict(list)
    for member, parent in reversed(list(parents.items())):
        children[parent].append(member)
        if parent is not None:
            sizes[parent] += sizes[member]
    places: dict[int, Place] = {}
    waiting = [(root, 0) for root in children[None]]
    while waiting:
        member, lane = waiting.pop()
        places[member] = Place(len(places), lane)
        # The largest subtree is pushed first and so placed last, below the branches that leave its lane.
        family = sorted(children[member], key=lambda child: -sizes[child])
        waiting += [(child, lane + (rank > 0)) for rank, child in enumerate(family)]
    return places
