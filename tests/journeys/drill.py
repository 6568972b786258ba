"""Kills processes, and loses or repeats messages, while a team is at work."""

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

from tests.journeys.drill_team import Team
from tests.support.installation import eventually


class Drill:
    def __init__(self, installation, model, *, seed, database=None, broker=None):
        self.installation, self.model, self.database, self.broker = installation, model, database, broker
        self.rng, self.over, self.faults = random.Random(seed), Event(), Counter()
        self.team = Team(installation)

    def run(self, faults):
        self.team.set_up(self.model.url)
        self.server = psutil.Process(self.installation.serve().pid)
        self.team.sign_in()
        self.runners = [self.team.start_runner(self.model.url) for _ in range(2)]
        kinds = [
            self.kill_runner,
            self.kill_worker,
            self.kill_web,
            self.restart_database,
            self.restart_broker,
            self.drop_messages,
            self.repeat_messages,
        ]
        with ThreadPoolExecutor(len(self.team.jobs)) as threads:
            users = [threads.submit(self.keep_doing, work) for work in self.team.jobs]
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
        traces, calls = self.team.traces, len(self.model.questions)
        eventually(
            lambda: (
                (self.team.traces > traces and len(self.model.questions) > calls) or any(user.done() for user in users)
            )
        )

    def keep_doing(self, work):
        for number in count():
            if self.over.wait(0.05):
                return
            work(number)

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

    def kill_runner(self):
        """Kills the older of the remote runners while it has calls, and starts another."""
        asked = self.remote_calls()
        eventually(lambda: self.remote_calls() > asked)
        self.runners.pop(0).kill()
        self.runners.append(self.team.start_runner(self.model.url))

    def remote_calls(self):
        return sum(question.startswith("remote") for _, question in list(self.model.questions))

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
