"""A scenario's whole archive: its variants, problems, evaluations and steps."""

import math
from pathlib import Path
from typing import Any

from django.db.models import Q

from evolution.core.problems import Split
from evolution.core.settings.scenario import Settings
from evolution.formats.scenarios.archives import (
    ArchivedEvaluation,
    ArchivedProblem,
    ArchivedStep,
    ArchiveFile,
    Candidate,
)
from evolution.models import Evaluation, Purpose, Run, Scenario, Setup, Step
from evolution.queries.ratings.listing import archived_ratings
from evolution.queries.rollouts.deployments import variant_statuses
from evolution.queries.scenarios.lineage import parent_ids
from evolution.queries.search.archive import score_table
from evolution.queries.search.seal import seen_ids


def archive_copy_path(scenario: Scenario, settings: Settings) -> Path | None:
    """Returns where a search with these settings keeps a copy of the archive, if it keeps one."""
    folder = settings.evolution.gepa.archive
    return Path(settings.folder, folder, f"{scenario.name}.json") if folder else None


def archive_of(scenario: Scenario, *, transcripts: bool = True) -> ArchiveFile:
    # Each part is read before those that it names, so that a run in progress leaves no dangling reference.
    steps: list[Any] = list(Step.objects.filter(run__scenario=scenario).exclude(outcome="").values())
    skipped = {"candidate", "ratings", *(() if transcripts else ("transcript",))}
    columns = [name for name in ArchivedEvaluation.model_fields if name not in skipped]
    scored = Evaluation.objects.filter(variant__in=scenario.variants.in_lineage())
    evaluations = list(scored.values("pk", "variant", *columns))
    latest = scenario.runs.filter(Q(kind__in=[Run.Kind.REFLECT, Run.Kind.IMPORT]) | Q(purpose=Purpose.EVIDENCE)).first()
    parents, statuses = parent_ids(scenario), variant_statuses(scenario)
    variants, problems = list(scenario.variants.in_lineage()), list(scenario.problems.all())
    setups = list(dict.fromkeys([*([latest.setup_key] if latest else []), *(each["setup"] for each in evaluations)]))
    candidate, problem = ({each.pk: place for place, each in enumerate(rows)} for rows in (variants, problems))
    validation = latest.problems(Split.VALIDATION) if latest else []
    scores = score_table(setups[0], list(candidate), validation).tolist() if latest else [[] for _ in variants]
    described, ratings = Setup.objects.in_bulk(setups), archived_ratings(scenario)
    return ArchiveFile(
        scenario=scenario.name,
        candidates=[
            Candidate(
                id=variant.name,
                texts=variant.components,
                parameters=variant.parameters,
                origin=variant.origin,
                standing=statuses.get(variant.pk, ""),
                parent=next((candidate[pk] for pk in parents[variant.pk] if pk < variant.pk), None),
                parents=[candidate[pk] for pk in parents[variant.pk]],
                val_scores=None if all(map(math.isnan, row)) else [None if math.isnan(each) else each for each in row],
            )
            for variant, row in zip(variants, scores, strict=True)
        ],
        problems=[
            ArchivedProblem(input=each.input, expected=each.expected, extra=each.extra, splits=each.splits)
            for each in problems
        ],
        validation=[problem[pk] for pk in validation],
        seen=sorted(problem[pk] for pk in seen_ids(scenario) if pk in problem),
        setups=[described[pk].description for pk in setups],
        evaluations=[
            ArchivedEvaluation.model_validate(
                each
                | {
                    "candidate": candidate[each["variant"]],
                    "problem": problem[each["problem"]],
                    "setup": setups.index(each["setup"]),
                    "ratings": ratings[each["pk"]],
                }
            )
            for each in evaluations
        ],
        steps=[
            ArchivedStep.model_validate(
                step
                | {role: candidate.get(step[f"{role}_id"]) for role in ("parent", "other_parent", "child")}
                | {"minibatch": [problem[pk] for pk in step["minibatch"]]}
            )
            for step in steps
        ],
    )
