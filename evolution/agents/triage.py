"""Tells a problem that fails from a model that is failing, by whether other problems are answered meanwhile."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from threading import Condition, Event, Lock

from evolution.agents.call_log import current_log
from evolution.agents.chat import Interrupted, Outage
from evolution.agents.evaluator import Evaluator, Result, Unanswered
from evolution.agents.runners.episodes import OVERRUN, Episode
from evolution.agents.transport import single_attempts
from evolution.core.content import Content
from evolution.core.problems import Example

MOST_PROBES = 24
# A sequential test of whether more than a third of calls are answered. Three answers in a row say so.
ANSWERED, FAILED, WORKING, DOWN = 2, -1, 6, -9
# A probe that gets no reply can take a whole time-out, so two of them are enough.
SILENT = -5
# How long the driver may take to start more calls after the last ones returned.
LULL_SECONDS = 0.05
OUTAGE = "Nearly every call fails, so this is an outage, and no such call is scored."


class Triage:
    """Evaluates for one driver, from any thread.

    After a refusal or an unexplained failure, it finds out whether calls made since are answered. If so, the call is
    made again, and a second failure is that problem's error. If not, it is an Outage, and nothing is stored.
    The run's own calls are the evidence. When there are too few, the `control` variant is run on the `probes`.
    """

    def __init__(self, evaluator: Evaluator, control: Content, probes: Sequence[Example], stop: Event) -> None:
        self.evaluator, self.control, self.probes, self.stop = evaluator, control, list(probes), stop
        self.clock, self.changed, self.checking = count(), Condition(), Lock()
        self.running = 0
        self.watched: list[tuple[int, int]] | None = None
        """While a failure is being checked: when each call that has returned began, and its weight as evidence."""
        self.working_since = -1
        self.outage = ""
        self.bad_rows: set[tuple[str, str]] = set()
        """The inputs on which the control keeps failing, each with its error."""

    def evaluate(self, content: Content, example: Example, reported: Episode | None = None) -> Result:
        try:
            result = self._first_try(content, example, reported)
        except Unanswered as failure:
            if (example.input, failure.result.error) in self.bad_rows:
                return failure.result
            self._require_a_working_model(failure, failed_at=next(self.clock))
        else:
            if _overran(result):
                # It scores zero, unless the agent is only waiting for a model that has hung.
                overrun = Unanswered(replace(result, error=result.feedback), was_retried=True)
                self._require_a_working_model(overrun, failed_at=next(self.clock))
            return result
        current_log().note_failure("A call that failed is being made again.", will_retry=True)
        try:
            return self.evaluator.evaluate(content, example, reported)
        except Unanswered as failure:
            if content == self.control:
                self.bad_rows.add((example.input, failure.result.error))
            return failure.result

    def _first_try(self, content: Content, example: Example, reported: Episode | None) -> Result:
        with self.changed:
            began_at, weight = next(self.clock), FAILED
            self.running += 1
            self.changed.notify_all()
        try:
            result = self.evaluator.evaluate(content, example, reported)
            weight = _weight_of(result)
            return result
        finally:
            with self.changed:
                self.running -= 1
                if self.watched is not None:
                    self.watched.append((began_at, weight))
                self.changed.notify_all()

    def _require_a_working_model(self, failure: Unanswered, *, failed_at: int) -> None:
        # Failures that come together share one check.
        with self.checking:
            if not self.outage and self.working_since < failed_at:
                began_at = next(self.clock)
                if self._are_others_answered(since=began_at) or self._are_probes_answered(failure):
                    self.working_since = began_at
                else:
                    self.outage = f"{failure} {OUTAGE}"
        if self.outage:
            raise Outage(self.outage)
        if self.stop.is_set():
            raise Interrupted

    def _are_others_answered(self, *, since: int) -> bool:
        """Watches the run's other calls until enough are answered, or they run out."""
        watched: list[tuple[int, int]] = []
        with self.changed:
            self.watched = watched
            try:
                while sum(weight for began_at, weight in watched if began_at > since) < WORKING:
                    if not self.changed.wait(None if self.running else LULL_SECONDS):
                        return False
            finally:
                self.watched = None
        return True

    def _are_probes_answered(self, failure: Unanswered) -> bool:
        weights: dict[int, int] = {}
        # A model that has just used up its retries has had time enough.
        with single_attempts() if failure.was_retried else nullcontext():
            for index, example in enumerate(self.probes):
                weights[index] = self._probe(example)
                if not DOWN < sum(weights.values()) < WORKING:
                    break
        # The next check begins with those that are known to be answerable.
        order = sorted(range(len(self.probes)), key=lambda index: -weights.get(index, 0))
        self.probes = [self.probes[index] for index in order]
        # In a small data set the probes can run out, and one silent row must not outweigh the answers.
        return sum(max(weight, FAILED) for weight in weights.values()) > 0

    def _probe(self, example: Example) -> int:
        if self.stop.is_set():
            raise Interrupted
        # With a remote agent only the judge can have failed here, and any reply will do to probe that.
        reply = Episode(example.expected or "I cannot say.") if self.evaluator.runner.options.is_remote else None
        try:
            return _weight_of(self.evaluator.evaluate(self.control, example, reply))
        except Unanswered as failure:
            return SILENT if failure.was_retried else FAILED


def _overran(result: Result) -> bool:
    return result.score == 0 and result.feedback.startswith(OVERRUN)


def _weight_of(result: Result) -> int:
    """Weighs a result as evidence. A request that was too long, say, shows nothing about the model."""
    if _overran(result):
        return SILENT
    return ANSWERED if result.output or result.score is not None else 0
