"""Hands outputs to raters one at a time, and takes their verdicts, skips and undos."""

from random import Random

from django.utils import timezone

from evolution.core.errors import Stale
from evolution.models import Actor, Rating, Scenario
from evolution.models.ratings import NO_TEXTS, Draw, link_to
from evolution.queries.ratings.draws import Source, choose_output, own_draws, unrated_skips
from evolution.queries.ratings.outputs import WITH_OUTPUT, has_lost_texts
from evolution.workflows.ratings.ratings import delete_rating, read_opinion, require_rater, store_rating
from evolution.workflows.transactions import locked


def next_draw(*, actor: Actor, scenario: Scenario, source: Source, rng: Random | None = None) -> Draw | None:
    """Returns the actor's open draw, or else draws an output for them. Returns None if none is left."""
    require_rater(actor, scenario)
    rater, rng = actor.username, rng or Random()
    waiting = own_draws(scenario.draws.filter(answer=""), scenario, source, rater).select_related(*WITH_OUTPUT)
    while not (draw := waiting.order_by("changed_at").last()):
        # Choosing may read many rows, so it is done before taking the lock.
        started = timezone.now()
        if (output := choose_output(scenario, source, rater=rater, rng=rng)) is None:
            return None
        with locked(scenario):
            # Another tab may have drawn meanwhile, or another rater have been given this output.
            if not waiting.exists() and not output.draws.filter(changed_at__gte=started).exists():
                typed = output.ratings.filter(rater=rater).values(*NO_TEXTS).first() or {}
                scenario.draws.create(rater=rater, **link_to(output), **typed)
    return draw


def rate_draw(
    *,
    actor: Actor,
    draw: Draw,
    passed: bool | None = None,
    score: float | None = None,
    comment: str = "",
    expected: str = "",
) -> Rating:
    scenario = _require_own(actor, draw)
    given = {"passed": passed, "score": score, "comment": comment, "expected": expected, "random": True}
    opinion = read_opinion(scenario, given)
    with locked(scenario, draw):
        rating, _ = store_rating(scenario, draw.output, opinion, rater=draw.rater)
        _answer(draw, Draw.Answer.RATED)
    return rating


def skip_draw(*, actor: Actor, draw: Draw, comment: str = "", expected: str = "") -> None:
    """Passes an output on to the next rater. What was typed is kept, in case its rater comes back to it."""
    scenario = _require_own(actor, draw)
    typed = read_opinion(scenario, {"passed": False, "comment": comment, "expected": expected})
    with locked(scenario, draw):
        if draw.answer != Draw.Answer.RATED:
            _answer(draw, Draw.Answer.SKIPPED, typed.comment, typed.expected)


def undo_draw(*, actor: Actor, draw: Draw) -> None:
    """Withdraws a verdict or a skip, and puts the output before its rater again with what they had typed."""
    with locked(_require_own(actor, draw), draw):
        rating = draw.rating
        if rating and rating.is_revealed:
            raise Stale("You have seen the scorer's verdict since, so this rating can be changed but not undone.")
        if has_lost_texts(draw.output):
            raise Stale("The texts of that output have been removed, so it cannot be shown again.")
        typed = rating or draw
        _answer(draw, "", typed.comment, typed.expected)
        if rating:
            delete_rating(actor, rating)


def reopen_skip(*, actor: Actor, scenario: Scenario, source: Source) -> None:
    """Puts the actor's oldest skip before them again."""
    require_rater(actor, scenario)
    if draw := own_draws(unrated_skips(scenario), scenario, source, actor.username).order_by("changed_at").first():
        undo_draw(actor=actor, draw=draw)


def _answer(draw: Draw, answer: str, comment: str = "", expected: str = "") -> None:
    draw.answer = answer
    draw.comment, draw.expected = ("", "") if has_lost_texts(draw.output) else (comment, expected)
    draw.save()


def _require_own(actor: Actor, draw: Draw) -> Scenario:
    require_rater(actor, draw.scenario)
    if draw.rater != actor.username:
        raise Stale("This output was drawn for someone else. Open the Rate page again to get your own.")
    return draw.scenario
