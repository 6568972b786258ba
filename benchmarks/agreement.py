"""Loads real answers, GPT-4's verdicts and people's ratings through the API, and prints what the product reports.

    python benchmarks/agreement.py nq_rated.csv

The file has a row for each system's answer to each question, with the columns question, answer, gpt4, people, rater_1
and rater_2. Each verdict is 0 or 1.
"""

import argparse
import csv
import random
from pathlib import Path
from statistics import fmean
from typing import Any

from in_process import page_ms, scenario_with, signed_in

from evolution.core.ratings.agreement import Compared, with_people
from evolution.core.ratings.inference import corrected_mean
from evolution.core.roles import Role
from evolution.workflows.people.accounts import add_user
from evolution.workflows.ratings.imports import record_ratings

SAMPLE, DRAWS = 60, 2000
Row = dict[str, str]
client = signed_in()


def agreement(rows: list[Row], *, raters: list[str]) -> tuple[dict[str, Any], str]:
    """Reports each answer as a trace with GPT-4's verdict as its outcome, and returns the agreement and its page."""
    scenario = scenario_with("Answer the question.")
    traces = [
        {"session": str(n), "input": row["question"], "output": row["answer"], "passed": row["gpt4"] == "1"}
        for n, row in enumerate(rows)
    ]
    client.post(f"/api/v1/scenarios/{scenario}/traces", {"traces": traces}, content_type="application/json")
    for rater in raters:
        given = [(n, row[rater]) for n, row in enumerate(rows) if row[rater] in ("0", "1")]
        ratings = [{"session": str(n), "passed": verdict == "1", "random": True} for n, verdict in given]
        user = add_user(name=f"{rater}-{scenario.pk}", role=Role.RATER)
        assert record_ratings(actor=user, scenario=scenario, reports=ratings).accepted == len(ratings)
    return client.get(f"/api/v1/scenarios/{scenario}/agreement").json(), f"/scenarios/{scenario}/scorers/"


def described(row: dict[str, Any]) -> str:
    return f"{row['agreement']:.1%} ({row['low']:.1%} to {row['high']:.1%}) of {row['n']:,}, kappa {row['kappa']:.2f}"


def coverage(rows: list[Row]) -> None:
    """Prints how often the intervals from a small random sample hold the figures from every rating."""
    pairs, rng = [(row["gpt4"] == "1", row["people"] == "1") for row in rows], random.Random(0)
    agrees, judged, passes = fmean(a == b for a, b in pairs), *map(fmean, zip(*pairs, strict=True))
    held = []
    for sample in (rng.sample(pairs, SAMPLE) for _ in range(DRAWS)):
        found, (scores, ratings) = (
            with_people([Compared(*each, n) for n, each in enumerate(sample)]),
            zip(*sample, strict=True),
        )
        rate = corrected_mean(scorer_mean=judged, total=len(pairs), scores=scores, ratings=ratings)
        held.append((found.low <= agrees <= found.high, rate.low <= passes <= rate.high))  # type: ignore[operator]
    first, second = map(fmean, zip(*held, strict=True))
    print(f"GPT-4 passes {judged:.1%} and people {passes:.1%}. In {DRAWS:,} draws of {SAMPLE} ratings,")
    print(f"  the agreement's interval held {first:.1%} of the time, and the corrected pass rate's {second:.1%}.")


def main(path: Path) -> None:
    with path.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if {row["gpt4"], row["people"]} <= {"0", "1"}]
    distinct = list({(row["question"], row["answer"]): row for row in rows}.values())
    for label, chosen in (("distinct answers", distinct), ("every system's answers", rows)):
        found, page = agreement(chosen, raters=["people"])
        gpt4 = found["scorers"][0]
        print(f"GPT-4 with people, {label}: {described(gpt4)}")
        print(f"  {gpt4['false_passes']} false passes and {gpt4['false_failures']} false failures")
    print(f"  the page takes {page_ms(client, page):.0f} ms at the 95th percentile")
    found, _ = agreement(distinct, raters=["rater_1", "rater_2"])
    print(f"The two raters with each other, distinct answers: {described(found['people'])}")
    print(f"GPT-4 with the two raters, ties left out: {described(found['scorers'][0])}")
    coverage(distinct)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    main(options.file)
