"""What a reviewer should know before trusting a change."""

from evolution.core.cautions import Caution, copying_cautions, shrinking_gain, text_cautions
from evolution.core.examples import Split
from evolution.core.passages import altered_passages
from evolution.core.text import shorten
from evolution.models import Variant
from evolution.queries.evidence import Comparison
from evolution.queries.passages import locked_passages


def cautions_about(before: Variant, after: Variant, evidence: list[Comparison]) -> list[Caution]:
    scenario, old, new = after.scenario, before.components, after.components
    cautions = text_cautions(old, new)
    if old != new:
        problems = list(scenario.problems.in_use().values_list("pk", "input", "expected"))
        cautions += copying_cautions("\n".join(old.values()), "\n".join(new.values()), problems)
    for passage in altered_passages(old, new, locked_passages(scenario)):
        cautions.append(Caution("alters_locked", f"It alters a locked passage: “{shorten(passage, 200)}”"))
    gains = {each.split: each.result.change.value for each in evidence if each.result and not each.pending}
    if Split.TEST in gains and Split.VALIDATION in gains:
        cautions += shrinking_gain(validation=gains[Split.VALIDATION], test=gains[Split.TEST])
    return cautions
