"""Times every main page on a large scenario: python benchmarks/scale.py [SHARE]

A share of 1 is 1,000,000 traces, 500 variants and 1,000 problems, beside 199 small scenarios. The data is made up, and
the traces come by `import_traces`. Pages are timed in process, at the 95th percentile of 20 loads.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from datetime import datetime, timedelta
from statistics import median
from typing import Any

import in_process
from django.utils import timezone

from evolution.core.content import Content
from evolution.core.problems import Split
from evolution.models import SYSTEM, Evaluation, Run, Scenario, Step, User, Variant
from evolution.queries.review.evidence import project
from evolution.workflows.review.decisions import approve_proposal
from evolution.workflows.review.proposals import open_proposal, propose_change
from evolution.workflows.rollouts.guard import guard_rollout
from evolution.workflows.scenarios.variants import store_evaluations, store_variant
from evolution.workflows.search.runs import end_run, start_search
from evolution.workflows.traffic.traces import record_traces
from evolution.workflows.transactions import locked

WORDS = ["order", "refund", "account", "please", "status", "shipping", "invoice", "thanks", "help", "cancel"]
rng = random.Random(0)


def text(words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def with_archive(variants: int, problems: int) -> Scenario:
    rows = [{"input": f"{number} {text(30)}", "expected": rng.choice(WORDS)} for number in range(problems + 10)]
    scenario = in_process.scenario_with(
        text(200),
        name="large",
        train=rows[:10],
        tasks=rows[10:],
        gepa={"strategy": "classic", "max_metric_calls": 10**6},
    )
    run = start_search(actor=SYSTEM, scenario=scenario, foreground=True)
    family = [run.start]
    for number in range(1, variants):
        with locked(scenario):
            parent = rng.choice(family[-20:])
            content = Content({"rules": f"{parent.components['rules']}\nRule {number}: {text(8)}"})
            family.append(store_variant(scenario, content, origin=Variant.Origin.REFLECTION, parent=parent))
            scored = {"validation_score": rng.random(), "calls_before": number * problems, "outcome": Step.Outcome.KEPT}
            run.steps.create(number=number, parent=parent, child=family[-1], minibatch=[], reply=text(250), **scored)
    for variant in family:
        with locked(scenario):
            store_evaluations(
                [
                    Evaluation(
                        run=run,
                        setup=run.setup,
                        variant=variant,
                        problem_id=problem,
                        score=rng.random() < 0.6,
                        output=text(5),
                        tokens=300,
                    )
                    for problem in run.problems(Split.VALIDATION)
                ]
            )
    with locked(scenario):
        run.start_score = 0.6
        end_run(SYSTEM, run, Run.Status.SUCCEEDED)
        for variant in family[-2:]:
            proposal = open_proposal(SYSTEM, scenario, variant, note="A benchmark.")
            proposal.evidence_run = run
            proposal.projection = project(proposal)
            proposal.save()
    return scenario


def traces(count: int, variants: list[str], *, start: datetime, seconds_apart: float) -> Iterator[dict[str, Any]]:
    for number in range(count):
        at = start + timedelta(seconds=number * seconds_apart)
        yield {
            "session": uuid.UUID(int=rng.getrandbits(128)).hex,
            "variant": variants[number * len(variants) // count],
            "at": at.isoformat(),
            "passed": rng.random() < 0.8,
            "latency_ms": rng.randrange(200, 2000),
            "cost": rng.randrange(5, 50) / 10_000,
            "input": text(40),
            "output": text(40),
        }


def import_history(scenario: Scenario, count: int) -> None:
    names = list(scenario.variants.order_by("-id").values_list("name", flat=True))
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        start = timezone.now() - timedelta(seconds=2 * count + 100)
        file.writelines(f"{json.dumps(trace)}\n" for trace in traces(count, names, start=start, seconds_apart=2))
        file.flush()
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "gepa_web", "import_traces", scenario.name, file.name], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(f"Import: {count / (time.perf_counter() - started):,.0f} traces a second, and {peak:.0f} MB at most")


def add_scenarios(total: int) -> None:
    """Adds small scenarios up to this total, each with a canary and a trace in every hour of the last week."""
    for _ in range(total - Scenario.objects.count()):
        scenario = in_process.scenario_with(text(200))
        proposal = propose_change(actor=SYSTEM, scenario=scenario, changes=Content({"rules": text(200)}), note="")
        approve_proposal(
            actor=User.objects.get(), proposal=proposal, deployment=1, override="Unscored.", traffic=20, floors={}
        )
        names, start = ["baseline-v0", proposal.variant.name], timezone.now() - timedelta(days=7)
        record_traces(
            actor=SYSTEM, scenario=scenario, reports=list(traces(168, names, start=start, seconds_apart=3600))
        )


def time_the_guard(scenario: Scenario) -> None:
    def report_and_check() -> float:
        reports = list(traces(100, [rollout.variant.name], start=timezone.now(), seconds_apart=0))
        record_traces(actor=SYSTEM, scenario=scenario, reports=reports)
        started = time.perf_counter()
        guard_rollout(rollout)
        return (time.perf_counter() - started) * 1000

    rollout = scenario.rollouts.latest("id")
    print(f"A guard check on 100 new traces: {median(report_and_check() for _ in range(20)):.0f} ms")


def main(share: float) -> None:
    client = in_process.signed_in()
    if (scenario := Scenario.objects.filter(name="large").first()) is None:
        scenario = with_archive(round(500 * share), round(1000 * share))
        import_history(scenario, round(1_000_000 * share))
    opened = {f"/proposals/{scenario.proposals.latest('id').pk}/"}
    times = {address: in_process.page_ms(client, address) for address in opened}
    if not scenario.rollouts.exists():
        approve_proposal(
            actor=User.objects.get(),
            proposal=scenario.proposals.earliest("id"),
            deployment=1,
            override="Unscored.",
            floors={},
        )
    time_the_guard(scenario)
    last = scenario.variants.latest("id").name
    own = [
        "",
        "proposals/",
        "runs/",
        "runs/new/",
        "variants/",
        f"variants/{last}/",
        "lineage/",
        "heat-map/",
        "compare/",
        "problems/",
    ]
    own += ["?period=all", "traffic/?period=all"]
    own += ["traffic/", "traffic/sessions/", "traffic/sessions/?outcome=failed", "traffic/sessions/?outcome=unscored"]
    own += ["traffic/sessions/?key=abcde", "rollouts/", "history/", "history/live/", "audit/", "people/"]
    others = [
        "/",
        "/audit/",
        "/runs/1/",
        "/runs/1/steps/1/",
        "/problems/20/",
        "/sessions/1/",
        "/rollouts/1/",
    ]
    for address in [*others, *(f"/scenarios/large/{page}" for page in own), "/api/v1/scenarios/large/metrics"]:
        times[address] = in_process.page_ms(client, address)
    add_scenarios(round(200 * share))
    for address in ("/scenarios/", "/metrics"):
        times[address] = in_process.page_ms(client, address)
    for address in sorted(times, key=times.__getitem__, reverse=True):
        print(f"{times[address]:6.0f} ms  {address}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("share", type=float, nargs="?", default=1)
    options = parser.parse_args()
    main(options.share)
