import pytest
from pydantic import ValidationError

from evolution.core.settings.guard import GuardSettings
from evolution.core.traffic.metrics import MAIN_METRICS, Metric


def test_by_default_only_a_regression_rolls_back():
    settings = GuardSettings()
    assert (settings.below_projection, settings.regressed) == ("alert", "rollback")


def test_extra_metrics_join_the_main_ones_once():
    assert GuardSettings(metrics=["cost", "pass_rate", "cost"]).watched == (*MAIN_METRICS, Metric.COST)


@pytest.mark.parametrize(
    "block",
    [
        {"regressed": "ignore"},
        {"level": 5},
        {"metrics": ["joy"]},
        {"margins": {"pass_rate": 5}},
        {"margins": {"cost": 0}},
    ],
)
def test_a_mistaken_setting_is_refused(block):
    with pytest.raises(ValidationError, match=next(iter(block))):
        GuardSettings.model_validate(block)
