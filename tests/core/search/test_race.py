import pytest

from evolution.core.search.goals import BetterScore
from evolution.core.search.race import LIKELY, Survey, Tally, divide_for_races, divide_validation


def tally(better, worse, same=0, *, step=1):
    changes = [step] * better + [-step] * worse + [0] * same
    return Tally.of(dict.fromkeys(range(len(changes)), 0), dict(enumerate(changes)))


@pytest.mark.parametrize(
    ("result", "is_decided"),
    [(tally(5, 0, 3), True), (tally(0, 5, 3), True), (tally(3, 1, 12), False), (tally(2, 2, 28), True)],
)
def test_a_race_ends_when_it_is_clear_or_hopeless(result, is_decided):
    assert result.is_decided(0) is is_decided


@pytest.mark.parametrize(
    ("result", "price", "is_kept"),
    [(tally(8, 5, 23), 0.04, True), (tally(8, 5, 23), 0.1, False), (tally(6, 5, 25), 0, False)],
)
def test_a_candidate_must_be_ahead_and_its_gain_must_pay_for_its_tokens(result, price, is_kept):
    assert BetterScore(state=None).keeps(result, price, mends_its_cases=False) is is_kept


@pytest.mark.parametrize(
    ("result", "is_kept"),
    [(tally(0, 0, 36), True), (tally(4, 3, 29), True), (tally(3, 3, 30), False), (tally(0, 1, 35), False)],
)
def test_a_fix_for_a_rare_failure_must_break_nothing_or_be_ahead(result, is_kept):
    assert BetterScore(state=None).keeps(result, 0.01, mends_its_cases=True) is is_kept


def test_a_race_ends_once_its_lead_is_safe_unless_it_must_be_clear():
    assert tally(6, 1, 9).is_decided(0)
    assert not tally(6, 1, 9).is_decided(0, must_be_clear=True)
    assert not tally(6, 1, 1).is_decided(0)


def test_graded_scores_count_as_much_as_passes():
    assert tally(5, 1, 10, step=0.01).z() == pytest.approx(tally(5, 1, 10).z())


def test_equal_scores_show_no_harm_and_no_gain():
    assert (tally(0, 0, 8).clears(-0.02, LIKELY), tally(0, 0, 8).clears(0.001, LIKELY)) == (True, False)
    assert not Tally().clears(-0.02, LIKELY)


@pytest.mark.parametrize(("validation", "borrowed"), [(range(100, 130), 0), (range(100, 115), 5), (range(60), 20)])
def test_races_never_use_what_a_diagnosis_reads(validation, borrowed):
    read, pool = divide_for_races(range(60), validation)
    assert (set(read) & set(pool), len(read)) == (set(), 60 - borrowed)
    assert len(pool) >= 20


def test_the_same_data_is_divided_alike_whatever_its_ids():
    def holdout(first):
        train, validation = range(first, first + 12), range(first + 12, first + 40)
        return [problem - first for problem in divide_validation(validation, set(train))[0]]

    assert len(holdout(1)) == 14
    assert holdout(1) == holdout(78) == holdout(5000)


@pytest.mark.parametrize(
    ("survey", "calls", "size"),
    [
        pytest.param(Survey(scored=0, failed=0, spent=0), 90, 8, id="begins small"),
        pytest.param(Survey(scored=8, failed=1, spent=8), 82, 16, id="joins batches that cannot bring enough"),
        pytest.param(Survey(scored=16, failed=12, spent=16), 74, 0, id="has enough failures"),
        pytest.param(Survey(scored=30, failed=1, spent=30), 60, 0, id="has spent a third"),
        pytest.param(Survey(scored=30, failed=0, spent=30), 60, 15, id="goes on while nothing fails"),
        pytest.param(Survey(scored=0, failed=0, spent=0), -4, 0, id="has no calls"),
    ],
)
def test_a_survey_grows_until_it_has_enough_failures_or_has_spent_its_share(survey, calls, size):
    assert survey.next_batch(calls=calls, budget=150) == size
