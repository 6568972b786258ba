"""Keeps sessions, their shared passages and the totals over them in step with their traces."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from django.db.models import F
from django.utils import timezone

from evolution.core.traffic.metrics import Counting, Moments, session_outcome, tally
from evolution.core.traffic.passages import OPEN, SHORTEST_ABRIDGED, Abridged, abridged, divided
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import HourlySums, Judgement, Scenario, Session, Totals, Trace
from evolution.models.bulk import add_to_rows, insert_rows, update_rows
from evolution.models.traces import Passage, Place
from evolution.queries.rollouts.sessions import SessionPlace
from evolution.queries.traffic.parts import Labels, Part, Timeline, hourly_sums, labels_of, parts_of
from evolution.workflows.rollouts.checkpoints import note_changed_sessions

SUMMARY = [
    *("variant", "environment", "segment", "model", "rollout", "traffic", "started_at", "received_at"),
    *("iterations", "passed", "ended", "scored_late", "stored_tally", "is_trimmed"),
]
TOTALS = ["sessions", "iterations", "first_at", "last_at", "stored_moments"]
CHUNK_SIZE = 1000
# Long enough for a writer that is waiting for SQLite's lock to try again.
PAUSE_SECONDS = 0.01

Item = TypeVar("Item")


@dataclass
class Entry:
    session: Session
    traces: dict[Place, Trace] = field(default_factory=dict)
    counted: list[Part] = field(default_factory=list)
    has_news: bool = False
    """Something arrived for it, so the guard waits for it to be quiet again."""


class SessionBatch:
    """Load it, `touch` each session before changing its traces, then `save`. Needs the scenario's lock."""

    def __init__(self, scenario: Scenario, keys: Collection[str], *, counted_as: Counting | None = None) -> None:
        self.scenario, self.timeline, self.now = scenario, Timeline(scenario), timezone.now()
        self.counting = scenario.settings.traces.counting
        self.counted_as = counted_as or self.counting
        by_id = {session.pk: Entry(session) for session in scenario.sessions.filter(key__among=set(keys))}
        if by_id:
            for trace in Trace.objects.filter(session__in=list(by_id)).defer("phases", "spans", *Trace.BODY):
                by_id[trace.session_id].traces[trace.place] = trace
        self.entries = {entry.session.key: entry for entry in by_id.values()}
        self.judged = _judged_among(self.entries.values())
        self.touched: dict[str, Entry] = {}
        self.added: list[tuple[Session, Trace]] = []
        self.renumbered: list[Trace] = []

    def traces(self, key: str) -> dict[Place, Trace]:
        return self.entries[key].traces if key in self.entries else {}

    def next_place(self, key: str) -> Place:
        turn, iteration = max(self.traces(key), default=(0, 0) if self.counting.has_turns else (1, 0))
        return (turn + 1, 1) if self.counting.has_turns else (turn, iteration + 1)

    def touch(self, key: str, *, is_news: bool = True) -> Session:
        if key not in self.entries:
            session = Session.unsaved(scenario_id=self.scenario.pk, key=key, tiebreaker=_tiebreaker(key))
            self.entries[key] = self.touched[key] = Entry(session)
        entry = self.entries[key]
        if key not in self.touched:
            entry.counted = parts_of(_in_order(entry.traces), self.counted_as, self.judged)
            self.touched[key] = entry
        entry.has_news |= is_news
        return entry.session

    def add(self, key: str, trace: Trace) -> None:
        session = self.touch(key)
        if session.erased_at:
            vars(trace).update(Trace.no_body())
        self.traces(key)[trace.place] = trace
        self.added.append((session, trace))

    def remove(self, key: str, place: Place) -> None:
        """For a trace that is about to be added again, under its own id, perhaps to another session."""
        self.touch(key)
        del self.traces(key)[place]

    def number_by_time(self, key: str) -> None:
        """Makes a touched session's traces its turns in order of time, unless their sender numbered any."""
        entry = self.touched[key]
        if any(trace.is_turn_fixed for trace in entry.traces.values()):
            return
        traces = sorted(_in_order(entry.traces), key=lambda trace: trace.at)
        for turn, trace in enumerate(traces, 1):
            if trace.pk and trace.place != (turn, 1):
                self.renumbered.append(trace)
            trace.turn, trace.iteration = turn, 1
        entry.traces = {trace.place: trace for trace in traces}

    def save(self) -> None:
        if self.counting.has_turns:
            for key in {session.key for session, _ in self.added}:
                # Attempts that were numbered before the scenario had conversations stay attempts.
                if all(iteration == 1 for _, iteration in self.traces(key)):
                    self.number_by_time(key)
        filled = [entry for entry in self.touched.values() if entry.traces]
        sessions = [entry.session for entry in filled]
        known, new = [each for each in sessions if each.pk], [each for each in sessions if not each.pk]
        is_guarded = self.timeline.deployments[-1].rollout is not None
        before = [SessionPlace.of(entry.session) if entry.session.pk else None for entry in self.touched.values()]
        self.judged = _judged_among(filled)
        added = [part for entry in filled for part in self._summarise(entry)]
        update_rows(known, SUMMARY)
        insert_rows(new)
        for key, pk in self.scenario.sessions.filter(key__among={each.key for each in new}).values_list("key", "pk"):
            self.entries[key].session.pk = pk
        self._save_traces()
        if emptied := [entry.session.pk for entry in self.touched.values() if not entry.traces]:
            Session.objects.filter(pk__in=emptied).delete()
        removed = [part for entry in self.touched.values() for part in entry.counted]
        _move_totals(self.scenario, removed=removed, added=added)
        _move_hourly_sums(self.scenario, removed=removed, added=added)
        if is_guarded:
            after = [SessionPlace.of(entry.session) if entry.traces else None for entry in self.touched.values()]
            note_changed_sessions(self.scenario, list(zip(before, after, strict=True)))

    def _save_traces(self) -> None:
        by_session = defaultdict(list)
        for session, trace in self.added:
            trace.session_id = session.pk
            if _may_be_abridged(trace):
                by_session[session.key].append(trace)
        for key, traces in by_session.items():
            _abridge(self.entries[key].session, traces)
        replaced = [trace for _, trace in self.added if trace.pk]
        if self.counting.has_turns:
            # Those that move first step aside, since no two may share a place even for a moment.
            Trace.objects.filter(pk__in=[each.pk for each in self.renumbered + replaced]).update(turn=-1 - F("turn"))
        update_rows(replaced)
        update_rows(self.renumbered, ["turn", "iteration"])
        insert_rows([trace for _, trace in self.added if not trace.pk])
        if replaced:
            drop_unused_passages([entry.session.pk for entry in self.touched.values()])

    def _summarise(self, entry: Entry) -> list[Part]:
        session, traces = entry.session, _in_order(entry.traces)
        parts = parts_of(traces, self.counting, self.judged)
        labels = parts[0].labels if len(parts) == 1 else labels_of(traces)
        session.variant, session.environment, session.segment, session.model = labels
        totals = parts[0].tally if len(parts) == 1 else tally([trace.measures for trace in traces], self.counting)
        session.stored_tally, session.passed = totals, session_outcome(totals)
        session.started_at, session.iterations = min(part.first_at for part in parts), len(traces)
        has_turns = self.counting.has_turns or any(trace.is_turn_fixed for trace in traces)
        session.ended = _conversation_has_ended(traces) if has_turns else _has_ended(traces)
        session.scored_late = any(trace.scored_at for trace in traces)
        if entry.has_news:
            session.received_at, session.is_trimmed = self.now, False
        # The variant that began a session answers for it, even if a retry went to another.
        variant = traces[0].variant
        tags = [trace.deployment for trace in traces if trace.variant == variant and trace.deployment is not None]
        serving = self.timeline.serving(variant=variant, deployment=min(tags, default=None), at=session.started_at)
        counts = serving is not None and session.environment == PRODUCTION
        session.rollout_id, session.traffic = (serving.rollout, serving.traffic) if serving and counts else (None, None)
        return parts


def _may_be_abridged(trace: Trace) -> bool:
    text = trace.input
    return max(len(text), len(trace.transcript)) >= SHORTEST_ABRIDGED or text.startswith(OPEN)


def _abridge(session: Session, traces: Iterable[Trace]) -> None:
    """Gives a session's traces the form in which they are about to be written, and stores their new passages."""
    numbers: dict[str, int] = {}
    new: list[Passage] = []
    for trace in traces:
        # Most sessions have one trace, which has nothing to share.
        is_alone = session.iterations == 1 and trace.turn <= 1
        for name in Trace.ABRIDGED:
            whole = getattr(trace, name)
            passages, end = ([], whole) if is_alone else divided(whole)
            if passages and not numbers:
                numbers = dict(session.passages.values_list("text", "number"))
            free = max(numbers.values(), default=0) + 1
            for number, text in enumerate((each for each in dict.fromkeys(passages) if each not in numbers), free):
                numbers[text] = number
                new.append(Passage(session_id=session.pk, number=number, text=text))
            setattr(trace, name, abridged([numbers[text] for text in passages], end))
    insert_rows(new)


def drop_unused_passages(sessions: Collection[int]) -> None:
    """Deletes the passages that no trace refers to any longer."""
    for session in set(Passage.objects.filter(session__in=sessions).values_list("session", flat=True).distinct()):
        stored = Passage.objects.filter(session=session)
        unused = set(stored.values_list("number", flat=True))
        for texts in Trace.objects.filter(session=session).values_list(*Trace.ABRIDGED).iterator():
            unused.difference_update(*(each for text in texts if isinstance(text, Abridged) for each in text.ranges))
        for start in range(0, len(numbers := sorted(unused)), 10_000):
            stored.filter(number__in=numbers[start : start + 10_000]).delete()


def transaction_chunks(items: Sequence[Item], *, key: Callable[[Item], str] | None = None) -> Iterator[Sequence[Item]]:
    """Splits a large batch into parts to be stored one transaction each, so that a rollback can get in between.

    So can the guard. With a session's `key`, the parts are drawn at random, or a batch that lists its failures first
    would look like a collapse.
    """
    if key and len(items) > CHUNK_SIZE:
        items = sorted(items, key=lambda item: _tiebreaker(key(item)))
    for start in range(0, len(items), CHUNK_SIZE):
        if start:
            time.sleep(PAUSE_SECONDS)
        yield items[start : start + CHUNK_SIZE]


def _has_ended(traces: Sequence[Trace]) -> bool:
    """A last iteration that overtook earlier ones leaves a gap, and the session waits for them."""
    is_whole = traces[0].iteration <= 1 and traces[-1].iteration - traces[0].iteration < len(traces)
    return is_whole and any(trace.final or trace.passed for trace in traces)


def _conversation_has_ended(traces: Sequence[Trace]) -> bool:
    """Only `final` ends a conversation, since more may follow a turn that passed. It too waits for a gap to fill."""
    return (
        traces[-1].final
        and max(traces[0].place) <= 1
        and all(
            after.place in ((before.turn, before.iteration + 1), (before.turn + 1, 0), (before.turn + 1, 1))
            for before, after in pairwise(traces)
        )
    )


def _tiebreaker(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), signed=True)


def _in_order(traces: dict[Place, Trace]) -> list[Trace]:
    return [traces[place] for place in sorted(traces)]


def _judged_among(entries: Iterable[Entry]) -> set[int]:
    """Returns the ids of these sessions' stored traces whose outcome is the judge's."""
    scored = [trace.pk for entry in entries for trace in entry.traces.values() if trace.pk and trace.passed is not None]
    if not scored:
        return set()
    return set(Judgement.objects.filter(trace__in=scored, is_its_outcome=True).values_list("trace_id", flat=True))


def _move_hourly_sums(scenario: Scenario, *, removed: Iterable[Part], added: Iterable[Part]) -> None:
    changes, nothing = hourly_sums(added), Moments()
    for key, moments in hourly_sums(removed).items():
        changes[key] = changes.get(key, nothing) - moments
    rows = [
        HourlySums.unsaved(scenario_id=scenario.pk, hour=hour, measure=measure.value, **labels._asdict(), **vars(sums))
        for (labels, hour, measure), sums in changes.items()
        if sums != nothing
    ]
    add_to_rows(rows, key=HourlySums.KEY)


def _move_totals(scenario: Scenario, *, removed: Iterable[Part], added: Iterable[Part]) -> None:
    changes: dict[Labels, tuple[list[Part], list[Part]]] = defaultdict(lambda: ([], []))
    for side, parts in enumerate((removed, added)):
        for part in parts:
            changes[part.labels][side].append(part)
    known = scenario.totals.filter(
        variant__in={labels.variant for labels in changes}, segment__in={labels.segment for labels in changes}
    )
    stored = {Labels(row.variant, row.environment, row.segment, row.model): row for row in known}
    rows = [_moved(stored.get(labels) or _no_totals(scenario, labels), *parts) for labels, parts in changes.items()]
    update_rows([row for row in rows if row.pk and row.sessions], TOTALS)
    insert_rows([row for row in rows if not row.pk])
    if emptied := [row.pk for row in rows if not row.sessions]:
        Totals.objects.filter(pk__in=emptied).delete()


def _no_totals(scenario: Scenario, labels: Labels) -> Totals:
    return Totals(scenario_id=scenario.pk, **labels._asdict())


def _moved(totals: Totals, old: list[Part], new: list[Part]) -> Totals:
    times = [at for part in old + new for at in (part.first_at, part.last_at)]
    times += [totals.first_at, totals.last_at] if totals.pk else []
    totals.first_at, totals.last_at = min(times), max(times)
    totals.move(
        removed=[(part.iterations, part.tally) for part in old], added=[(part.iterations, part.tally) for part in new]
    )
    return totals
