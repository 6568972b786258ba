"""The past week of the demo's ticket router: failures found and fixed, canaries, an outage and a rollback.

The model, the traffic, the people and the clock are simulated. Every score and verdict is the product's own.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from unittest import mock

from django.core.management import CommandError
from django.db import transaction
from django.utils import timezone

from evolution.agents.simulated_tickets import THINK_FIRST
from evolution.core.content import Content
from evolution.core.roles import Role
from evolution.formats.scenarios.scenario_file import ScenarioFile
from evolution.management.demo_traffic import TicketTraffic
from evolution.models import SYSTEM, AuditEvent, FailureMode, Proposal, Run, Scenario
from evolution.queries.failures.modes import Failures
from evolution.queries.rollouts.deployments import current_deployment, live_variant
from evolution.workflows.engine.driver import drive
from evolution.workflows.failures.diagnoses import start_diagnosis
from evolution.workflows.people.accounts import add_user
from evolution.workflows.review.comments import add_comment, resolve_thread
from evolution.workflows.review.decisions import approve_proposal
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.rollouts.guard import guard_rollout
from evolution.workflows.rollouts.mutes import mute_guard
from evolution.workflows.scenarios.apply import apply_scenario
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.runs import start_search

WEEK = timedelta(days=7)
# The guard looks this often while there is a canary, and otherwise once before each event.
CANARY_CHECKS = timedelta(hours=2)
# Traffic waits this long after an event, so that it is never dated before a deployment that served it.
PAUSE = timedelta(seconds=30)
SESSIONS_READ = 130
LOG_IN_USE = (
    "This audit log is in use, so the demo adds no backdated reviews or rollouts to it. "
    "To see those, set GEPA_DATA_DIR to an empty folder."
)


def set_up_tickets(file: ScenarioFile, note: Callable[[str], None]) -> Scenario:
    """Applies the scenario, and gives a new one its past. It is one transaction, so an interruption leaves nothing."""
    now = timezone.localtime()
    # One offset for the whole week, so that a change of the clocks does not change the story.
    zone = timezone.get_fixed_timezone(now.utcoffset() or 0)
    began = now.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0) - WEEK
    with transaction.atomic(), timezone.override(zone):
        if Scenario.objects.filter(name=file.name).exists():
            return _apply(file)
        if AuditEvent.objects.exists():
            note(LOG_IN_USE)
            traffic = TicketTraffic(_apply(file))
            traffic.serve(traffic.arrivals(began, now))
            return traffic.scenario
        note("Simulating a week in production.")
        week = Week(began, note)
        # History cannot be redated once it is written, so this process's clock is replaced. No server has started yet.
        with mock.patch.object(timezone, "now", week.now):
            return week.play(file, until=now)


def _apply(file: ScenarioFile) -> Scenario:
    return apply_scenario(actor=SYSTEM, file=file, source="the demo").scenario


class Week:
    def __init__(self, began: datetime, note: Callable[[str], None]) -> None:
        self.began, self.note = began, note
        self.set_clock(began)

    def set_clock(self, at: datetime) -> None:
        self.last_set, self.lag = at, datetime.now(UTC) - at

    def now(self) -> datetime:
        """The clock runs at the usual speed, from whatever time it was last set to."""
        return datetime.now(UTC) - self.lag

    def play(self, file: ScenarioFile, *, until: datetime) -> Scenario:
        self.scenario = _apply(file)
        self.traffic = TicketTraffic(self.scenario)
        self.author = add_user(name="simulated-author", role=Role.PROPOSER, scenario=self.scenario)
        self.reviewer = add_user(name="simulated-reviewer", role=Role.REVIEWER, scenario=self.scenario)
        self.go_to(day=2, hour=15)
        self.ship_a_fix()
        self.go_to(day=5, hour=10)
        self.sit_out_an_outage()
        self.go_to(day=6, hour=9)
        self.try_a_slow_change()
        self.go_to(day=7, hour=17)
        self.find_and_fix()
        self.serve_until(until)
        return self.scenario

    def ship_a_fix(self) -> None:
        proposal = self.find_and_fix()
        self.go_to(day=2, hour=16)
        question = "This matches how we route by hand. Are there more house rules that it missed?"
        thread = add_comment(actor=self.reviewer, proposal=proposal, text=question).pk
        self.go_to(day=2, hour=17)
        answer = "Yes, the Failures page lists them. One at a time, so that we can see what each fix does."
        add_comment(actor=self.author, proposal=proposal, text=answer, thread=thread)
        self.go_to(day=3, hour=9)
        resolve_thread(actor=self.reviewer, proposal=proposal, thread=thread)
        self.approve(proposal, stages=[50, 100], reason="Half first. The guard may widen it.")

    def sit_out_an_outage(self) -> None:
        self.traffic.share_timing_out = 0.6
        self.wait(minutes=5)
        reason = "The provider is timing out, which says nothing about the prompt."
        mute_guard(actor=self.reviewer, scenario=self.scenario, minutes=180, minutes_back=10, reason=reason)
        self.wait(minutes=150)
        self.traffic.share_timing_out = 0

    def try_a_slow_change(self) -> None:
        changes = Content({"rules": f"{live_variant(self.scenario).components['rules'].rstrip()}\n{THINK_FIRST}\n"})
        note = "A few tickets go astray for no reason. Thinking first should catch those."
        proposal = propose_change(actor=self.author, scenario=self.scenario, changes=changes, note=note)
        assert proposal.evidence_run
        self.finish(proposal.evidence_run)
        self.wait(minutes=60)
        self.approve(proposal, stages=[25], reason="Offline scores cannot tell. Try it on a quarter of the tickets.")

    def find_and_fix(self) -> Proposal:
        scenario = self.scenario
        self.finish(start_diagnosis(actor=SYSTEM, scenario=scenario, sessions=SESSIONS_READ, foreground=True))
        for fix in (failures := Failures(scenario)).fixes:
            self.tell(f"“{fix.mode.title}” is {fix.mode.status}. {fix}")
        modes = [each.mode for each in failures.modes if each.mode.status == FailureMode.Status.OPEN]
        self.tell(f"A diagnosis leaves {len(modes)} failure modes open.")
        options = SearchOptions(fix=next(mode.pk for mode in modes if mode.fixable == FailureMode.Fixable.PROMPT))
        run = self.finish(start_search(actor=SYSTEM, scenario=scenario, options=options, foreground=True))
        if run.proposal is None:
            raise CommandError("The simulated search found nothing to propose. Nothing was kept.")
        self.tell(f"A search proposes {run.proposal.variant}: {run.proposal.title}.")
        return run.proposal

    def finish(self, run: Run) -> Run:
        drive(run)
        run.refresh_from_db()
        if run.status != Run.Status.SUCCEEDED:
            raise CommandError(f"The simulated week could not be finished, and nothing was kept. {run.cause}")
        return run

    def approve(self, proposal: Proposal, *, stages: list[float], reason: str) -> None:
        seen = current_deployment(self.scenario).number
        approve_proposal(actor=self.reviewer, proposal=proposal, deployment=seen, stages=stages, reason=reason)
        self.tell(f"A reviewer approves {proposal.variant} for {stages[0]:g}% of the traffic.")

    def go_to(self, *, day: int, hour: int) -> None:
        self.serve_until(self.began + timedelta(days=day - 1, hours=hour))

    def wait(self, *, minutes: int) -> None:
        self.serve_until(self.last_set + timedelta(minutes=minutes))

    def serve_until(self, end: datetime) -> None:
        while (since := self.last_set) < end:
            before = current_deployment(self.scenario)
            self.set_clock(min(since + CANARY_CHECKS, end) if before.is_canary else end)
            self.traffic.serve(self.traffic.arrivals(since + PAUSE, self.last_set))
            if before.rollout:
                guard_rollout(before.rollout)
            if (after := current_deployment(self.scenario)) != before:
                self.tell(f"The guard {'widens it' if after.rollout else 'rolls it back'}. {after.reason}")

    def tell(self, event: str) -> None:
        self.note(f"  {timezone.localtime():%a %H:%M}  {event}")
