import secrets
from argparse import ArgumentParser
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from threading import Thread
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.urls import reverse

from evolution.core.roles import Role
from evolution.core.settings.models import Endpoint, Models
from evolution.formats.scenarios.scenario_file import ScenarioFile, read_scenario_file
from evolution.management.base import ProductCommand, add_model_arguments, model_given
from evolution.management.demo_ratings import set_up_replies
from evolution.management.demo_traffic import AgentTraffic, TicketTraffic, send_traffic, set_up_agent
from evolution.management.demo_week import set_up_tickets
from evolution.management.foreground import require_success, search_in_foreground
from evolution.management.server import Server, add_server_arguments
from evolution.models import SYSTEM, Proposal, Run, Scenario
from evolution.queries.installation import public_address
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_token
from evolution.workflows.scenarios.apply import apply_scenario
from evolution.workflows.search.outcomes import outcome_of
from evolution.workflows.search.runs import unfinished_search

LOGINS = {"demo-reviewer": Role.REVIEWER, "demo-admin": Role.ADMIN}


class Command(ProductCommand):
    help = "Sets up examples with proposals to decide, starts everything, and prints the address and logins."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_server_arguments(parser)
        add_model_arguments(parser)

    def handle(self, *, host: str, port: int, **options: Any) -> None:
        model = model_given(options)
        server = Server(host=host, port=port, log=self.note)
        file = read_scenario_file(Path(str(files("evolution") / "demo/tickets/scenario.yaml")))
        real = _with_real_model(file, model) if model else None
        if not (named := settings.DATA_DIR / "models.yaml").exists():
            named.write_text((files("evolution") / "demo/models.yaml").read_text())
        # The week comes first, since it is played only into an empty audit log.
        try:
            tickets = set_up_tickets(file, self.note)
        except KeyboardInterrupt:
            raise CommandError("It was interrupted. Run the same command to start again.") from None
        scenario = apply_scenario(actor=SYSTEM, file=real, source="the demo").scenario if real else tickets
        searches = scenario.runs.filter(kind=Run.Kind.REFLECT, status=Run.Status.SUCCEEDED)
        if not scenario.proposals.exists() and (unfinished_search(scenario) or not searches.exists()):
            self.search(scenario)
        agent, replies = set_up_agent(), set_up_replies(self.note)

        def when_ready() -> None:
            self.announce(scenario, tickets, agent, replies)
            sources = [TicketTraffic(tickets), AgentTraffic(agent)]
            Thread(target=send_traffic, args=[sources, server.stopping], daemon=True).start()

        server.run(when_ready=when_ready)

    def search(self, scenario: Scenario) -> None:
        self.note(
            f"Searching for a better prompt, with {'a simulated' if scenario.settings.is_simulated else 'your'} model."
        )
        run = search_in_foreground(scenario, seed=None, note=self.note)
        require_success(run)
        self.note(outcome_of(run).summary)

    def announce(self, scenario: Scenario, tickets: Scenario, agent: Scenario, replies: Scenario) -> None:
        page = scenario.proposals.filter(status=Proposal.Status.OPEN).first() or scenario
        first = (
            reverse("failures", args=[scenario.name]) if scenario.failure_modes.exists() else page.get_absolute_url()
        )
        lines = ["", f"Open {public_address()}{first} and sign in:"]
        # The demo's logins reach only the demo's scenarios, and not a team's own.
        is_only_a_demo = not Scenario.objects.exclude(name__startswith="demo-").exists()
        scopes: list[Scenario | None] = [None] if is_only_a_demo else [scenario, tickets, agent, replies]
        for name, role in LOGINS.items():
            password = secrets.token_hex(6)
            for scope in scopes:
                user = add_user(name=name, role=role, scenario=scope, password=password)
            lines.append(f"  user: {name:15} password: {password}")
        lines.append(f"To review the next change, go to {public_address()}{page.get_absolute_url()}")
        lines.append(f"To see the ticket router's simulated past, go to {public_address()}{tickets.get_absolute_url()}")
        lines.append(f"To watch a guarded rollout, go on to {public_address()}{agent.get_absolute_url()}")
        exposed = replies.proposals.last() or replies
        lines.append(f"To see blind ratings expose a judge, go to {public_address()}{exposed.get_absolute_url()}")
        lines += [f"API token of {user}: {issue_token(user=user, name='demo')}", "Ctrl-C stops the demo."]
        self.say("\n".join(lines))


def _with_real_model(file: ScenarioFile, model: Endpoint) -> ScenarioFile:
    """Copies the scenario for a real model, so that simulated and measured scores never share a page."""
    models = Models(task=model.model_copy(update={"temperature": 0.0, "max_tokens": 2000}))
    own = file.settings.with_search(concurrency=4)
    evolution = own.evolution.model_copy(update={"models": models})
    return replace(file, name=f"{file.name}-real", settings=own.model_copy(update={"evolution": evolution}))
