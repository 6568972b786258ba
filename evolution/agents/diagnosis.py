"""Reads a diagnosis from a model's reply, and turns it into new texts."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from rapidfuzz import fuzz
from rapidfuzz.utils import default_process

from evolution.agents.diagnosis_prompts import may_be_rewritten
from evolution.agents.reflection_edits import NOT_A_TEXT, with_edits
from evolution.agents.reflection_prompts import RewriteTarget
from evolution.agents.reflection_replies import fenced_text
from evolution.core.components import DESCRIBED, PROSE
from evolution.core.errors import Invalid
from evolution.core.replies import after_reasoning, final_json, unfenced
from evolution.core.review.concerns import lost_sentences
from evolution.core.search.diagnosis import Diagnosis, FailureMode, NewText
from evolution.core.search.edits import is_blank, passages_in
from evolution.core.text import storable_json

Form = TypeVar("Form", bound=BaseModel)
Targets = Mapping[str, RewriteTarget]
NEITHER = "The reply held neither a diagnosis in JSON nor a whole text in a fenced block."
OTHER_FORM = "The reply's edits are not in the form asked for: each in its failure mode, with its new words as `text`."
KEY_OF_A_CHANGE = re.compile(r'"(?:action|text)"\s*:')


def read_diagnosis(reply: str, targets: Targets) -> Diagnosis:
    """Reads the JSON that was asked for, or else a whole text in a fenced block. Raises Invalid, with the cause."""
    answer = after_reasoning(reply)
    if not any(f'"{key}"' in answer for key in ("failure_modes", "rewrites")):
        return Diagnosis(rewrites=[_whole_text(answer, targets)])
    found = read_json(answer, Diagnosis)
    edits = [edit for mode in found.failure_modes for edit in mode.edits]
    # Unknown keys are passed over, which must not turn a replacement into a removal, or edits into none.
    lacks_words = any(edit.action != "remove" and "text" not in edit.model_fields_set for edit in edits)
    if lacks_words or (not (edits or found.rewrites) and KEY_OF_A_CHANGE.search(answer)):
        raise Invalid(OTHER_FORM)
    parts: list[FailureMode | NewText] = [mode for mode in found.failure_modes if mode.component or mode.edits]
    for part in [*parts, *found.rewrites]:
        part.component = component_meant(part.component, targets)
    return found


def component_meant(name: str, names: Collection[str]) -> str:
    """Forgives a slip in a name's case or punctuation, and any slip if there is only one component to choose."""
    alike = [each for each in names if len(names) == 1 or default_process(each) == default_process(name)]
    return alike[0] if len(alike) == 1 else name


def read_json(reply: str, form: type[Form]) -> Form:
    """Finds the object of this form in a reply, whatever is written round it. Raises Invalid, with the cause."""
    keys = [name for name in form.model_fields if name in ("failure_modes", "findings")]
    try:
        return form.model_validate(storable_json(final_json(reply, kind=dict, keys=keys, lenient=True)))
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise Invalid(f"The reply's JSON is not a diagnosis. {where}: {error.errors()[0]['msg']}.") from None
    except ValueError as error:
        raise Invalid(str(error)) from None


def _whole_text(answer: str, targets: Targets) -> NewText:
    """Takes a fenced block for a new version of the component that it is most like, unless it is only a snippet."""
    target = max(targets.values(), key=lambda each: fuzz.token_set_ratio(each.text, unfenced(answer)))
    text = fenced_text(answer.strip().replace("\r\n", "\n"), target.text)
    if not text or (text.startswith("{") and not target.text.lstrip().startswith("{")):
        raise Invalid(NEITHER)
    if len(text) < len(target.text) / 2 and text.splitlines()[0] not in target.text:
        raise Invalid(NEITHER)
    return NewText(component=target.component, text=text)


@dataclass
class NewTexts:
    """The components as a diagnosis would have them, and why any of its changes could not be made."""

    targets: Targets
    texts: dict[str, str] = field(default_factory=dict)
    defects: list[str] = field(default_factory=list)

    @property
    def components(self) -> dict[str, str]:
        changed = {name: text for name, text in self.texts.items() if text.split() != self.targets[name].text.split()}
        return {name: self.targets[name].front_matter + text for name, text in changed.items()}

    def rewrite(self, new: NewText, *, may_remove: bool) -> None:
        """Replaces a text. An instruction that the new one leaves out is put back, since no failure was laid to it."""
        if (target := self._target(new.component)) is None:
            return
        text = new.text.strip()
        if text.startswith("```") and text.endswith("```") and not target.text.lstrip().startswith("```"):
            text = unfenced(text)
        if NOT_A_TEXT.search(text) and (is_blank(target.text) or not NOT_A_TEXT.search(target.text)):
            text = ""
        if target.kind in PROSE and not may_remove:
            old, now = ([each.text for each in passages_in(side)] for side in (target.text, text))
            text = text and "\n".join([text, *lost_sentences(old, now, may_reword=True)])
        try:
            self.texts[target.component] = target.accepted(text)
        except Invalid as defect:
            self.defects.append(str(defect))

    def edit(self, modes: Iterable[FailureMode]) -> None:
        for mode in modes:
            if mode.edits and (target := self._target(mode.component)):
                text, defects = with_edits(target, self.texts.get(target.component, target.text), mode.edits)
                self.texts[target.component] = text
                self.defects += defects

    def _target(self, component: str) -> RewriteTarget | None:
        if component not in self.targets:
            self.defects.append("A change named no component that the search may edit.")
        return self.targets.get(component)


def all_changes(diagnosis: Diagnosis, targets: Targets, *, may_remove: bool) -> NewTexts:
    """Makes every change of a diagnosis. A component that it rewrites has its edits in the new text already."""
    result = NewTexts(targets)
    for new in diagnosis.rewrites:
        target = targets.get(new.component)
        # A model that cannot follow the form gives a whole text and no failure mode, whatever the length.
        if target and diagnosis.failure_modes and not (may_be_rewritten(target) or target.kind in DESCRIBED):
            result.defects.append(f"{new.component} may only be edited, and the reply rewrote it.")
        else:
            result.rewrite(new, may_remove=may_remove)
    result.edit([mode for mode in diagnosis.failure_modes if mode.component not in result.texts])
    return result
