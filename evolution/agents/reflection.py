"""Asks the reflection model for a component's new text, or for a diagnosis."""

from dataclasses import dataclass, replace

from pydantic import BaseModel

from evolution.agents.call_log import current_log
from evolution.agents.chat import MaybeOutage, Model, Outage, Overflow, Refused, Reply, RequestFailed, ask_with_schema
from evolution.agents.reflection_prompts import RewriteTarget, smaller_requests, without_cases
from evolution.agents.reflection_replies import answer_in, new_text
from evolution.agents.transport import single_attempts
from evolution.core.components import DESCRIBED, ComponentKind, split_front_matter
from evolution.core.replies import SPOKEN_REFUSAL, after_reasoning, final_json
from evolution.core.search.diagnosis import Diagnosis
from evolution.core.structured import descriptions_in, parsed, why_malformed, with_descriptions
from evolution.core.text import shorten

# This many failed reflections in a row pause the run. A model that has answered before gets more chances.
FAILURES_AT_FIRST, FAILURES_LATER = 3, 5
EMPTY = "(empty)"
CUT_OFF = "The reply was cut off. Raise the reflection model's max_tokens."
SHRUNK = "The reflection model could not take some requests, so they were sent with their cases shortened or left out."
NEVER_FITS = (
    "The request does not fit the reflection model's context, even at its smallest. "
    "Use a model with a larger context, or lower its max_tokens."
)


@dataclass(frozen=True)
class Rewrite:
    """A usable `text`, or the `defect` that rules the reply out. A diagnosis is read later, from `reply`."""

    reply: str
    text: str = ""
    defect: str = ""
    request: str = ""
    """The request that was answered, if it had to be made smaller."""
    is_unanswered: bool = False
    """Whether the model refused the request, or could not take it."""


class Reflector:
    """Makes one driver's reflections, one at a time. It raises Outage if the model answers none of several in a row."""

    def __init__(self, model: Model, *, prompt: str | None = None) -> None:
        self.model, self.prompt = model, prompt
        self.failures, self.most_failures = 0, FAILURES_AT_FIRST
        self.overflows_at = float("inf")

    def reflect(self, request: str, target: RewriteTarget) -> Rewrite:
        return self._counted(self._fitted(request, target))

    def diagnose(self, request: str, form: type[BaseModel] = Diagnosis) -> Rewrite:
        """Sends a request for a diagnosis in this form. If the model cannot take it, the result has no reply."""
        schema = {"name": form.__name__.lower(), "strict": True, "schema": form.model_json_schema()}
        response_format = {"type": "json_schema", "json_schema": schema}
        try:
            reply = ask_with_schema(self.model, [{"role": "user", "content": request}], response_format)
        except Overflow as error:
            return Rewrite("", defect=f"{NEVER_FITS} {error}")
        except (Refused, RequestFailed) as error:
            return self._counted(Rewrite("", defect=str(error), is_unanswered=True))
        except MaybeOutage as error:
            # It may be an overflow in unfamiliar words, or a case that the provider cannot take.
            if not self._answers("Reply with the word OK."):
                raise
            return Rewrite("", defect=str(error))
        if reply.refusal or SPOKEN_REFUSAL.match(reply.text):
            return self._counted(_refusal(reply, reply.text))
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

    def _fitted(self, request: str, target: RewriteTarget) -> Rewrite:
        """Sends the request, and then ever smaller versions while the model cannot take it."""
        *larger, smallest = request, *smaller_requests(request, target, prompt=self.prompt)
        defect, is_checked = "", False
        for version in [*(each for each in larger if len(each) < self.overflows_at), smallest]:
            try:
                rewrite = reflect(self.model, version, target)
            except Overflow as error:
                self.overflows_at, defect = min(self.overflows_at, len(version)), f"{NEVER_FITS} {error}"
            except MaybeOutage as error:
                # It may be an overflow in unfamiliar words, or a case that the provider cannot take.
                defect = str(error)
                if is_checked and error.was_retried:
                    break
                if not (is_checked := is_checked or self._answers(without_cases(request, target, prompt=self.prompt))):
                    raise
            else:
                if version == request:
                    return rewrite
                current_log().warn(SHRUNK)
                return replace(rewrite, request=version)
        return Rewrite(reply="", defect=defect, is_unanswered=True)

    def _answers(self, probe: str | None) -> bool:
        if probe is None:
            return False
        try:
            with single_attempts():
                self.model.ask([{"role": "user", "content": probe}])
        except (Outage, RequestFailed):
            return False
        return True


def reflect(model: Model, request: str, target: RewriteTarget) -> Rewrite:
    """Sends one request. Raises Overflow if that does not fit."""
    try:
        reply = model.ask([{"role": "user", "content": request}])
    except Overflow:
        raise
    except (Refused, RequestFailed) as error:
        return Rewrite(reply="", defect=str(error), is_unanswered=True)
    return rewrite_in(reply, target)


def rewrite_in(reply: Reply, target: RewriteTarget) -> Rewrite:
    text = new_text(reply.text, target.text.replace("\r\n", "\n"))
    text = split_front_matter(text)[1] if target.front_matter else text
    if reply.refusal or (SPOKEN_REFUSAL.match(text) and not SPOKEN_REFUSAL.match(target.text)):
        return _refusal(reply, text)
    unusable = ""
    if text and target.kind in DESCRIBED:
        text, unusable = _with_new_descriptions(text, target)
    if reply.cut_off:
        defect = CUT_OFF
    elif reply.text.strip() and not answer_in(reply.text, target.text):
        defect = "The reply held reasoning and no answer."
    elif not text:
        defect = unusable or "The reply held no new text."
    elif not (defect := target.defect_in(text)):
        return Rewrite(reply.text, text=target.front_matter + text)
    return Rewrite(reply.text, defect=defect)


def _refusal(reply: Reply, text: str) -> Rewrite:
    defect = f"The reflection model refused: {shorten(reply.refusal or text, 300)}"
    return Rewrite(reply.text or EMPTY, defect=defect, is_unanswered=True)


def _with_new_descriptions(text: str, target: RewriteTarget) -> tuple[str, str]:
    """Returns the current JSON with the reply's descriptions, and the defect if there is one."""
    try:
        offered = descriptions_in(final_json(text, kind=list if target.kind == ComponentKind.TOOLS else dict))
    except ValueError:
        return "", "The reply held no valid JSON."
    if why_malformed(target.text, target.kind) or not offered.keys() & descriptions_in(parsed(target.text)).keys():
        return "", "The reply held none of the component's descriptions in their places."
    return with_descriptions(target.text, offered), ""
