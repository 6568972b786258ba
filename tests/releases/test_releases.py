"""Programs and data from every recorded release must keep working. A record is never edited."""

import json
import re
import shutil
from functools import partial

import pytest

from tests.releases.record import HERE, surface
from tests.support.installation import eventually

RENAMED_MODELS = {"Gate": "RateLimiter", "Sighting": "TestExposure"}
RELEASES = pytest.mark.parametrize(
    "release", sorted(path.parent for path in HERE.glob("*/surface.txt")), ids=lambda path: path.name
)


def is_announced_as_removed(line):
    """An entry under Removed in the changelog begins with its names, each in backticks, and then a colon."""
    sections = re.findall(r"^### Removed\n(.*?)^#", (HERE.parents[1] / "CHANGELOG.md").read_text(), re.M | re.S)
    entries = re.findall(r"^- ((?:`[^`]+`(?:, | and )?)+):", "".join(sections), re.M)
    names = [name.replace(": ", " = ") for name in re.findall(r"`([^`]+)`", "".join(entries))]
    return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", line) for name in names)


@RELEASES
def test_nothing_is_taken_away_unannounced_and_nothing_old_demands_more(release):
    then, now = set((release / "surface.txt").read_text().splitlines()), set(surface())
    assert {
        line for line in then - now if not line.endswith("(required)") and not is_announced_as_removed(line)
    } == set()
    demands = {line.removesuffix(" (required)") for line in now - then if line.endswith("(required)")}
    # A new key may demand keys of its own, and a new command or route arguments of its own.
    assert {
        line for line in demands if line in then or re.sub(r"(\.| takes | )\w+( at \d+)?$", "", line) in then
    } == set()


def is_within(then, now):
    if isinstance(then, dict):
        if "cautions" in then:
            # Warnings are worked out on each request, and a later release may know of more kinds.
            kinds = {each["kind"] for each in then["cautions"]}
            now = now | {"cautions": [each for each in now["cautions"] if each["kind"] in kinds]}
        return all(key in now and is_within(value, now[key]) for key, value in then.items())
    if isinstance(then, list):
        return len(then) == len(now) and all(map(is_within, then, now))
    return then == (pytest.approx(now) if isinstance(now, float) else now)


@RELEASES
def test_its_data_opens_whole_and_can_be_built_on(release, new_installation):
    recorded = json.loads((release / "answers.json").read_text())
    if new_installation.environment["DATABASE_URL"]:
        new_installation.run("restore", release / "data/db.sqlite3")
    else:
        shutil.copytree(release / "data", new_installation.folder / "data")
    assert "is whole" in new_installation.run("verify_audit")
    rows = {RENAMED_MODELS.get(model, model): count for model, count in recorded["rows"].items()}
    assert is_within(rows, new_installation.count_rows())
    new_installation.serve()
    call = partial(new_installation.call, recorded["token"])
    assert [route for route, answer in recorded["api"].items() if not is_within(answer, call(route))] == []
    runs = [answer for route, answer in recorded["api"].items() if re.fullmatch(r"runs/\d+", route)]
    months = [
        month for name in {run["scenario"] for run in runs} for month in call(f"scenarios/{name}/spend")["months"]
    ]
    assert sum(month["tokens"] or 0 for month in months) >= sum(run["tokens"] or 0 for run in runs) > 0
    if pages := recorded.get("pages"):
        browser = new_installation.sign_in("admin", recorded["password"])
        for path, texts in pages.items():
            page = browser.get(f"{new_installation.url}/{path}")
            assert (page.status_code, [text for text in texts if text not in page.text]) == (200, []), path
    assert call("proposals/2/approve", {"deployment": 3, "override": "A test."})["status"] == "approved"
    run = f"runs/{call('scenarios/kept/runs', {})['id']}"
    eventually(lambda: call(run)["status"] not in ("queued", "running"))
    assert call(run)["status"] == "succeeded"
