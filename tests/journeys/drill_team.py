"""The people and programs at work during the drill. Each notes what the server told it, to be compared afterwards."""

import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import requests

from tests.support.installation import eventually
from tests.support.page_forms import form_on
from tests.support.quiz import TOPICS, problems
from tests.support.scenarios import write_scenario

BUDGET, CONCURRENCY = 60, 4
STRATEGIES = ("auto", "classic")
SEARCHED = (*STRATEGIES, "remote")
PASSWORD = "a long pass phrase"
CUT_OFF = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)
# One process does it all, since each takes seconds to start.
SET_UP = """
from django.core.management import call_command
from evolution.core.roles import Role
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_token
for path in {paths!r}:
    call_command("apply", path)
print(issue_token(user=add_user(name="reviewer", role=Role.REVIEWER, password={password!r}), name="drill"))
"""
REMOTE_AGENT = """
import requests
def run(variant, task):
    messages = [dict(role="system", content=variant.components["rules"]), dict(role="user", content=task)]
    return requests.post({url!r}, json=dict(messages=messages)).json()["choices"][0]["message"]["content"]
"""


class Team:
    def __init__(self, installation):
        self.installation, self.statuses = installation, Counter()
        self.jobs = (self.report, self.review, self.search, self.fetch, self.check, self.comment)
        self.traces, self.ratings = 0, {}
        self.proposal, self.approved, self.rolled_back, self.served = None, [], [], set()
        self.staged, self.served_in_staging = [], []
        self.searches, self.checks, self.comments_answered = {}, {}, Counter()

    def set_up(self, model_url):
        def write(name, *, strategy="classic", evolution=None, **keys):
            # A question begins with its scenario's name, so that each scenario's calls can be counted.
            sizes = {"train": 12, "tasks": 6, "test": 6}
            splits = {split: problems(f"{name} {split}", size) for split, size in sizes.items()}
            gepa, evolution = {"strategy": strategy, "max_metric_calls": BUDGET}, splits | (evolution or {})
            folder = self.installation.folder / name
            return str(write_scenario(folder, name=name, url=model_url, gepa=gepa, evolution=evolution, **keys))

        paths = [
            *(write(strategy, strategy=strategy) for strategy in STRATEGIES),
            write("remote", evolution={"runner": "remote"}),
            write("checked", components={"rules": " ".join(TOPICS[:4])}),
            write("reviewed", evolution={"models": None}, review={"self_approval": True}, environments=["staging"]),
        ]
        script = SET_UP.format(paths=paths, password=PASSWORD)
        self.token = self.installation.run("shell", "--no-imports", "--command", script).split()[-1]

    def start_runner(self, model_url):
        if not (agent := self.installation.folder / "remote_agent.py").exists():
            agent.write_text(REMOTE_AGENT.format(url=model_url))
        self.installation.environment |= {"GEPA_URL": self.installation.url, "GEPA_TOKEN": self.token}
        return self.installation.start("runner", "remote", f"{agent}:run", program="gepa_web_client")

    def sign_in(self):
        self.browser = self.installation.sign_in("reviewer", PASSWORD)

    def until_answered(self, send):
        """Sends a request until it is answered, as a careful client would. So a write may arrive twice."""

        def attempt():
            with suppress(*CUT_OFF):
                response = send()
                self.statuses[response.status_code] += 1
                return response.status_code < 500 and [response]

        return eventually(attempt)[0]

    def call(self, path, body=None):
        url, headers = f"{self.installation.url}/api/v1/{path}", {"Authorization": f"Bearer {self.token}"}
        method = "GET" if body is None else "POST"
        response = self.until_answered(lambda: requests.request(method, url, json=body, headers=headers, timeout=60))
        return response.status_code, response.json()

    def report(self, number):
        """Reports ten traces from the last three hours. One gets its outcome late, and is rated twice."""
        now, late = datetime.now(UTC), f"{number}-0"
        traces = [
            {
                "session": f"{number}-{each}",
                "variant": "outside",
                "segment": ("free", "paid")[each % 2],
                "at": (now - timedelta(hours=each % 3)).isoformat(),
                "latency_ms": 100 + number + each,
                "output": "A reply.",
                "passed": each % 4 > 0 if each else None,
            }
            for each in range(10)
        ]
        receipt = self.call("scenarios/reviewed/traces", {"traces": traces})[1]
        self.traces += receipt["accepted"] + receipt["duplicates"]
        self.call("scenarios/reviewed/scores", {"scores": [{"session": late, "passed": number % 2 == 0}]})
        if number % 3 == 0:
            for passed in (number % 2 == 0, number % 2 == 1):
                self.call("scenarios/reviewed/ratings", {"ratings": [{"session": late, "passed": passed}]})
                self.ratings[late] = passed

    def review(self, number):
        """Of three proposals, one goes only to staging, one is approved, and one is approved and rolled back."""
        proposal = self.call("scenarios/reviewed/proposals", {"components": {"rules": f"Rule {number}."}})[1]
        self.proposal = proposal["id"]
        seen = {"deployment": proposal["deployment"], "reason": f"Decision {number}."}
        if number % 3 == 0:
            self.stage(proposal["variant"])
        elif self.call(f"proposals/{proposal['id']}/approve", seen | {"override": "Unscored."})[0] == 200:
            self.approved.append(seen["reason"])
        back = {"deployment": proposal["deployment"] + 1, "reason": f"Rollback {number}."}
        if number % 3 == 2 and self.call("scenarios/reviewed/rollback", back)[0] == 200:
            self.rolled_back.append(back["reason"])
        time.sleep(0.2)

    def stage(self, variant):
        self.call("scenarios/reviewed/environments/staging/deploy", {"variant": variant})
        self.staged.append(variant)
        self.served_in_staging.append(self.call("scenarios/reviewed/variant?environment=staging")[1]["id"])

    def search(self, number):
        scenario = SEARCHED[number % len(SEARCHED)]
        status, run = self.call(f"scenarios/{scenario}/runs", {"seed": number})
        if status == 200:
            self.searches[scenario] = run["id"]
        time.sleep(0.3)

    def wait_for_searches(self):
        eventually(lambda: all(self.has_ended(f"runs/{pk}") for pk in self.searches.values()))

    def has_ended(self, path):
        time.sleep(0.3)
        return self.call(path)[1]["status"] not in ("queued", "running")

    def fetch(self, _number):
        variant = self.call("scenarios/reviewed/variant")[1]
        self.served.add((variant["deployment"], variant["id"]))

    def check(self, _number):
        """Checks one change at a time. In turn, it knows every topic and none."""
        if self.checks and not self.has_ended(f"checks/{max(self.checks)}"):
            return
        topics, verdict = (TOPICS, "pass") if len(self.checks) % 2 else ([], "fail")
        rules = " ".join([f"Change {len(self.checks)}.", *topics])
        self.checks[self.call("scenarios/checked/checks", {"components": {"rules": rules}})[1]["id"]] = verdict

    def comment(self, number):
        """Sends one form twice, as a reload would."""
        if self.proposal is None:
            return
        page, text = f"{self.installation.url}/proposals/{self.proposal}/", f"Comment {number}."
        form = form_on(self.until_answered(lambda: self.browser.get(page, timeout=60)), "/comments/") | {"text": text}

        def send(timeouts):
            return self.browser.post(f"{page}comments/", form, allow_redirects=False, timeout=next(timeouts, 3))

        # After a kill in mid-form, a retry would wait half a minute for an answer that never comes. So it gives up.
        with suppress(requests.ReadTimeout):
            for _ in range(2):
                if self.until_answered(partial(send, iter([60]))).is_redirect:
                    self.comments_answered[text] += 1
        time.sleep(0.5)
