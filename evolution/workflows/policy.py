"""A scenario's review policy, which its file and its admins may both set."""

from evolution.core.errors import Invalid
from evolution.core.roles import Permission
from evolution.core.settings import Review
from evolution.models import Actor, Scenario
from evolution.queries.access import require
from evolution.queries.preconditions import require_reason
from evolution.workflows.audit import record_event
from evolution.workflows.locking import locked


def set_review_policy(*, actor: Actor, scenario: Scenario, review: Review, reason: str) -> None:
    require(actor, Permission.MANAGE, scenario)
    with locked(scenario):
        reason, earlier = require_reason(reason), scenario.settings.review
        if review == earlier:
            raise Invalid("Nothing was changed.")
        scenario.applied_review = scenario.applied_review or earlier.model_dump()
        scenario.stored_settings = scenario.stored_settings | {"review": review.model_dump()}
        scenario.save()
        before, after = earlier.model_dump(), review.model_dump()
        record_event(actor, "policy.changed", scenario, reason=reason, before=before, after=after)


def policy_after_apply(actor: Actor, scenario: Scenario, in_file: Review) -> Review:
    """An admin's policy stands until the file's own changes."""
    if scenario.applied_review and Review(**scenario.applied_review) == in_file:
        return scenario.settings.review
    if in_file != scenario.settings.review:
        require(actor, Permission.MANAGE, scenario)
    scenario.applied_review = {}
    return in_file
