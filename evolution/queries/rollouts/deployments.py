"""What is live, and what was."""

from itertools import pairwise

from django.db.models import Exists, OuterRef, QuerySet

from evolution.core.errors import Stale
from evolution.core.guard.rollouts import is_in_canary
from evolution.models import Deployment, Proposal, Scenario, Variant


def current_deployment(scenario: Scenario) -> Deployment:
    return scenario.deployments.select_related("variant", "control", "rollout").latest("number")


def current_deployments() -> QuerySet[Deployment]:
    """Selects each scenario's current deployment."""
    later = Deployment.objects.filter(scenario=OuterRef("scenario"), number__gt=OuterRef("number"))
    return Deployment.objects.filter(~Exists(later))


def live_variant(scenario: Scenario) -> Variant:
    return scenario.deployments.select_related("variant", "control").latest("number").stable


def rolled_back_ids(scenario: Scenario) -> set[int]:
    """Returns the ids of variants whose last deployment ended in a rollback."""
    history = scenario.deployments.order_by("number").values_list("variant_id", "control_id", "kind")
    rolled_back = set()
    for (earlier, control, _), (later, _, kind) in pairwise(history):
        if kind == Deployment.Kind.ROLLBACK:
            rolled_back |= {earlier, control or earlier}
        rolled_back.discard(later)
    return rolled_back


def rollback_targets(scenario: Scenario) -> list[Variant]:
    """Lists the variants that served before and were not rolled back, latest first. The first is the default."""
    current, *earlier = scenario.deployments.select_related("variant")
    excluded = rolled_back_ids(scenario) | {current.variant_id}
    return list(dict.fromkeys(past.variant for past in earlier if past.variant_id not in excluded))


def declined_ids(scenario: Scenario) -> set[int]:
    """Returns the ids of variants whose latest decision was a rejection or rollback. No run proposes one again."""
    decided = scenario.proposals.filter(status__in=[Proposal.Status.APPROVED, Proposal.Status.REJECTED])
    last_word = dict(decided.order_by("closed_at").values_list("variant_id", "status"))
    rejected = {variant for variant, status in last_word.items() if status == Proposal.Status.REJECTED}
    return (rejected | rolled_back_ids(scenario)) - {scenario.deployments.latest("number").variant_id}


def only_checked_ids(scenario: Scenario) -> set[int]:
    """Returns the ids of variants that a check brought in, and that nobody has proposed and no search has reached."""
    drafts = scenario.checks.filter(is_first=True, variant__proposals=None, variant__steps_as_child=None)
    return set(drafts.values_list("variant", flat=True))


def variant_statuses(scenario: Scenario) -> dict[int, str]:
    """Returns the status of each variant that has been proposed or served. Later lines override earlier ones."""
    current = current_deployment(scenario)
    proposed = scenario.proposals.filter(status=Proposal.Status.OPEN).values_list("variant_id", flat=True)
    return {
        **dict.fromkeys(scenario.deployments.values_list("variant_id", flat=True), "was live"),
        **dict.fromkeys(declined_ids(scenario), "rejected"),
        **dict.fromkeys(rolled_back_ids(scenario), "rolled back"),
        **dict.fromkeys(proposed, "proposed"),
        current.variant_id: "canary",
        current.stable.pk: "live",
    }


def require_current(scenario: Scenario, seen: int) -> Deployment:
    """Refuses a decision that was made against an outdated deployment.

    It checks the deployment and not the variant, since a rollback can bring a variant back.
    """
    current = current_deployment(scenario)
    if current.number != seen:
        raise Stale(
            f"You saw deployment {seen}, but {current} is in force and serves {current.variant}. Nothing was changed."
        )
    return current


def variant_for(deployment: Deployment, session: str | None) -> Variant:
    if deployment.is_canary and deployment.rollout and session:
        taken = is_in_canary(session, salt=deployment.rollout.salt, traffic=deployment.traffic)
        return deployment.variant if taken else deployment.stable
    return deployment.stable
