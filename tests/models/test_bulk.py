import pytest

from evolution.models import Session, Trace
from evolution.models.bulk import new_row


def state_of(row):
    return vars(row) | {"_state": (row._state.adding, row._state.db)}


@pytest.mark.parametrize(("model", "values"), [(Trace, {"phases": {"plan": 1}}), (Session, {"scenario_id": 7})])
def test_a_new_row_is_as_django_makes_it(model, values):
    assert state_of(new_row(model, **values)) == state_of(model(**values))


def test_new_rows_share_no_default():
    new_row(Trace).spans["seen"] = True
    assert new_row(Trace).spans == {}


def test_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match="Trace has no pased"):
        new_row(Trace, pased=True)
