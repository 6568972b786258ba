from evolution.core.search.sampling import Budget, minibatch, next_component, paired_sums


def epoch(number, seed=0):
    return [minibatch(range(10), size=3, seed=seed, step=4 * number + step) for step in range(4)]


def test_each_epoch_shows_every_problem_in_full_batches():
    for number in range(5):
        assert {problem for batch in epoch(number) for problem in batch} == set(range(10))
        assert [len(set(batch)) for batch in epoch(number)] == [3] * 4


def test_the_order_changes_with_the_epoch_and_the_seed_and_nothing_else():
    assert epoch(0) == epoch(0)
    assert epoch(0) != epoch(1)
    assert epoch(0) != epoch(0, seed=1)


def test_a_minibatch_is_no_larger_than_the_split():
    assert sorted(minibatch([4, 5], size=3, seed=0, step=7)) == [4, 5]


def test_components_take_turns():
    assert [next_component(["a", "b"], last=last) for last in (None, "a", "b", "gone")] == ["a", "b", "a", "a"]


def test_sums_cover_only_shared_problems_and_ignore_float_dust():
    assert paired_sums({1: 0.3, 2: 0, 3: 1}, {1: 0.1, 2: 0.2}) == (0.3, 0.3)


def test_a_budget_counts_the_children_that_it_can_validate():
    budget = Budget(calls=200, baseline=30, per_child=36)
    assert (budget.children, budget.calls_for(3)) == (4, 138)
