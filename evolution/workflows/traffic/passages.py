"""Stores the passages that a session's traces share. Each function needs the scenario's lock."""

from collections.abc import Collection, Iterable

from evolution.core.traffic.passages import OPEN, SHORTEST_ABRIDGED, Abridged, abridged, divided
from evolution.models import Session, Trace
from evolution.models.bulk import insert_rows
from evolution.models.traces import Passage


def may_be_abridged(trace: Trace) -> bool:
    text = trace.input
    return max(len(text), len(trace.transcript)) >= SHORTEST_ABRIDGED or text.startswith(OPEN)


def abridge(session: Session, traces: Iterable[Trace]) -> None:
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
