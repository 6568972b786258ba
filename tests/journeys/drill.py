"""Searches, ingestion and approvals at once, while processes are killed and messages are lost or repeated."""

import random
import sqlite3
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from threading import Event

import psutil
import redis
import requests

from tests.support.installation import eventually
from tests.support.scenarios import write_scenario

BUDGET, CONCURRENCY = 60, 4


class Drill:
    def __init__(self, installation, model, *, seed, database=None, broker=None):
        self.installation, self.model, self.database, self.broker = installation, model, database, broker
        self.rng, self.over, self.faults = random.Random(seed), Event(), Counter()
        self.traces, self.approved, self.rolled_back, self.served, self.statuses = 0, [], [], set(), Counter()

    def run(self, faults):
        for name in ("searched", "reviewed"):
            keys = {"review": {"self_approval": True}} | ({"evolution": {"models": None}} if name == "reviewed" else {})
            path = write_scenario(
                self.installation.folder / name,
                name=name,
                url=self.model.url,
                gepa={"max_metric_calls": BUDGET},
                **keys,
            )
            self.installation.run("apply", path)
        _, self.token = self.installation.add_user("reviewer", "reviewer")
        self.server = psutil.Process(self.installation.serve().pid)
        kinds = [
            self.kill_worker,
            self.kill_web,
            self.restart_database,
            self.restart_broker,
            self.drop_messages,
            self.repeat_messages,
        ]
        with ThreadPoolExecutor() as threads:
            users = [
                threads.submit(self.keep_doing, work) for work in (self.report, self.review, self.search, self.fetch)
            ]
            try:
                for number in range(faults):
                    if number % len(kinds) == 0:
                        self.rng.shuffle(kinds)
                    self.wait_for_progress(users)
                    time.sleep(self.rng.random() / 2)
                    self.faults[(fault := kinds[number % len(kinds)]).__name__] += 1
                    fault()
            finally:
                self.over.set()
            for user in users:
                user.result()

    def wait_for_progress(self, users):
        """A fault that found nothing at work would show nothing."""
        traces, calls = self.traces, len(self.model.questions)
        eventually(
            lambda: (self.traces > traces and len(self.model.questions) > calls) or any(user.done() for user in users)
        )

    def keep_doing(self, work):
        for number in count():
            if self.over.wait(0.05):
                return
            work(number)

    def call(self, path, body=None):
        """Sends it until it is answered, as a careful client would. So a write may arrive twice."""

        def attempt():
            with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                url, headers = f"{self.installation.url}/api/v1/{path}", {"Authorization": f"Bearer {self.token}"}
                response = requests.request(
                    "GET" if body is None else "POST", url, json=body, headers=headers, timeout=60
                )
                self.statuses[response.status_code] += 1
                return response.status_code < 500 and (response.status_code, response.json())

        return eventually(attempt)

    def report(self, number):
        traces = [{"session": f"{number}-{each}", "variant": "outside", "passed": True} for each in range(10)]
        receipt = self.call("scenarios/reviewed/traces", {"traces": traces})[1]
        self.traces += receipt["accepted"] + receipt["duplicates"]

    def review(self, number):
        """One proposal in three is approved, and one in three is also rolled back."""
        proposal = self.call("scenarios/reviewed/proposals", {"components": {"rules": f"Rule {number}."}})[1]
        seen = {"deployment": proposal["deployment"], "reason": f"Decision {number}."}
        if number % 3 and self.call(f"proposals/{proposal['id']}/approve", seen)[0] == 200:
            self.approved.append(seen["reason"])
        back = {"deployment": proposal["deployment"] + 1, "reason": f"Rollback {number}."}
        if number % 3 == 2 and self.call("scenarios/reviewed/rollback", back)[0] == 200:
            self.rolled_back.append(back["reason"])
        time.sleep(0.2)

    def search(self, number):
        self.call("scenarios/searched/runs", {"seed": number})
        time.sleep(0.3)

    def fetch(self, _number):
        variant = self.call("scenarios/reviewed/variant")[1]
        self.served.add((variant["deployment"], variant["id"]))

    def child(self, *, worker):
        def find():
            with suppress(psutil.Error):
                return next(
                    (
                        each
                        for each in self.server.children()
                        if each.cmdline() and ("celery" in each.cmdline()) == worker
                    ),
                    None,
                )

        return eventually(find)

    def kill_worker(self):
        self.child(worker=True).kill()

    def kill_web(self):
        web = self.child(worker=False)
        for each in [*web.children(recursive=True), web][::-1]:
            with suppress(psutil.NoSuchProcess):
                each.kill()

    def restart_database(self):
        """SQLite has no server. Its like is a long lock, and then every process that has it open killed."""
        if self.database:
            self.database.stop()
            time.sleep(self.rng.random())
            self.database.start()
            return
        with closing(sqlite3.connect(self.installation.folder / "data/db.sqlite3", timeout=60)) as database:
            database.execute("BEGIN EXCLUSIVE")
            time.sleep(self.rng.random())
            self.kill_worker()
            self.kill_web()

    def restart_broker(self):
        """The file broker's like is a message that a crash cut off."""
        if self.broker:
            self.broker.stop()
            time.sleep(self.rng.random())
            self.broker.start()
        else:
            self.tamper(lambda messages: [message[: len(message) // 2] for message in messages])

    def drop_messages(self):
        self.tamper(lambda messages: [])

    def repeat_messages(self):
        self.tamper(lambda messages: messages * 3)

    def tamper(self, change):
        """Holds the worker still while messages gather."""
        worker = self.child(worker=True)
        with suppress(psutil.NoSuchProcess):
            worker.suspend()
            try:
                time.sleep(1.2)
                (self.tamper_with_redis if self.broker else self.tamper_with_files)(change)
            finally:
                worker.resume()

    def tamper_with_redis(self, change):
        with redis.Redis.from_url(self.broker.url) as queue:
            for message in change(queue.lpop("celery", 1000) or []):
                queue.lpush("celery", message)

    def tamper_with_files(self, change):
        folder, messages = self.installation.folder / "data/broker/queue", []
        for path in list(folder.iterdir()):
            messages.append(path.read_bytes())
            path.unlink()
        for message in change(messages):
            (folder / f"0_{uuid.uuid4()}.celery.msg").write_bytes(message)
