"""Creates scenarios and runs searches on a gepa-web server, from a notebook or a script."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from gepa_web_client.encoding import as_json
from gepa_web_client.episodes import Agent, Scorer
from gepa_web_client.errors import Conflict, Invalid
from gepa_web_client.following import Progress, follow, require_success
from gepa_web_client.runner import Runner
from gepa_web_client.runs import ACTIVE, Diagnosis, Run
from gepa_web_client.server import APPLY_SECONDS, Server

STARTING_ROUTES = {"reflect": "runs", "diagnose": "diagnoses"}
MISSING_TYPES = ("NAType", "NaTType")


def connect(url: str | None = None, token: str | None = None, *, proxy: str | None = None) -> "Connection":
    """The address, token and proxy default to GEPA_URL, GEPA_TOKEN and GEPA_PROXY."""
    return Connection(url, token, proxy)


class Connection:
    def __init__(self, url: str | None, token: str | None, proxy: str | None) -> None:
        self._address: dict[str, Any] = {"url": url, "token": token, "proxy": proxy}

    def __repr__(self) -> str:
        return f"<Connection to {Server('', **self._address).url}>"

    def create(self, name: str, *, components: Mapping[str, str], problems: Any, **settings: Any) -> "Scenario":
        """Creates a scenario, or brings it up to date. The same arguments again change nothing.

        `problems` is a data frame, or a list of rows such as {"input": ..., "expected": ...}. `settings` are the keys
        of a scenario file, such as `evaluate`, `models` and `parameters`. The runner is `remote` unless one is given.
        """
        server = Server(name, **self._address)
        if callable(settings.get("evaluate")):
            raise Invalid('Give your function to optimize as `score`, and write evaluate="remote" here.')
        runner = {} if "runner" in settings.get("evolution", {}) else {"runner": "remote"}
        body = {"name": name, "components": components, "problems": _rows(problems)} | runner | settings
        try:
            applied = server.call("POST", "/scenarios", as_json(body), timeout=APPLY_SECONDS)
        except Invalid as fault:
            if "no expected answer" not in str(fault):
                raise
            raise Invalid(f'{fault} If your own function is to score it, give evaluate="remote".') from None
        for warning in applied["warnings"]:
            Progress().note(warning)
        if applied["proposal"]:
            address = f"{server.url}/proposals/{applied['proposal']}/"
            Progress().note(f"Your change awaits review at {address}. Until then, a search begins at what is live.")
        return Scenario(server)

    def scenario(self, name: str) -> "Scenario":
        server = Server(name, **self._address)
        server.call("GET", "")
        return Scenario(server)


class Scenario:
    def __init__(self, server: Server) -> None:
        self._server, self.name = server, server.scenario
        self.url = f"{server.url}/scenarios/{self.name}/"

    def __repr__(self) -> str:
        return f"<Scenario {self.name}: {self.url}>"

    def run(self, id: int) -> Run:
        return Run.of(self._server, self._server.call("GET", f"/runs/{id}"))

    def optimize(
        self,
        agent: Agent | None = None,
        *,
        score: Scorer | None = None,
        budget: int | None = None,
        version: str | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        progress: bool = True,
        **options: Any,
    ) -> Run:
        """Runs a search to its end, or resumes the one that is unfinished. Ctrl-C pauses it.

        `agent(variant, task)` runs here, in threads, and so does `score(task, output)`. `options` are those of the
        API's new run, such as `seed` and `fix`. Raises RunStopped unless the search succeeds.
        """
        if score and not agent:
            raise Invalid("A scorer runs beside its agent, so give the agent too.")
        fix = options.get("fix")
        bar, asked = Progress(is_shown=progress), as_json(options | {"budget": budget, "fix": getattr(fix, "id", fix)})
        if score and fix:
            bar.note("A fix is scored by the failure mode's own judges, so your scorer is not used for it.")
        terms: dict[str, Any] = {"version": version, "concurrency": concurrency, "note": bar.note}
        runner = Runner(self._server, agent, score, **terms) if agent is not None else None
        try:
            earlier, has_waited = self._unfinished("reflect"), False
            # Its result would not be this code's. The server replaces it once no process serves it.
            while (
                runner and earlier and earlier.is_active and earlier.document["remote_code"] not in (runner.code, None)
            ):
                bar.note(f"Run {earlier.id} has other code, so this search waits until that one ends or is left.")
                follow(earlier, bar, runner, timeout=timeout)
                earlier, has_waited = self._unfinished("reflect"), True
            run = earlier and _resumed(earlier, asked, bar, is_replacement=has_waited)
            run = follow(run or self._start("reflect", asked), bar, runner, timeout=timeout)
        finally:
            if runner:
                runner.close()
        return require_success(run, cause=runner.outage if runner else None)

    def diagnose(
        self, sessions: int | None = None, *, timeout: float | None = None, progress: bool = True
    ) -> Diagnosis:
        """Finds failure modes in the scenario's traffic, or resumes the diagnosis that is unfinished."""
        run = self._unfinished("diagnose") or self._start("diagnose", {"sessions": sessions})
        run = run.resume() if run.status == "paused" else run
        require_success(follow(run, Progress(is_shown=progress), timeout=timeout))
        return Diagnosis.of(self._server.call("GET", f"/runs/{run.id}/diagnosis"))

    def serve(
        self, agent: Agent, *, score: Scorer | None = None, version: str | None = None, concurrency: int | None = None
    ) -> int:
        """Runs the agent for all of the scenario's runs until Ctrl-C, and returns how many calls it reported."""
        note = Progress().note
        runner = Runner(self._server, agent, score, version=version, concurrency=concurrency, note=note)
        note(f"Serving {self.name} with version {runner.code['agent']} of the agent. Ctrl-C stops it.")
        try:
            while True:
                runner.step()
        except KeyboardInterrupt:
            note("Stopping, once the calls in flight are reported. Interrupt again to quit now.")
        finally:
            runner.close()
        return runner.reported

    def _start(self, kind: str, asked: dict[str, Any]) -> Run:
        body = {name: value for name, value in asked.items() if value is not None}
        try:
            return Run.of(self._server, self._server.call("POST", STARTING_ROUTES[kind], body))
        except Conflict:
            if (started_meanwhile := self._unfinished(kind)) and _has_goal(started_meanwhile, asked):
                return started_meanwhile
            raise

    def _unfinished(self, kind: str) -> Run | None:
        latest = self._server.call("GET", f"runs?kind={kind}&limit=1")["runs"]
        return self.run(latest[0]["id"]) if latest and latest[0]["status"] in (*ACTIVE, "paused") else None


def _resumed(earlier: Run, asked: dict[str, Any], bar: Progress, *, is_replacement: bool) -> Run | None:
    """Resumes an unfinished search if it is the one that is asked for, and otherwise cancels it to make way."""
    has_budget = asked["budget"] in (None, earlier.budget)
    may_be_anothers = earlier.is_active and not (has_budget or is_replacement)
    if may_be_anothers or not _has_goal(earlier, asked):
        raise Conflict(f"Run {earlier.id} is unfinished, with another goal or budget. Cancel it first: {earlier.url}")
    run = earlier
    # Another process may get there first.
    with suppress(Conflict):
        run = earlier.resume() if has_budget and not earlier.is_active else earlier
    if has_budget and run.id == earlier.id:
        bar.note(f"Resuming run {run.id} as it was begun, with {run.metric_calls:,} of {run.budget:,} calls spent.")
        return run if run.is_active else run.refreshed()
    bar.note(f"The budget, the problems or the code have changed since run {earlier.id}, so a new search begins.")
    # The server's own replacement has the old options, and only the calls that were left.
    with suppress(Conflict):
        run.cancel()
    return None


def _has_goal(run: Run, asked: dict[str, Any]) -> bool:
    """Whether a run seeks what is asked for. A margin, a model or a start that is not given may be any."""
    begun = run.document
    if (begun["fixes"], begun["within"] is not None) != (asked.get("fix"), bool(asked.get("cheaper"))):
        return False
    # On another model, it begins at a copy of the variant that was named.
    start = {"model": begun["model"] or "task"} if asked.get("model") else {"from": begun["first_parent"]}
    return all(asked.get(name) in (None, value) for name, value in (start | {"within": begun["within"]}).items())


def _rows(problems: Any) -> list[Any]:
    """Reads a pandas or Polars frame, an Arrow table, or any iterable of rows. A pair is an input and its answer."""
    if hasattr(problems, "to_dicts") or hasattr(problems, "to_pylist"):
        problems = problems.to_dicts() if hasattr(problems, "to_dicts") else problems.to_pylist()
    elif hasattr(problems, "to_dict") and hasattr(problems, "columns"):
        problems = problems.to_dict("records")
    if isinstance(problems, str | bytes | Mapping) or not isinstance(problems, Iterable):
        raise Invalid('Give the problems as a data frame, or as a list of rows such as {"input": …, "expected": …}.')
    rows = list(map(_row, problems))
    # A frame holds NaN for a missing cell, and JSON has no such value.
    plain: list[Any] = json.loads(json.dumps(as_json(rows)), parse_constant=lambda _: None)
    return plain


def _row(row: Any) -> Any:
    if isinstance(row, Mapping):
        return {str(name): None if type(cell).__name__ in MISSING_TYPES else cell for name, cell in row.items()}
    if hasattr(row, "_asdict"):
        return _row(row._asdict())
    return {"input": row[0], "expected": row[1]} if isinstance(row, tuple) and len(row) == 2 else row
