from evolution.core.problems import Example, Source, Split, assign_splits, deduplicate


def examples(numbers):
    return [Example(f"input {number}", "answer") for number in numbers]


def test_one_data_set_is_dealt_by_seed_whatever_its_order():
    splits = assign_splits(examples(range(100)), seed=0, earlier={})
    assert [len(splits[split]) for split in Split] == [40, 30, 30]
    assert assign_splits(examples(range(99, -1, -1)), seed=0, earlier={})[Split.TEST][::-1] == splits[Split.TEST]
    assert assign_splits(examples(range(100)), seed=1, earlier={}) != splits


def test_new_rows_move_no_old_row_to_another_split():
    first = assign_splits(examples(range(20)), seed=0, earlier={})
    places = {example.input: split for split in Split for example in first[split]}
    second = assign_splits(examples(range(60)), seed=0, earlier=places)
    assert all(example in second[split] for split in Split for example in first[split])


def test_test_inputs_are_kept_out_of_the_other_splits_with_a_warning():
    given = {Split.TRAIN: examples([1, 1, 2, 3]), Split.VALIDATION: examples([2]), Split.TEST: examples([3])}
    splits, warnings = deduplicate(given)
    assert splits[Split.TRAIN] == examples([1, 2])
    assert [warning.split(",")[0].split(";")[0] for warning in warnings] == [
        "The train split has 1 repeated row",
        "Left 1 problem out of the train split",
        "The train and validation splits share 1 problem",
    ]


def test_sessions_are_divided_alike_whatever_their_ids():
    def divided(first):
        examples = [Example(f"Question {n}", source=Source(n, first + n // 2)) for n in range(20)]
        return assign_splits(examples, seed=0, earlier={})

    assert divided(1) == divided(500)
