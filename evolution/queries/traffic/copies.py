"""Where people or models have quoted a session in texts of their own, which no link leads to."""

from collections.abc import Collection, Iterator

from django.db.models import QuerySet
from django.db.models.functions import Length

from evolution.core.audit import AuditAction
from evolution.core.inputs import turns_of, words_of
from evolution.core.problems import input_key
from evolution.core.quotations import Quotations, fingerprint, fingerprints_in
from evolution.core.traffic.context import texts_in
from evolution.core.traffic.passages import OPEN, SHORTEST_ABRIDGED, Abridged, divided
from evolution.models import AuditEvent, Problem, Session, Variant
from evolution.queries.search.replay import example_of


def sharing_an_input(session: Session, problems: QuerySet[Problem]) -> set[int]:
    """Finds those of these problems that have one of the session's inputs. No abridged input is expanded for it."""
    traces, settings = session.traces.exclude(input="").exclude(input__startswith=OPEN), session.scenario.settings
    keys = {key for each in traces.iterator() for key in (input_key(each.input), example_of(each, settings).key)}
    found = set(problems.filter(input_key__in=keys).values_list("pk", flat=True))
    if passages := set(session.passages.values_list("text", flat=True)):
        long = problems.alias(length=Length("input")).filter(length__gte=SHORTEST_ABRIDGED).values_list("pk", "input")
        found |= {pk for pk, text in long.iterator(20) if (own := divided(text)[0]) and passages.issuperset(own)}
    return found


def quotations_of(session: Session, problems: Collection[int]) -> Quotations:
    """Collects the session's phrases. Those in the first variant or the one that served it came from the prompt."""
    variants = session.scenario.variants
    served = [*variants.all()[:1], *variants.filter(name__in=session.traces.values("variant"))]
    public = (text for each in served for text in each.components.values())
    return Quotations(set(_texts_of(session, problems)), public=public)


def variants_quoting(quotations: Quotations, variants: QuerySet[Variant]) -> dict[tuple[str, str], set[str]]:
    """Returns the scenario and name of each variant that quotes the words, with the fingerprints of what it quotes."""
    found = (
        ((scenario, name), {fingerprint(phrase) for text in texts.values() for phrase in quotations.found_in(text)})
        for scenario, name, texts in variants.values_list("scenario__name", "name", "components").iterator()
    )
    return {names: quoted for names, quoted in found if quoted}


def erasures_quoted_by(variant: Variant) -> list[AuditEvent]:
    """Lists the erasures whose words a variant quotes, also if it took them over from another variant afterwards."""
    events = (
        (variant.scenario.parent or variant.scenario)
        .events.filter(action=AuditAction.SESSION_ERASED)
        .order_by("number")
    )
    quoted = [event for event in events if event.after.get("quoted")]
    own = {each for text in variant.components.values() for each in fingerprints_in(text)} if quoted else set()
    return [event for event in quoted if not own.isdisjoint(event.after["quoted"])]


def _texts_of(session: Session, problems: Collection[int]) -> Iterator[str]:
    # A rater's comment is left out: a prompt that follows their advice quotes no customer.
    # An expected answer is often a label, which a prompt may name without quoting anyone.
    traces = session.traces.values_list(
        "input", "transcript", "output", "feedback", "user", "variables", "issues", "tags"
    )
    for asked, transcript, *others, tags in traces.iterator():
        yield from (*_said_in(asked), *_said_in(transcript), *texts_in(others), *tags.splitlines())
    for passage in session.passages.values_list("text", flat=True).iterator():
        yield from _said_in(passage)
    for text, extra in session.scenario.problems.filter(pk__in=problems).values_list("input", "extra").iterator():
        yield from (*_said_in(text), *texts_in(extra))


def _said_in(text: str) -> list[str]:
    """Returns the words of each message in a conversation, or in a passage of one. Any other text is taken whole."""
    text = text.end if isinstance(text, Abridged) else text
    turns = turns_of(f"[{text.strip('[], ')}]")
    return [words_of(turn) for turn in turns] if turns else [text.replace("\\n", " ")]
