"""Asks a model to rewrite one component, and takes the new text from its reply."""

from dataclasses import dataclass, replace

from evolution.agents.call_log import current_log
from evolution.agents.chat import MaybeOutage, Model, Outage, Overflow, Refused, Reply, RequestFailed
from evolution.agents.reflection_edits import AskedEdit, edits_in, with_edit
from evolution.agents.reflection_prompts import RewriteTarget, asks_for_edits, smaller_requests, without_cases
from evolution.agents.reflection_replies import answer_in, new_text
from evolution.agents.transport import single_attempts
from evolution.core.components import DESCRIBED, ComponentKind, split_front_matter
from evolution.core.replies import SPOKEN_REFUSAL, final_json
from evolution.core.structured import descriptions_in, parsed, why_malformed, with_descriptions
from evolution.core.text import shorten

# This many failed reflections in a row pause the run. A model that has answered before gets more chances.
FAILURES_AT_FIRST, FAILURES_LATER = 3, 5
# A few words with no fence may replace a short text, but are no new version of a longer one.
LONG_TEXT = 500
SHRUNK = "The reflection model could not take some requests, so they were sent with their cases shortened or left out."
NEVER_FITS = (
    "The request does not fit the reflection model's context, even at its smallest. "
    "Use a model with a larger context, or lower its max_tokens."
)


@dataclass(frozen=True)
class Rewrite:
    """A usable `text`, or the `defect` that rules the reply out. It has both if only some edits could be made."""

    reply: str
    text: str = ""
    defect: str = ""
    tokens: int | None = None
    cost: float | None = None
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
        rewrite = self._fitted(request, target)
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
                if not (is_checked := is_checked or self._answers_without_cases(request, target)):
                    raise
            else:
                if version == request:
                    return rewrite
                current_log().warn(SHRUNK)
                return replace(rewrite, request=version)
        return Rewrite(reply="", defect=defect, is_unanswered=True)

    def _answers_without_cases(self, request: str, target: RewriteTarget) -> bool:
        if (probe := without_cases(request, target, prompt=self.prompt)) is None:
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
    if not asks_for_edits(request):
        return _rewrite_in(reply, target)
    answer = answer_in(reply.text, target.text)
    # A whole text may have lines of its own that look like edits.
    own = edits_in(target.text)
    if edits := [edit for edit in edits_in(answer, is_cut_off=reply.cut_off) if edit not in own]:
        return _edited(reply, edits, target)
    rewrite = _rewrite_in(reply, target)
    is_chatter = "```" not in answer and len(target.text) > max(2 * len(answer), LONG_TEXT)
    if rewrite.text and is_chatter and target.kind not in DESCRIBED:
        return replace(rewrite, text="", defect="The reply held neither edits nor a whole text.")
    return rewrite


def _edited(reply: Reply, edits: list[AskedEdit], target: RewriteTarget) -> Rewrite:
    """Makes each edit that can be made. One that has no place, or that breaks a limit, does not spoil the rest."""
    is_described = target.kind in DESCRIBED and not why_malformed(target.text, target.kind)
    places = descriptions_in(parsed(target.text)) if is_described else {}
    texts, text, defects = list(places.values()) if is_described else [target.text], target.text, []
    # What shortens the text goes first, to make room under max_chars.
    for edit in sorted(edits, key=lambda edit: len(edit.new) > len(edit.old)):
        if (changed := with_edit(texts, edit)) is None:
            defects.append("An edit quoted words that are not in the text just once, or changed nothing.")
            continue
        whole = with_descriptions(target.text, dict(zip(places, changed, strict=True))) if is_described else changed[0]
        if defect := target.defect_in(whole) or ("" if whole.strip() else "The edits left no text."):
            defects.append(defect)
        else:
            texts, text = changed, whole
    if text == target.text:
        return Rewrite(
            reply.text,
            defect=defects[0] if defects else "The edits undid each other.",
            tokens=reply.tokens,
            cost=reply.cost,
        )
    note = f"{len(defects)} of the reply's {len(edits)} edits could not be made. {defects[0]}" if defects else ""
    return Rewrite(reply.text, text=target.front_matter + text, defect=note, tokens=reply.tokens, cost=reply.cost)


def _rewrite_in(reply: Reply, target: RewriteTarget) -> Rewrite:
    text = new_text(reply.text, target.text.replace("\r\n", "\n"))
    text = split_front_matter(text)[1] if target.front_matter else text
    if reply.refusal or (SPOKEN_REFUSAL.match(text) and not SPOKEN_REFUSAL.match(target.text)):
        defect = f"The reflection model refused: {shorten(reply.refusal or text, 300)}"
        return Rewrite(reply.text, defect=defect, tokens=reply.tokens, cost=reply.cost, is_unanswered=True)
    unusable = ""
    if text and target.kind in DESCRIBED:
        text, unusable = _with_new_descriptions(text, target)
    if reply.cut_off:
        defect = "The reply was cut off. Raise the reflection model's max_tokens."
    elif reply.text.strip() and not answer_in(reply.text, target.text):
        defect = "The reply held reasoning and no answer."
    elif not text:
        defect = unusable or "The reply held no new text."
    elif not (defect := target.defect_in(text)):
        return Rewrite(reply.text, text=target.front_matter + text, tokens=reply.tokens, cost=reply.cost)
    return Rewrite(reply.text, defect=defect, tokens=reply.tokens, cost=reply.cost)


def _with_new_descriptions(text: str, target: RewriteTarget) -> tuple[str, str]:
    """Returns the current JSON with the reply's descriptions, and the defect if there is one."""
    try:
        offered = descriptions_in(final_json(text, kind=list if target.kind == ComponentKind.TOOLS else dict))
    except ValueError:
        return "", "The reply held no valid JSON."
    if why_malformed(target.text, target.kind) or not offered.keys() & descriptions_in(parsed(target.text)).keys():
        return "", "The reply held none of the component's descriptions in their places."
    return with_descriptions(target.text, offered), ""
