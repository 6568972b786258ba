from collections import Counter
from random import Random

from evolution.queries.ratings.draws import probe


def test_a_row_after_a_long_gap_is_no_likelier_than_its_neighbours():
    eligible, rng = {1, 2, 3, 900}, Random(1)
    drawn = Counter(probe(range(1, 1000), lambda ids: list(eligible.intersection(ids)), rng) for _ in range(400))
    assert drawn.keys() == eligible
    assert all(70 < count < 130 for count in drawn.values())


def test_probing_gives_up_where_nothing_is_eligible():
    assert probe(range(10**9), lambda ids: [], Random(1)) is None
