"""Serves a scenario's remote runner: takes calls from the server, runs them in threads, and reports back."""

import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Event, RLock, Thread

from gepa_web_client.episodes import Agent, Document, Ending, Functions, Scorer
from gepa_web_client.errors import Conflict, Fault, Invalid, Unavailable
from gepa_web_client.server import Server
from gepa_web_client.versions import Version

SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.01, 1.0
# Calls that end this close together are reported in one request.
GATHERING_SECONDS = 0.02
# An agent that is quicker than this has its next calls fetched ahead, or it would spend much of its time waiting.
QUICK_SECONDS = 2
# An agent may crash now and then by chance, so it takes this many failed probes to show that it is down.
MOST_PROBES = 3
LARGEST_BATCH = 2_000_000
# Shorter than the server's lease, so that one lost request does not cost the calls in flight.
REQUEST_SECONDS = 15


@dataclass(eq=False)
class _Job:
    call: Document
    is_probe: bool = False
    began_at: float = 0
    ending: Ending | None = None
    ended_at: float = 0


class Runner:
    """Call `step` again and again, and `close` at the end.

    An agent or a scorer that raises is not believed at once. Its failure is reported when it is seen to work on another
    problem afterwards. Otherwise the run is paused, so that a missing key or a dropped network scores nothing.
    """

    def __init__(
        self,
        server: Server,
        agent: Agent,
        score: Scorer | None = None,
        *,
        version: str | None = None,
        concurrency: int | None = None,
        note: Callable[[str], None],
    ) -> None:
        if concurrency is not None and concurrency < 1:
            raise Invalid("concurrency should be 1 or more.")
        self._server, self._functions, self._note = server, Functions(agent, score), note
        self._versions = {} if version else {"agent": Version(agent)} | ({"scorer": Version(score)} if score else {})
        self.code = {"agent": version, "scorer": version if score and version else ""}
        self.code |= {name: each.text for name, each in self._versions.items()}
        self._terms = server.call("POST", "runner", self.code)
        self._slots = min(concurrency or self._terms["concurrency"], self._terms["concurrency"])
        self._id, self._lock, self._changed, self._stop = str(uuid.uuid4()), RLock(), Event(), Event()
        self._held: dict[int, _Job] = {}
        self._running: set[_Job] = set()
        self._answered: _Job | None = None
        self._probes, self._busy_at, self._is_cut_off = 0, time.monotonic(), False
        self._interrupt: BaseException | None = None
        self.active_runs: list[int] | None = None
        self.reported = 0
        self.outage: BaseException | None = None
        """What the agent or the scorer raised, if that paused a run."""

    def step(self) -> None:
        """Waits a moment for calls to end, and makes one exchange with the server."""
        self._wait()
        if interrupt := self._interrupt:
            self._interrupt = None
            raise interrupt
        try:
            self._exchange()
        except Conflict:
            raise
        except Unavailable as fault:
            if not self._is_cut_off:
                self._note(f"{fault} Trying again until it answers.")
            self._is_cut_off = True
            time.sleep(LONGEST_POLL_SECONDS)
        else:
            self._is_cut_off = False

    def _wait(self) -> None:
        """Asks soon when the next pass is due. While calls are in flight, a run has no more until they are reported."""
        pause = LONGEST_POLL_SECONDS if self._running else (time.monotonic() - self._busy_at) / 8
        if self._changed.wait(min(max(pause, SHORTEST_POLL_SECONDS), LONGEST_POLL_SECONDS)):
            deadline = time.monotonic() + GATHERING_SECONDS
            while self._running and time.monotonic() < deadline:
                time.sleep(0.001)
        self._changed.clear()

    def close(self, *, wait: bool = True) -> None:
        """Hands back the calls that have not begun, after reporting those in flight if it is to `wait` for them."""
        self._stop.set()
        try:
            with suppress(Fault):
                self._drop(lambda job: not job.began_at)
                while wait and self._held and not self._is_cut_off:
                    self._interrupt = None
                    self.step()
        finally:
            self._drop(lambda job: True)
            with suppress(Fault):
                self._exchange()
            for version in self._versions.values():
                version.note_end()

    def _exchange(self) -> None:
        with self._lock:
            self._give_up_on_overruns()
            reports = self._reports()
            holding = [id for id in self._held if id not in reports]
            is_quick = self._answered and self._answered.ended_at - self._answered.began_at < QUICK_SECONDS
            wanted = 0 if self._stop.is_set() else max(self._slots * (2 if is_quick else 1) - len(holding), 0)
        body = {"process": self._id, "code": self.code, "holding": holding, "wanted": wanted}
        listed = [{"call": id} | report for id, report in reports.items()]
        handout = self._server.call("POST", "runner/calls", body | {"reports": listed}, timeout=REQUEST_SECONDS)
        self.active_runs, self.reported = handout["runs"], self.reported + len(reports)
        with self._lock:
            self._drop(lambda job: job.call["id"] in reports)
            self._drop(lambda job: not job.began_at and job.call["run"] not in handout["runs"])
            # A call that comes again was lost meanwhile, and its first attempt is void.
            self._held |= {call["id"]: _Job(call) for call in handout["calls"]}
            self._start_queued()
        if reports or handout["calls"]:
            self._busy_at = time.monotonic()

    def _reports(self) -> dict[int, Document]:
        reports, size, doubted = {}, 0, []
        for id, job in self._held.items():
            if job.ending is None or size > LARGEST_BATCH:
                continue
            if job.ending.raised and not (self._answered and self._answered.ended_at > job.ended_at):
                doubted.append(job)
            else:
                reports[id] = job.ending.report
                size += len(json.dumps(reports[id]))
        return reports | (self._settle(doubted) if doubted and not self._running else {})

    def _settle(self, doubted: list[_Job]) -> dict[int, Document]:
        """Probes the agent with a problem that it has answered. If that fails too, or there is none, it is down."""
        if self._stop.is_set():
            self._drop(doubted.__contains__)
            return {}
        first = doubted[0].ending
        assert first is not None
        # What is no crash has had its retries already, or a whole time-out.
        if self._answered and self._probes < (MOST_PROBES if "failure" in first.report else 1):
            self._start(_Job(self._answered.call, is_probe=True))
            self._probes += 1
            return {}
        self.outage, self._probes = first.raised, 0
        # Its message stays here, since it may quote a test problem.
        cause = (
            f"The remote {first.culprit} keeps raising {type(self.outage).__name__}, and those calls are not scored."
        )
        self._note(f"{cause} The first: {self.outage!r}")
        return {job.call["id"]: {"outage": f"{cause} Mend it."} for job in doubted}

    def _give_up_on_overruns(self) -> None:
        """A thread cannot be stopped, so one that overruns is left to itself."""
        limit = self._terms["timeout"]
        for job in [job for job in self._running if time.monotonic() - job.began_at > limit]:
            cause = f"The agent gave no answer in {limit:g} seconds."
            self._end(job, Ending({"error": cause}, TimeoutError(cause)))

    def _drop(self, is_dropped: Callable[[_Job], bool]) -> None:
        with self._lock:
            self._held = {id: job for id, job in self._held.items() if not is_dropped(job)}

    def _start_queued(self) -> None:
        queued = [job for job in self._held.values() if not (job.began_at or self._stop.is_set())]
        for job in queued[: self._slots - len(self._running)]:
            self._start(job)

    def _start(self, job: _Job) -> None:
        job.began_at = time.monotonic()
        self._running.add(job)
        Thread(target=self._run, args=[job], name="gepa-call", daemon=True).start()

    def _run(self, job: _Job) -> None:
        try:
            retries = 0 if job.is_probe else self._terms["retries"]
            self._end(job, self._functions.run(job.call, retries=retries, stop=self._stop))
        except BaseException as interrupt:
            with self._lock:
                self._running.discard(job)
                self._drop(lambda each: each is job)
                self._interrupt = interrupt
            self._changed.set()

    def _end(self, job: _Job, ending: Ending) -> None:
        with self._lock:
            if job in self._running:
                self._running.remove(job)
                job.ending, job.ended_at = ending, time.monotonic()
                if not ending.raised:
                    self._answered, self._probes = job, 0
                self._start_queued()
        self._changed.set()
