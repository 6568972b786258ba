"""Asks the reflection model for a component's new text, or for a diagnosis."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel

from evolution.agents.chat import MaybeOutage, Model, Outage, Overflow, Refused, Reply, RequestFailed, ask_with_schema
from evolution.agents.reflection_prompts import RewriteTarget
from evolution.agents.reflection_replies import answer_in, new_text
from evolution.agents.transport import single_attempts
from evolution.core.errors import Invalid
from evolution.core.replies import SPOKEN_REFUSAL, after_reasoning
from evolution.core.search.diagnosis import Diagnosis
from evolution.core.text import shorten

# This many failed reflections in a row pause the run. A model that has answered before gets more chances.
FAILURES_AT_FIRST, FAILURES_LATER = 3, 5
EMPTY = "(empty)"
CUT_OFF = "The reply was cut off. Raise the reflection model's max_tokens."
NEVER_FITS = (
    "The request does not fit the reflection model's context, even at its smallest. "
    "Use a model with a larger context, or lower its max_tokens."
)


@dataclass(frozen=True)
class Rewrite:
    """A usable `text`, or the `defect` that rules the reply out. A diagnosis is read later, from `reply`."""

    reply: str
    """Empty if a smaller request might be answered."""
    text: str = ""
    defect: str = ""
    is_unanswered: bool = False
    """Whether the model refused the request, or failed on it."""


class Reflector:
    """Makes one driver's reflections, one at a time. It raises Outage if the model answers none of several in a row."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.failures, self.most_failures = 0, FAILURES_AT_FIRST
        self.last_too_long = float("inf")

    def reflect(self, request: str, target: RewriteTarget) -> Rewrite:
        """Sends a request for a component's whole text."""
        reply = self._sent(lambda: self.model.ask([{"role": "user", "content": request}]))
        if isinstance(reply, Reply):
            self.last_too_long = float("inf")
            return self._counted(rewrite_in(reply, target))
        if reply.is_unanswered:
            return self._counted(Rewrite(EMPTY, defect=reply.defect, is_unanswered=True))
        # While its requests are still shrinking, the model has not failed.
        is_smaller, self.last_too_long = len(request) < self.last_too_long, len(request)
        return reply if is_smaller else self._counted(Rewrite("", defect=reply.defect, is_unanswered=True))

    def diagnose(self, request: str, form: type[BaseModel] = Diagnosis) -> Rewrite:
        """Sends a request for a diagnosis in this form."""
        schema = {"name": form.__name__.lower(), "strict": True, "schema": form.model_json_schema()}
        response_format = {"type": "json_schema", "json_schema": schema}
        reply = self._sent(lambda: ask_with_schema(self.model, [{"role": "user", "content": request}], response_format))
        if isinstance(reply, Rewrite):
            return self._counted(reply) if reply.is_unanswered else reply
        answer = after_reasoning(reply.text)
        if reply.refusal or SPOKEN_REFUSAL.match(answer):
            return self._counted(_refusal(reply, answer))
        return self._counted(Rewrite(reply.text or EMPTY, defect=CUT_OFF if reply.cut_off else ""))

    def summarise(self, request: str) -> Rewrite:
        """Sends a request for a case's summary. A case that gets none is shown shortened, so it stops nothing."""
        try:
            reply = self.model.ask([{"role": "user", "content": request}])
        except (MaybeOutage, RequestFailed) as error:
            return Rewrite("", defect=str(error))
        return Rewrite("" if reply.refusal else after_reasoning(reply.text).strip())

    def _counted(self, rewrite: Rewrite) -> Rewrite:
        if not rewrite.is_unanswered:
            self.failures, self.most_failures = 0, FAILURES_LATER
            return rewrite
        self.failures += 1
        if self.failures >= self.most_failures:
            raise Outage(f"{self.failures} reflections in a row got no answer. {rewrite.defect}")
        return rewrite

    def _sent(self, ask: Callable[[], Reply]) -> Reply | Rewrite:
        """Returns the model's reply, or else why this request got none. Raises Outage if no request would."""
        try:
            return ask()
        except Overflow as error:
            return Rewrite("", defect=f"{NEVER_FITS} {error}")
        except (Refused, RequestFailed) as error:
            return Rewrite("", defect=str(error), is_unanswered=True)
        except MaybeOutage as error:
            # It may be an overflow in unfamiliar words, or a case that the provider cannot take.
            if not self._is_answering():
                raise
            return Rewrite("", defect=str(error))

    def _is_answering(self) -> bool:
        try:
            with single_attempts():
                self.model.ask([{"role": "user", "content": "Reply with the word OK."}])
        except (Outage, RequestFailed):
            return False
        return True


def rewrite_in(reply: Reply, target: RewriteTarget) -> Rewrite:
    text = new_text(reply.text, target.text)
    if reply.refusal or (SPOKEN_REFUSAL.match(text) and not SPOKEN_REFUSAL.match(target.text)):
        return _refusal(reply, text)
    if reply.cut_off:
        return Rewrite(reply.text or EMPTY, defect=CUT_OFF)
    if reply.text.strip() and not answer_in(reply.text, target.text):
        return Rewrite(reply.text, defect="The reply held reasoning and no answer.")
    try:
        return Rewrite(reply.text, text=target.front_matter + target.accepted(text))
    except Invalid as defect:
        return Rewrite(reply.text or EMPTY, defect=str(defect))


def _refusal(reply: Reply, text: str) -> Rewrite:
    defect = f"The reflection model refused: {shorten(reply.refusal or text, 300)}"
    return Rewrite(reply.text or EMPTY, defect=defect, is_unanswered=True)
