"""What the reflection model may read of people's words, and why earlier variants were rejected or rolled back."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from django.db.models import Q

from evolution.agents.reflection_prompts import Case, RejectedChange, RewriteTarget
from evolution.core.components import split_front_matter
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.quotations import without_quotes
from evolution.core.review.diffs import word_diff
from evolution.core.variables import variables_of
from evolution.models import Decision, Rollout, Run, Scenario, Trace, Variant
from evolution.queries.review.discussions import locked_in, test_exposures_of
from evolution.queries.search.replay import served_case, without_held_out
from evolution.queries.traffic.copies import erasures_quoted_by

LATEST = 3
FAILURES_EACH = 3
NO_REASON = "The reason is withheld, since its writer has seen test problems."


def readable_words(scenario: Scenario, texts: Iterable[str], *, may_quote_validation: bool = False) -> dict[str, str]:
    """Maps each text that a person wrote to what reflection may read of it: no quotation of a held-out problem."""
    held_out = Q(in_test=True) if may_quote_validation else Q(in_test=True) | Q(in_validation=True, in_train=False)
    hidden = scenario.problems.filter(held_out).values_list("input", "extra")
    known = scenario.problems.in_use().exclude(held_out).values_list("input", "extra", "expected")
    texts = list(dict.fromkeys(texts))
    return dict(zip(texts, without_quotes(texts, of=hidden.iterator(), unless_in=known.iterator()), strict=True))


def rewrite_target(run: Run, variant: Variant, component: str) -> RewriteTarget:
    front_matter, text = split_front_matter(variant.components[component])
    locked = [passage for passage in locked_in(variant, component) if passage in text]
    kind = run.settings.kinds_of([component])[component]
    return RewriteTarget(component, text, run.search.max_chars, locked, front_matter, kind, _variable_names(run))


def _variable_names(run: Run) -> frozenset[str]:
    """Returns the names of the scenario's variables, going by its first problem."""
    first = run.scenario.problems.values_list("input", "extra").first()
    return frozenset(variables_of(run.settings, Content(), Example(first[0], extra=first[1])) if first else ())


def rejected_changes(scenario: Scenario, component: str) -> list[RejectedChange]:
    """Lists the latest changes to this component that were rolled back or rejected."""
    rolled_back = scenario.rollouts.exclude(rolled_back_by=None)
    rejections = Decision.objects.filter(proposal__scenario=scenario, verdict=Decision.Kind.REJECT).order_by("-id")
    rejected = [
        RejectedChange("It was rolled back from production", back.reason, added, _failures(rollout))
        for rollout in rolled_back.select_related("variant", "control", "rolled_back_by")[:LATEST]
        if (back := rollout.rolled_back_by) and (added := _change(rollout.control, rollout.variant, component))
    ]
    latest = rejections.select_related("proposal__variant", "proposal__replaces")[:LATEST]
    # A reason is about a proposal's results, so it may retell a test problem in words that no search would find.
    exposed = test_exposures_of(scenario, (each.reviewer for each in latest))
    rejected += [
        RejectedChange("A reviewer rejected it", NO_REASON if each.reviewer in exposed else each.reason, added, [])
        for each in latest
        if (added := _change(each.proposal.replaces, each.proposal.variant, component))
    ]
    words = readable_words(scenario, (text for each in rejected for text in (each.reason, each.change)))
    return [replace(each, reason=words[each.reason], change=words[each.change]) for each in rejected]


def change_between(before: Variant, after: Variant) -> str:
    changes = ((name, _change(before, after, name)) for name in after.components)
    return "\n".join(f'In "{name}":\n{change}' for name, change in changes if change)


def _change(before: Variant, after: Variant, component: str) -> str:
    """Describes a change, unless either side of it quotes an erased session."""
    if erasures_quoted_by(before) or erasures_quoted_by(after):
        return ""
    spans = word_diff(before.components.get(component, ""), after.components.get(component, ""))
    return "\n".join(f"{span.kind}: {span.text.strip()}" for span in spans if span.kind != "same" and span.text.strip())


def _failures(rollout: Rollout) -> list[Case]:
    """Returns some of a rollout's failed traces. Skips validation and test inputs, which reflection must not see."""
    traces = Trace.objects.filter(session__rollout=rollout, variant=rollout.variant.name, passed=False)
    usable = without_held_out(rollout.scenario, traces.exclude(input="").order_by("id"))
    return [served_case(trace, rollout.scenario.settings, perfect=1) for trace in islice(usable, FAILURES_EACH)]
