"""Imports another search's results. Its scores get their own setup, so they are never mistaken for measured ones."""

import re

from evolution.core.audit import AuditAction
from evolution.core.components import chosen
from evolution.core.content import Content
from evolution.core.errors import Invalid, suggestion
from evolution.core.problems import Example, Split
from evolution.core.roles import Permission
from evolution.core.text import digest, storable
from evolution.formats.scenarios.archives import ArchiveFile, Candidate, UnscoredArchive
from evolution.models import Actor, Evaluation, Lineage, Problem, Run, Scenario, Setup, Variant
from evolution.queries.people.access import require, require_unarchived
from evolution.queries.review.evidence import project
from evolution.queries.rollouts.deployments import declined_ids, live_variant
from evolution.workflows.audit import record_event
from evolution.workflows.ratings.imports import restore_ratings
from evolution.workflows.review.proposals import open_proposal
from evolution.workflows.scenarios.problems import store_problem
from evolution.workflows.scenarios.variants import is_name_taken, store_evaluations, store_variant
from evolution.workflows.search.runs import end_run, stored_setup
from evolution.workflows.search.seal import record_seen
from evolution.workflows.transactions import locked


def import_run(*, actor: Actor, scenario: Scenario, archive: ArchiveFile, source: str) -> Run:
    """Imports another search as a run. Importing the same file again adds nothing."""
    require(actor, Permission.MANAGE, scenario)
    content = archive.model_dump(mode="json", exclude_defaults=True)
    mark = {"imported_from": storable(source), "archive": digest(content)}
    with locked(scenario):
        require_unarchived(scenario)
        setups = [stored_setup(description | mark) for description in archive.setups or [{}]]
        if earlier := scenario.runs.filter(setup=setups[0], kind=Run.Kind.IMPORT).first():
            return earlier
        live, variants = live_variant(scenario), _store_variants(scenario, archive.candidates)
        problems = _store_problems(scenario, archive, source)
        run = scenario.runs.create(
            kind=Run.Kind.IMPORT,
            phase=Run.Phase.EVIDENCE,
            end=Run.End.IMPORTED,
            setup=setups[0],
            stored_settings=scenario.stored_settings,
            splits={split: [] for split in Split}
            | {Split.VALIDATION: [problems[place] for place in archive.validation]},
            start=live,
            best=live,
            max_metric_calls=0,
            started_by=actor.username,
        )
        _store_results(run, archive, variants, problems, setups)
        counts = {"candidates": len(variants), "evaluations": len(archive.evaluations)}
        record_event(actor, AuditAction.RUN_IMPORTED, run, after=mark | counts)
        end_run(actor, run, Run.Status.SUCCEEDED, cause=_propose_the_best(actor, run, archive, variants))
    return run


def _store_problems(scenario: Scenario, archive: ArchiveFile, source: str) -> list[int]:
    """Stores the file's problems. Its search is taken to have seen all but those that it kept for its test."""
    examples = [
        Example(each.input or f"Erased problem {place} of {source}", each.expected, each.extra)
        for place, each in enumerate(archive.problems)
    ]
    problems = [store_problem(scenario, example, origin=Problem.Origin.IMPORT) for example in examples]
    seen = {place for place, each in enumerate(archive.problems) if Split.TEST not in each.splits}
    seen.update(archive.seen, archive.validation, *(step.minibatch for step in archive.steps))
    record_seen(scenario, (problems[place].key for place in seen))
    return [problem.pk for problem in problems]


def imported_variants(run: Run, archive: ArchiveFile) -> list[Variant]:
    """Finds the variants that an archive's candidates became, in the file's order."""
    digests = [_content_of(run.scenario, run.start, candidate).digest for candidate in archive.candidates]
    found = {variant.digest: variant for variant in run.scenario.variants.filter(digest__in=digests)}
    return [found[each] for each in dict.fromkeys(digests) if each in found]


def _content_of(scenario: Scenario, live: Variant, candidate: Candidate) -> Content:
    texts = {
        _component_meant(scenario, live, name, alone=len(candidate.texts) == 1): text
        for name, text in candidate.texts.items()
    }
    return live.content.updated(Content(texts, candidate.parameters))


def _store_variants(scenario: Scenario, candidates: list[Candidate]) -> list[Variant]:
    live, variants = live_variant(scenario), []
    for candidate in candidates:
        content = _content_of(scenario, live, candidate)
        is_free = re.fullmatch(r"[\w.+-]{1,120}", candidate.id) and not is_name_taken(scenario, candidate.id)
        variants.append(
            store_variant(
                scenario, content, origin=Variant.Origin.IMPORT, parent=None, name=candidate.id if is_free else ""
            )
        )
    links = (
        Lineage(parent=variants[parent], child=child)
        for child, candidate in zip(variants, candidates, strict=True)
        for parent in candidate.parents
        if variants[parent] != child
    )
    Lineage.objects.bulk_create(links, ignore_conflicts=True)
    return variants


def _component_meant(scenario: Scenario, live: Variant, name: str, *, alone: bool) -> str:
    """Matches an imported component to one of the scenario's.

    It goes by name, by Reef's names for files such as `rules` and `skill:NAME`, or by being the only one on both sides.
    """
    if name in live.components:
        return name
    kind, _, title = name.partition(":")
    of_kind = chosen(scenario.settings.kinds_of(live.components), [kind])
    matches = [each for each in of_kind if not title or title in re.split(r"[/.]", each)]
    matches = matches or (scenario.settings.rewritable(live.components) if alone else [])
    if len(matches) != 1:
        raise Invalid(
            f"The file has a component {name!r}, and {scenario} does not. {suggestion(name, live.components)}"
        )
    return matches[0]


def _store_results(
    run: Run, archive: ArchiveFile, variants: list[Variant], problems: list[int], setups: list[Setup]
) -> None:
    evaluations = [
        Evaluation(
            run=run,
            variant=variants[each.candidate],
            problem_id=problems[each.problem],
            setup=setups[each.setup],
            **each.model_dump(exclude={"candidate", "problem", "setup", "ratings"}),
        )
        for each in archive.evaluations
    ]
    store_evaluations(evaluations)
    restore_ratings(run.scenario, zip(evaluations, (each.ratings for each in archive.evaluations), strict=True))
    for number, step in enumerate(archive.steps, 1):
        family = {
            role: variants[place]
            for role in ("parent", "other_parent", "child")
            if (place := getattr(step, role)) is not None
        }
        minibatch = {"minibatch": [problems[place] for place in step.minibatch]}
        run.steps.create(number=number, calls_before=0, **step.model_dump() | family | minibatch)


def _propose_the_best(actor: Actor, run: Run, archive: ArchiveFile, variants: list[Variant]) -> str:
    """Proposes the best imported candidate, or the last where none has a score. Returns why, if none is proposed."""
    declined = declined_ids(run.scenario)
    best = archive.best(
        place
        for place, candidate in enumerate(archive.candidates)
        if variants[place].pk not in declined and candidate.standing not in ("rejected", "rolled back")
    )
    has_scores = not isinstance(archive, UnscoredArchive)
    if best is None:
        return "No candidate that may be proposed has a score." if has_scores else "Its last candidate was declined."
    run.best = variants[best]
    if run.best == run.start:
        return f"Its {'best' if has_scores else 'last'} candidate is live already."
    note = (
        f"The best candidate of {run}, by its imported scores."
        if has_scores
        else f"The last candidate of {run}. Its file holds no scores, so nothing yet shows that it is better."
    )
    run.proposal = open_proposal(actor, run.scenario, run.best, note=note)
    if has_scores and run.proposal.evidence_run is None:
        run.proposal.evidence_run = run
        run.proposal.projection = project(run.proposal)
        run.proposal.save(update_fields=["evidence_run", "projection"])
    return ""
