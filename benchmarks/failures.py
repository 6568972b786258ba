"""Compares a scenario's diagnosed sessions with the outcomes and causes that people labelled.

    python benchmarks/failures.py SCENARIO outcomes.jsonl

Run it after `gepa-web diagnose`, on the same data folder. Each line of the file is {id, passed, kind, cause}.
Whether two causes are the same is for the reader to judge, so they are printed side by side.
"""

import argparse
import json
import os
from pathlib import Path

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gepa_web.settings")
django.setup()

from evolution.models import Run, Scenario  # noqa: E402
from evolution.queries.failures.modes import Failures  # noqa: E402

# These kinds in AgentRx's taxonomy put a failure down to the customer or the system.
NOT_THE_AGENTS = {"Underspecified User Intent", "Intent Not Supported", "System Failure", "Guardrails Triggered"}


def compare(name, path):
    scenario = Scenario.objects.get(name=name)
    failures, labels = Failures(scenario), {each["id"]: each for each in map(json.loads, path.read_text().splitlines())}
    groups = {"Put down to the agent": [], "Put down to others": [], "Passed": []}
    for reading in failures.readings.select_related("session").order_by("session"):
        label = labels[reading.session.key]
        blamed = "Put down to others" if label.get("kind") in NOT_THE_AGENTS else "Put down to the agent"
        groups["Passed" if label["passed"] else blamed].append((label, list(reading.occurrences.all())))
    for title, rows in groups.items():
        print(f"\n# {title}: {sum(bool(found) for _, found in rows)} of {len(rows)} called materially wrong")
        for label, found in rows:
            if found or not label["passed"]:
                print(f"{label['id']}\n  labelled: {label.get('kind', 'passed')}. {label.get('cause', '')}")
            for each in found:
                print(f"  found:    ({each.fault}, mode {each.mode_id}) {each.description}")
    print(f"\n# Failure modes: {len(failures.modes)}")
    for each in failures.modes:
        print(f"{each.mode.pk}. {each.mode.name} ({each.sessions}, {each.mode.fixable}). {each.mode.test}")
    runs = scenario.runs.filter(kind=Run.Kind.DIAGNOSE)
    tokens, read = sum(run.tokens or 0 for run in runs), sum(run.readings.count() for run in runs)
    print(f"\n# {tokens / read:,.0f} tokens for each of {read} sessions, grouping included")
    print(f"{failures.unread} unread, {failures.examples(None).count()} mistakes in no mode, {failures.counts}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario")
    parser.add_argument("outcomes", type=Path)
    options = parser.parse_args()
    compare(options.scenario, options.outcomes)
