"""A run as the SDK gives it, with its results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from itertools import count
from typing import Any, Literal, Self
from urllib.parse import urlencode

from gepa_web_client.deployment import ParameterValue
from gepa_web_client.errors import Fault, printable
from gepa_web_client.server import Server

Split = Literal["train", "validation", "test"]

ACTIVE = ("queued", "running")
ROWS_SHOWN, WIDEST_CELL = 20, 36


@dataclass(frozen=True)
class StoredVariant:
    id: str
    components: dict[str, str]
    parameters: dict[str, ParameterValue]


@dataclass(frozen=True)
class Proposal:
    id: int
    url: str
    """The page on which it is reviewed."""


@dataclass(frozen=True)
class Result:
    """One variant's output and score on one problem."""

    variant: str
    problem: int
    split: Split | None
    input: str
    expected: str
    output: str
    score: float | None
    """None if there is an `error`."""
    feedback: str
    error: str
    scores: dict[str, float | None] = field(repr=False)
    variables: dict[str, Any] = field(repr=False)
    transcript: list[dict[str, Any]] = field(repr=False)
    latency_ms: float | None = field(repr=False)
    tokens: int | None = field(repr=False)
    cost: float | None = field(repr=False)


class Results(list[Result]):
    """A list that prints as a table. `pandas.DataFrame(results)` takes it."""

    def __repr__(self) -> str:
        columns = ("variant", "split", "score", "input", "expected", "output")
        shown = [vars(each) | {"output": each.output or each.error} for each in self[:ROWS_SHOWN]]
        more = [f"… and {len(self) - ROWS_SHOWN:,} more"] if len(self) > ROWS_SHOWN else []
        return "\n".join([*table([columns, *([row[name] for name in columns] for row in shown)]), *more])


@dataclass(frozen=True, repr=False)
class Run:
    """A run as it was when it was fetched."""

    id: int
    url: str
    status: str
    summary: str
    metric_calls: int
    budget: int
    start_score: float | None
    best_score: float | None
    """On validation problems. The search chose by those, so go by the proposal's figure, which `print` shows."""
    best: StoredVariant
    proposal: Proposal | None
    """None unless it found something better than the live variant."""
    document: dict[str, Any]
    """All that the API says of it."""
    _server: Server = field(compare=False)

    @classmethod
    def of(cls, server: Server, document: dict[str, Any]) -> Self:
        same = ("id", "status", "summary", "metric_calls", "start_score", "best_score")
        best, proposal = document["best"], document["proposal"]
        return cls(
            **{name: document[name] for name in same},
            url=f"{server.url}/runs/{document['id']}/",
            budget=document["max_metric_calls"],
            best=StoredVariant(best["id"], best["components"], best["parameters"]),
            proposal=proposal and Proposal(proposal, f"{server.url}/proposals/{proposal}/"),
            document=document,
            _server=server,
        )

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    def results(self, variant: StoredVariant | str | None = None, *, split: Split | None = None) -> Results:
        """Lists the results of all variants, or of one. Asking for the test split's records that you saw them."""
        filters = {"variant": variant.id if isinstance(variant, StoredVariant) else variant, "split": split}
        rows = self._pages({name: value for name, value in filters.items() if value})
        return Results(Result(**{each.name: row[each.name] for each in fields(Result)}) for row in rows)

    def _pages(self, filters: dict[str, str]) -> Iterator[dict[str, Any]]:
        for page in count(1):
            query = urlencode(filters | {"page": page, "limit": 500})
            answer = self._server.call("GET", f"/runs/{self.id}/results?{query}")
            yield from answer["results"]
            if not answer["next_page"]:
                return

    def refreshed(self) -> Self:
        return self.of(self._server, self._server.call("GET", f"/runs/{self.id}"))

    def pause(self) -> Self:
        return self._after("pause")

    def resume(self) -> Self:
        """Returns a new run instead, if the problems, the scorer or the agent's code have changed."""
        return self._after("resume")

    def cancel(self) -> Self:
        return self._after("cancel")

    def _after(self, action: str) -> Self:
        return self.of(self._server, self._server.call("POST", f"/runs/{self.id}/{action}", {}))

    def __repr__(self) -> str:
        state = f"is {self.status}" if self.status in (*ACTIVE, "paused") else self.status
        lines = [f"Run {self.id} {state}, after {self.metric_calls:,} of {self.budget:,} calls. {self.summary}".strip()]
        if conclusion := self.document["conclusion"]:
            lines.append(conclusion)
        elif self.start_score is not None and self.best_score is not None:
            simulated = " (simulated)" if self.document["simulated"] else ""
            scores = f"{self.start_score:.3f} → {self.best_score:.3f}"
            lines.append(f"Score{simulated}: {scores}, on {self.document['scored_on']:,} validation problems.")
        lines += [*self.document["warnings"], *self.document["advice"]]
        if failed := self.document["failed_problems"]:
            lines.append(f"Problems with an error: {failed:,}. The first: {self.document['failures'][0]['error']}")
        return printable("\n".join([*lines, f"Review it at {self.proposal.url}" if self.proposal else self.url]))


@dataclass(frozen=True)
class FailureMode:
    id: int
    name: str
    test: str
    status: str
    rate: dict[str, float] | None
    """Its `value`, `low` and `high`, among the sessions that were drawn at random."""
    fixable: str
    sessions: int


@dataclass(frozen=True, repr=False)
class Diagnosis:
    sessions: int
    unread: int
    failure_modes: list[FailureMode]
    """All of the scenario's, the commonest first."""
    document: dict[str, Any]

    @classmethod
    def of(cls, document: dict[str, Any]) -> Self:
        names = [each.name for each in fields(FailureMode)]
        modes = [FailureMode(**{name: row[name] for name in names}) for row in document["failure_modes"]]
        return cls(document["sessions"], document["unread"], modes, document)

    def __repr__(self) -> str:
        simulated = " (simulated)" if self.document["simulated"] else ""
        read = f"{self.sessions - self.unread:,} of {self.sessions:,} sessions" if self.sessions else "no new sessions"
        lines = [f"It read {read}{simulated}.", *self.document["warnings"]]
        for mode in self.failure_modes:
            rate = "{value:.1%} ({low:.1%} to {high:.1%}), ".format_map(mode.rate) if mode.rate else ""
            facts = f"{rate}seen in {mode.sessions:,}, {mode.status}, fixable by {mode.fixable}"
            lines += [f"{mode.id:>3}. {mode.name}: {facts}.", f"     {mode.test}"]
        return printable("\n".join(lines))


class RunStopped(Fault):
    """The run was paused or cancelled, or failed."""

    def __init__(self, run: Run, message: str) -> None:
        super().__init__(printable(message))
        self.run = run


def table(rows: Iterable[Iterable[object]]) -> list[str]:
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _cell(value: object) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else "" if value is None else " ".join(str(value).split())
    return printable(text if len(text) <= WIDEST_CELL else f"{text[: WIDEST_CELL - 1]}…")
