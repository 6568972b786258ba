"""Stores, changes and removes people's ratings."""

from collections.abc import Iterable
from typing import TypeVar

from pydantic import ValidationError

from evolution.agents.hooks import load_redactor
from evolution.core.errors import Forbidden, Invalid, Stale
from evolution.core.ratings.reports import Opinion
from evolution.core.roles import Permission
from evolution.core.traffic.redaction import Redactor
from evolution.core.traffic.traces import TraceReport, first_error
from evolution.models import Actor, Problem, Rating, Scenario, User
from evolution.models.ratings import Draw, Output, link_to
from evolution.queries.people.access import granted_to, require
from evolution.queries.ratings.outputs import has_lost_texts, input_key_of, pass_mark, scenario_of, sealed_behind
from evolution.workflows.scenarios.curation import withdraw_problem
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.transactions import locked

Given = TypeVar("Given", bound=Opinion)

COMPARED = ("passed", "score", "comment", "expected", "is_random", "is_simulated")


def require_rater(actor: Actor, scenario: Scenario) -> None:
    require(actor, Permission.RATE, scenario)
    if isinstance(actor, User) and actor.is_agent:
        raise Forbidden("This account belongs to an agent token. Only a person may rate.")


def rate(
    *,
    actor: Actor,
    output: Output,
    passed: bool | None = None,
    score: float | None = None,
    comment: str = "",
    expected: str = "",
    is_random: bool = False,
    is_simulated: bool = False,
    is_revealed: bool = False,
) -> Rating:
    """Stores the actor's rating of an output, in place of their earlier one. One that was random stays so.

    `is_revealed` says that the scorer's verdict was in view.
    """
    scenario = scenario_of(output)
    require_rater(actor, scenario)
    given = {"passed": passed, "score": score, "comment": comment, "expected": expected}
    opinion = read_opinion(scenario, given | {"random": is_random or None, "simulated": is_simulated})
    with locked(scenario):
        output.refresh_from_db()
        return store_rating(scenario, output, opinion, rater=actor.username, is_revealed=is_revealed)[0]


def read_opinion(scenario: Scenario, given: object) -> Opinion:
    """Checks and redacts an opinion. Call it before taking the lock, since a hook may be slow."""
    try:
        return redacted(Opinion.model_validate(given), load_redactor(scenario.settings))
    except ValidationError as error:
        raise Invalid(first_error(error)) from None


def redacted(opinion: Given, redactor: Redactor) -> Given:
    """Redacts its texts as a trace's are, since a rater may quote the customer."""
    hidden = redactor.redact(TraceReport(session="rating", feedback=opinion.comment, expected=opinion.expected))
    texts = {"comment": hidden.feedback, "expected": hidden.expected}
    return opinion.model_copy(update={name: texts[name] for name in texts.keys() & opinion.model_fields_set})


def store_rating(
    scenario: Scenario, output: Output, opinion: Opinion, *, rater: str, is_revealed: bool = False
) -> tuple[Rating, bool]:
    """Returns the rating, and whether anything changed. Needs the scenario's lock, and an output read under it."""
    rating = output.ratings.filter(rater=rater).first() or Rating(scenario=scenario, rater=rater, **link_to(output))
    before = [getattr(rating, name) for name in COMPARED]
    verdict, is_gone = opinion.verdict(threshold=pass_mark(scenario, output)), has_lost_texts(output)
    rating.is_revealed |= is_revealed
    # People reconsider only where the scorer disagrees, so counting second thoughts would flatter it.
    if rating.is_random and rating.is_revealed and rating.blind_score is None:
        rating.blind_passed, rating.blind_score = rating.passed, rating.score
    if verdict == (rating.blind_passed, rating.blind_score):
        rating.blind_passed = rating.blind_score = None
    rating.passed, rating.score = verdict
    # A text that is left out stays, so that a file of verdicts alone loses nobody's comments.
    texts = {"comment": rating.comment, "expected": rating.expected} | opinion.model_dump(exclude_unset=True)
    rating.comment, rating.expected = ("", "") if is_gone else (texts["comment"], texts["expected"])
    rating.input_key = None if is_gone else input_key_of(scenario, output)
    # An import's mistake can be put right, but an output that was drawn here stays in the sample.
    drawn = output.draws.filter(rater=rater, answer=Draw.Answer.RATED)
    if opinion.random is not None and not (rating.is_random and drawn.exists()):
        rating.is_random = opinion.random
    rating.is_simulated = opinion.simulated
    if is_changed := before != [getattr(rating, name) for name in COMPARED]:
        rating.save()
    return rating, is_changed


def remove_rating(*, actor: Actor, rating: Rating) -> None:
    """Removes the actor's rating of an output that they picked."""
    require(actor, Permission.RATE, rating.scenario)
    if rating.rater != actor.username:
        raise Invalid("Only its rater may remove a rating.")
    with locked(rating.scenario):
        if Rating.objects.filter(pk=rating.pk, is_random=True).exists():
            raise Stale("This output was drawn at random, so removing its rating would skew the sample. Change it.")
        delete_rating(actor, rating)


def delete_rating(actor: Actor, rating: Rating) -> None:
    """Deletes a rating, and takes back the problem that was made from it. Needs the scenario's lock."""
    # An erasure finds a reflection by the ratings that it quoted.
    if rating.steps.exists():
        raise Stale("A search has read this rating, so it can be changed but not withdrawn.")
    stored = Rating.objects.filter(pk=rating.pk)
    if problem := Problem.objects.in_use().filter(pk__in=stored.values("problem")).first():
        if Permission.CURATE not in granted_to(actor, rating.scenario):
            raise Stale(f"A reviewer has made this rating {problem}, so it can be changed but not withdrawn.")
        withdraw_problem(actor=actor, problem=problem, reason="The rating that it was made from was withdrawn.")
    stored.delete()


def record_reveal(actor: Actor, shown: Iterable[Rating]) -> None:
    """Records that a person saw the scorer's verdict beside these ratings. Only their own are affected."""
    if own := [each.pk for each in shown if each.rater == actor.username and not each.is_revealed]:
        Rating.objects.filter(pk__in=own).update(is_revealed=True)


def record_ratings_shown(actor: Actor, scenario: Scenario, shown: Iterable[Rating]) -> None:
    """Records the test problems that these ratings' comments and corrected answers tell of."""
    record_test_exposure(actor, sealed_behind(scenario, (each for each in shown if each.comment or each.expected)))
