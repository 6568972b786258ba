"""The demo's simulated production traffic, and its scenario of a coding agent whose parameters are tuned."""

import logging
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from importlib.resources import files
from pathlib import Path
from threading import Event
from typing import Any

from django.db import DatabaseError, connection
from django.utils import timezone

from evolution.agents.simulated import reply_to
from evolution.agents.simulated_tickets import GUESSES, topic_of
from evolution.core.content import Content
from evolution.models import SYSTEM, Scenario, Variant
from evolution.queries.rollouts.deployments import current_deployment
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.scenarios.apply import apply_file
from evolution.workflows.traffic.traces import record_traces
from evolution.workflows.traffic.tuning import start_cycle
from evolution.workflows.transactions import locked

logger = logging.getLogger(__name__)

HISTORY_SESSIONS = 600
# Traffic bursts after each deployment, so that there is something to watch, and then slows to a trickle.
BURST_SESSIONS, BURST_TIME = 15, timedelta(minutes=5)
TRICKLE_CHANCE = 0.1
BUSIEST_HOUR = 14
# Of the topics that have a house rule, only these come up in traffic. An ordinary topic has a weight of 1.
MISROUTED_TOPICS = {"chargeback": 1.3, "password": 1, "customs": 0.5}
MOST_ITERATIONS = 3
TASKS = {
    "bug fix": ["Fix the off-by-one error in the pager", "Stop the importer from dropping the last row"],
    "feature": ["Add a CSV export to the orders page", "Let users rename a saved search"],
}
ISSUES = {
    "hard": ["The tests fail.", "It ran out of steps before it finished.", "The patch does not apply."],
    "judge": ["It changes more than was asked.", "It leaves an edge case open."],
}


class Traffic:
    """Simulated sessions, each served by a variant of the live deployment."""

    sessions_per_hour: float

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.rng = scenario, random.Random(0)

    def traces_of(self, variant: Variant) -> list[dict[str, Any]]:
        """Simulates one session."""
        raise NotImplementedError

    def rate_at(self, at: datetime) -> float:
        """Returns the sessions per hour, which rise in the day and fall at night."""
        from_peak = (timezone.localtime(at).hour - BUSIEST_HOUR) / 24
        return self.sessions_per_hour * (1 + 0.7 * math.cos(2 * math.pi * from_peak))

    def serve(self, times: Iterable[datetime]) -> None:
        deployment, reports = current_deployment(self.scenario), []
        for at in times:
            # The side is drawn here, since a rollout's salt is random and would change the story.
            variant = deployment.variant if self.rng.uniform(0, 100) < deployment.traffic else deployment.stable
            session = self.rng.randbytes(6).hex()
            tags = {"session": session, "variant": variant.name, "deployment": deployment.number, "at": at}
            reports += [trace | tags for trace in self.traces_of(variant)]
        record_traces(actor=SYSTEM, scenario=self.scenario, reports=reports)

    def serve_a_second(self) -> None:
        now, deployment = timezone.now(), current_deployment(self.scenario)
        if deployment.rollout and now - deployment.created_at < BURST_TIME:
            self.serve([now] * BURST_SESSIONS)
        elif random.random() < (TRICKLE_CHANCE if deployment.rollout else self.rate_at(now) / 3600):
            self.serve([now])


class AgentTraffic(Traffic):
    """A coding agent that retries a task. More steps make it better but slower, and too few make it fail."""

    sessions_per_hour = 12

    def traces_of(self, variant: Variant) -> list[dict[str, Any]]:
        temperature, steps = float(variant.parameters["temperature"]), float(variant.parameters["max_steps"])
        chance = (0.95 - 0.6 * (temperature - 0.4) ** 2) * (1 - math.exp(-((steps / 65) ** 1.5)))
        usual_ms, rng = {"planning": 2000, "editing": 6000 + 50 * steps, "checking": 3000}, self.rng
        segment = rng.choice(list(TASKS))
        task, traces = {"segment": segment, "input": rng.choice(TASKS[segment])}, []
        for iteration in range(1, MOST_ITERATIONS + 1):
            passed, kind = rng.random() < chance, rng.choice(list(ISSUES))
            attempt = {
                "iteration": iteration,
                "final": iteration == MOST_ITERATIONS,
                "passed": passed,
                "phases": {phase: round(usual * rng.lognormvariate(0, 0.4)) for phase, usual in usual_ms.items()},
                "issues": {} if passed else {kind: [rng.choice(ISSUES[kind])]},
                "output": "A patch that passes its checks." if passed else "A patch that does not pass.",
            }
            traces.append(task | attempt)
            if passed:
                break
        return traces


class TicketTraffic(Traffic):
    """Tickets like the training ones, routed by the simulated model with the variant's own prompt."""

    sessions_per_hour = 12

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self.tickets = list(scenario.problems.filter(in_train=True).order_by("id").values_list("input", "expected"))
        topics = ((topic_of(words) or "", queue) for words, queue in self.tickets)
        self.weights = [MISROUTED_TOPICS.get(topic, GUESSES.get(topic, queue) == queue) for topic, queue in topics]
        self.model = scenario.settings.evolution.require_models().task
        self.share_timing_out = 0.0

    def traces_of(self, variant: Variant) -> list[dict[str, Any]]:
        [(words, queue)] = self.rng.choices(self.tickets, self.weights)
        ticket = f"{words} Order A-{self.rng.randrange(10_000, 100_000)}."
        trace = {"input": ticket, "model": self.model.model}
        if self.rng.random() < self.share_timing_out:
            return [trace | {"error": "The provider timed out.", "latency_ms": 3000}]
        reply = reply_to(
            [{"role": "system", "content": variant.components["rules"]}, {"role": "user", "content": ticket}]
        )
        tokens, read = reply.tokens or 0, reply.input_tokens or 0
        passed, price = reply.text == queue, self.model.price
        outcome = {
            "output": reply.text,
            "expected": queue,
            "passed": passed,
            "feedback": "" if passed else f"Support moved it. The right queue is {queue}.",
            "latency_ms": round((400 + 12 * (tokens - read)) * self.rng.lognormvariate(0, 0.25)),
            "tokens": tokens,
            "cost": price and price.of_call(tokens, read=read, cached=None),
        }
        return [trace | outcome]

    def arrivals(self, since: datetime, until: datetime) -> Iterator[datetime]:
        at = since
        while (at := at + timedelta(hours=self.rng.expovariate(self.rate_at(at)))) < until:
            yield at


def set_up_agent() -> Scenario:
    scenario = apply_file(actor=SYSTEM, path=Path(str(files("evolution") / "demo/agent/scenario.yaml"))).scenario
    with locked(scenario):
        if not scenario.proposals.exists():
            now = timezone.now()
            AgentTraffic(scenario).serve(now - timedelta(minutes=5 * ago) for ago in range(HISTORY_SESSIONS, 0, -1))
            start_cycle(actor=SYSTEM, scenario=scenario)
            changes = Content(parameters={"max_steps": 30, "max_llm_calls": 23})
            note = "Fewer steps, to save time. It is a bad idea: approve it at 20% and watch the guard roll it back."
            propose_change(actor=SYSTEM, scenario=scenario, changes=changes, note=note)
    return scenario


def send_traffic(sources: Sequence[Traffic], stop: Event) -> None:
    for each in sources:
        each.rng.seed()
    while not stop.wait(1):
        try:
            for each in sources:
                each.serve_a_second()
        except DatabaseError:
            logger.exception("The demo's traffic could not be stored")
            connection.close()
