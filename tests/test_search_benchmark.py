"""benchmarks/search.py, on the stand-in that ships with it."""

import random
from statistics import fmean

import pytest

from benchmarks import search
from benchmarks.ticket_worlds import World
from evolution.agents.reflection_prompts import Case, RewriteTarget, write_request
from evolution.core.problems import Example
from evolution.core.scorers import SCORERS, Scoring


def test_it_runs_with_no_stand_in_named(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["search.py", "--worlds", "1", "--only", "upstream, 500"])
    monkeypatch.setattr("sys.path", [*search.sys.path])
    monkeypatch.setattr(search, "run_all", lambda jobs, *_: dict(map(search.measure, jobs)))
    search.main()

    _, start, found = (row.split(" | ") for row in capsys.readouterr().out.strip().splitlines())
    assert found[0] == "| upstream, 500"
    assert float(found[1]) > float(start[1])


def test_the_stand_in_learns_from_this_products_requests_too():
    world = World()
    cases = []
    for row in world.splits()["train"][:6]:
        reply = world.answer(world.seed_prompt, row["input"])
        grade = SCORERS[Scoring().name].grade(Example(row["input"], row["expected"]), reply, Scoring())
        cases.append(Case(row["input"], reply, grade.score, grade.feedback))
    request = write_request(RewriteTarget("rules", world.seed_prompt), cases=cases)

    assert world.accuracy(world.reflect(request, random.Random(0))) > world.accuracy(world.seed_prompt)


def test_true_accuracy_is_what_many_tickets_would_show():
    world = World(seed=1)
    prompt = "\n".join(f"{topic}: {queue}" for topic, queue in list(world.queues.items())[:6])
    rows = [row for split in world.splits().values() for row in split]
    right = [world.answer(prompt, f"{row['input']} {n}") == row["expected"] for row in rows for n in range(5)]
    assert fmean(right) == pytest.approx(world.accuracy(prompt), abs=0.05)
