"""Has a scenario's judge score a sample of the traffic that came with no outcome, and the traces that people rated."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from itertools import chain, zip_longest
from threading import Event

from django.db.models import QuerySet
from django.utils import timezone

from evolution.agents import connections
from evolution.agents.call_log import CallLog
from evolution.agents.chat import Outage, RequestFailed
from evolution.agents.judge import judge
from evolution.agents.meters import MeteredModel
from evolution.core.ratings.judges import traffic_judge, traffic_standard
from evolution.core.scorers.rubrics import DEFAULT_RUBRIC, INSTRUCTIONS_VARIABLE
from evolution.core.settings.models import Endpoint
from evolution.core.settings.scenario import Settings
from evolution.core.settings.traces import TrafficJudging
from evolution.core.spending import Charge, Role
from evolution.core.text import storable
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import Judgement, Purpose, Scenario, Trace
from evolution.models.history import ERASED
from evolution.queries.ledger import monthly_budget, traffic_calls_left
from evolution.queries.ratings.outputs import example_to_judge
from evolution.queries.rollouts.sessions import awaiting_a_new_verdict, history_of
from evolution.queries.search.replay import instructions_of
from evolution.workflows.budget import announce_used_up, record_charges
from evolution.workflows.engine.rate_limits import reserve_calls
from evolution.workflows.traffic.scores import redacted_texts
from evolution.workflows.traffic.standards import follow_standard, use_verdicts
from evolution.workflows.transactions import locked

TRACES_AT_ONCE, THREADS = 32, 8
# After a change of standard, the guard gets this many of the replaced variant's sessions to compare with.
SESSIONS_JUDGED_AGAIN = 200


def judge_traffic(scenario: Scenario) -> None:
    settings = scenario.settings
    if (wanted := settings.traces.judge) is None or scenario.archived_at:
        return
    endpoint = settings.evolution.require_models().for_judging.model_copy(update={"retries": 1})
    standard = traffic_standard(settings)
    if standard != scenario.standards.current:
        with locked(scenario):
            if not follow_standard(scenario):
                return
    if not (due := len(_due(scenario, wanted, standard))):
        return
    with reserve_calls(endpoint, wanted=due) as admitted:
        with locked(scenario):
            if standard != scenario.standards.current:
                return
            claims = Judgement.objects.bulk_create(
                Judgement(scenario=scenario, trace=trace, standard=standard, is_sampled=_is_sampled(trace, wanted))
                for trace in _due(scenario, wanted, standard)[:admitted]
            )
        charges = _ask(endpoint, claims, scenario, settings)
    _record(scenario, claims, standard, charges)


def _ask(endpoint: Endpoint, claims: list[Judgement], scenario: Scenario, settings: Settings) -> list[Charge]:
    """Gives each claim the judge's verdict, or the error that it met. Returns the calls that this took."""
    rubric, wanted = traffic_judge(settings), settings.traces.judge
    assert rubric is not None
    assert wanted is not None
    log, model = CallLog(), MeteredModel(connections.connect(endpoint, stop=Event()), Role.JUDGE, endpoint)
    examples = {claim.pk: example_to_judge(scenario, claim.trace) for claim in claims}
    # With no rubric of the team's own, the agent's instructions are all that says what is right.
    for claim in claims if rubric.rubric == DEFAULT_RUBRIC else ():
        examples[claim.pk].extra[INSTRUCTIONS_VARIABLE] = instructions_of(claim.trace)
    with closing(model), ThreadPoolExecutor(THREADS) as threads:

        def ask(claim: Judgement) -> None:
            trace = claim.trace
            example, transcript = examples[claim.pk], trace.messages if rubric.sees_transcript else ()
            try:
                grade = judge(model, example, trace.output, rubric=rubric.rubric, transcript=transcript)
            except (Outage, RequestFailed) as error:
                claim.error = storable(str(error))
            else:
                claim.passed, claim.score, claim.feedback = grade.score >= wanted.pass_at, grade.score, grade.feedback

        list(threads.map(lambda claim: log.watch(ask, claim), claims))
    return incidents.charges if (incidents := log.take()) else []


def _record(scenario: Scenario, claims: list[Judgement], standard: str, charges: list[Charge]) -> None:
    redacted = redacted_texts(scenario.settings, [each.feedback for each in claims])
    with locked(scenario):
        record_charges(scenario, charges, purpose=Purpose.TRAFFIC)
        if (budget := monthly_budget(scenario)) and not budget.left:
            announce_used_up(scenario, budget)
        # A session may have been erased or trimmed while the judge was asked.
        blank = set(Trace.objects.filter(judgements__in=claims, output="").values_list("pk", flat=True))
        for claim, feedback in zip(claims, redacted, strict=True):
            claim.feedback = "" if claim.trace_id in blank else feedback
            claim.error = ERASED if claim.error and claim.trace_id in blank else claim.error
        Judgement.objects.bulk_update(claims, ["passed", "score", "feedback", "error"])
        if standard == scenario.standards.current:
            use_verdicts(scenario, [each.trace_id for each in claims if each.passed is not None], standard=standard)


def _due(scenario: Scenario, wanted: TrafficJudging, standard: str) -> list[Trace]:
    """Lists the traces to judge next. New traffic, the guard's history and rated traces take turns."""
    now = timezone.now()
    latest = scenario.judgements.filter(created_at__gt=now - timedelta(days=1)).order_by("created_at").last()
    # While the judge is failing, one trace a minute finds out whether it is back.
    is_failing = latest is not None and bool(latest.error)
    if latest and is_failing and now - latest.created_at < timedelta(minutes=1):
        return []
    room = min(traffic_calls_left(scenario, wanted), 1 if is_failing else TRACES_AT_ONCE)
    # A session's own outcome has had time to arrive once it has been quiet.
    quiet = Trace.objects.filter(session__received_at__lte=now - timedelta(seconds=scenario.settings.settle_seconds))
    ready = quiet.exclude(input="").exclude(output="").exclude(judgements__standard=standard).select_related("session")
    new = ready.filter(
        session__scenario=scenario,
        session__started_at__gt=now - timedelta(days=1),
        session__tiebreaker__lte=wanted.last_sampled,
        environment=PRODUCTION,
        passed=None,
        judgements=None,
    )
    queues = (
        new.order_by("session__started_at"),
        _history_to_judge_again(scenario, ready),
        ready.filter(pk__in=scenario.ratings.filter(is_random=True).values("trace")).order_by("-id"),
    )
    in_turns = chain.from_iterable(zip_longest(*(queue[:room] for queue in queues)))
    return list(dict.fromkeys(filter(None, in_turns)))[:room]


def _history_to_judge_again(scenario: Scenario, ready: QuerySet[Trace]) -> QuerySet[Trace]:
    rollout = scenario.standards.last_change() and scenario.rollouts.filter(ended_at=None).defer("report").first()
    if not rollout:
        return ready.none()
    judged = scenario.judgements.filter(is_its_outcome=True, trace__session__in=history_of(rollout))
    if judged.values("trace__session").distinct().count() >= SESSIONS_JUDGED_AGAIN:
        return ready.none()
    return (ready & awaiting_a_new_verdict(rollout)).order_by("-session__started_at", "-session__tiebreaker")


def _is_sampled(trace: Trace, wanted: TrafficJudging) -> bool:
    if trace.passed is not None or trace.environment != PRODUCTION:
        return False
    # The share may have been wider when it was first judged.
    return trace.session.tiebreaker <= wanted.last_sampled or trace.judgements.filter(is_sampled=True).exists()
