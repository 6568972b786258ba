import pytest

from tests.support.quiz import problems


@pytest.fixture
def auto(apply):
    def auto(gepa=None, evolution=None, **keys):
        gepa = {"strategy": "auto", "max_metric_calls": 300, "concurrency": 16} | (gepa or {})
        data = {"train": problems("train", 36), "tasks": problems("validation", 24)} | (evolution or {})
        return apply(gepa=gepa, evolution=data, **{"parameters": {}} | keys).scenario

    return auto
