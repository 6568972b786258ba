"""Problems and customers' words that a change copies into the prompt."""

from collections import Counter
from operator import attrgetter

from django.db.models import Q

from evolution.core.quotations import Addition, is_distinctive
from evolution.core.review.concerns import Concern, warning
from evolution.core.text import counted
from evolution.models import Problem, Step, Trace, Variant

# An answer that many problems share is a label, which a prompt may legitimately name.
MOST_SHARING_AN_ANSWER = 2
TEXTS_OF_A_TRACE = attrgetter("input", "variables", "expected", "output", "transcript", "feedback")
# A search made these from traffic, and no person put them in a split.
UNPICKED = Q(origin=Problem.Origin.TRAFFIC, is_curated=False, in_train=False, in_validation=False, in_test=False)


def copied_problems(before: Variant, after: Variant) -> list[Concern]:
    """Checks every problem, even a retired one, which an earlier search may have read."""
    if not (added := Addition(before.components.values(), after.components.values())):
        return []
    texts, answers, sharing = [], {}, Counter[str]()
    problems = after.scenario.problems.exclude(UNPICKED).values_list("pk", "input", "extra", "expected")
    for pk, text, extra, expected in problems.iterator():
        if added.copies([text, extra]):
            texts.append(pk)
        if (
            is_distinctive(expected)
            and sharing[expected] <= MOST_SHARING_AN_ANSWER
            and added.copies(expected, fewest_words=1)
        ):
            answers[pk] = expected
            sharing[expected] += 1
    rare = [pk for pk, expected in answers.items() if sharing[expected] <= MOST_SHARING_AN_ANSWER]
    return [
        warning(f"copies_{part}", f"It copies the {part} of {counted(len(found), 'problem')}.", found)
        for part, found in (("text", texts), ("answer", rare))
        if found
    ]


def copied_traffic(before: Variant, after: Variant) -> int:
    """Counts the production inputs that it copies from, among all that any search has read and no person has picked."""
    if not (added := Addition(before.components.values(), after.components.values())):
        return 0
    scenario = after.scenario
    problems = scenario.problems.filter(UNPICKED).values_list("input", "extra", "expected")
    read = Step.sources.through.objects.filter(step__run__scenario=scenario).values("trace")
    traces = map(TEXTS_OF_A_TRACE, Trace.objects.filter(pk__in=read).iterator(100))
    # The agent's own sentences are fair to quote, but the details in them are the customer's.
    copied = {
        text
        for rows in (problems.iterator(), traces)
        for text, variables, *replies in rows
        if added.copies([text, variables]) or added.copies_identifier(replies)
    }
    picked = scenario.problems.in_use().filter(input__in=copied).values("input").distinct()
    return len(copied) - picked.count()
