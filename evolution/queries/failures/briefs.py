"""What a diagnosis of traffic shows the model: one whole session, or the findings of many."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from django.db.models import QuerySet

from evolution.agents.session_diagnosis import MOST_MODES, GroupingBrief, SessionBrief
from evolution.core.components import DESCRIBED, PROSE
from evolution.core.inputs import INSTRUCTING, under_names
from evolution.core.traffic.findings import Said
from evolution.models import FailureMode, Occurrence, Rating, Run, Scenario, Session, Trace, Variant
from evolution.queries.search.reflection import readable_words
from evolution.queries.search.replay import held_out_among
from evolution.queries.traffic.chat import new_lines

EXAMPLES_OF_A_NAMELESS_MODE = 3


def session_brief(session: Session, *, live: Variant, with_ratings: bool = False) -> SessionBrief:
    """Describes a session. Its instructions are those that it recorded, or else those of the variant that served it."""
    scenario, traces = live.scenario, list(session.traces.order_by("turn", "iteration"))
    remarks = _ratings_of(scenario, session) if with_ratings else {}
    recorded: list[str] = []
    messages: list[Said] = []
    notes, given = defaultdict(list), ""
    for trace, lines in zip(traces, new_lines(traces, after=None), strict=True):
        if (values := under_names(trace.variables | (trace.input_fields or {}))) not in ("", given):
            notes[len(messages)].append(f"The agent was given these values.\n\n{(given := values)}")
        for line in lines:
            if line.role in INSTRUCTING and not messages:
                recorded.append(line.words)
            else:
                messages.append(Said(line.role, line.words, trace.pk, line.place))
        if not any(said.trace == trace.pk for said in messages[-1:]) and trace.has_error:
            messages.append(Said("assistant", "(no reply)", trace.pk, 0))
        notes[len(messages)] += [*_outcome_of(trace), *remarks.get(trace.pk, [])]
    served = scenario.variants.filter(name=session.variant).first()
    components = (served or live).components
    kinds, caveat = scenario.settings.kinds_of(components), "" if served else ", as it is today, which may differ"
    parts = {f'The part "{name}"{caveat}': (kinds[name], text) for name, text in components.items() if text.strip()}
    instructions = {heading: text for heading, (kind, text) in parts.items() if kind in PROSE}
    tools = {heading: text for heading, (kind, text) in parts.items() if kind in DESCRIBED}
    return SessionBrief(
        {"Its instructions": "\n\n".join(recorded)} if recorded else instructions, tools, messages, notes
    )


def _outcome_of(trace: Trace) -> Iterator[str]:
    issues = [issue for kind in trace.issues.values() for issue in kind]
    facts = [
        "It ended in an error." if trace.has_error else "It was marked as failed." if trace.passed is False else "",
        trace.feedback,
        *issues,
        trace.expected and f"The expected answer is {trace.expected}",
    ]
    if any(facts):
        yield "\n".join(["Reported afterwards, rightly or wrongly:", *filter(None, facts)])


def _ratings_of(scenario: Scenario, session: Session) -> dict[int | None, list[str]]:
    ratings = list(Rating.objects.filter(trace__session=session, passed=False))
    words, remarks = readable_words(scenario, (each.comment for each in ratings)), defaultdict(list)
    for rating in ratings:
        remarks[rating.trace_id].append(f"A rater failed this reply. {words[rating.comment]}".strip())
    return remarks


def grouping_brief(run: Run, occurrences: Collection[int]) -> GroupingBrief:
    scenario, modes = run.scenario, list(run.scenario.failure_modes.all())
    words = readable_words(scenario, (text for mode in modes for text in (mode.name, mode.test)))
    lines = {mode.pk: [words[mode.name] or "(no name)", words[mode.test], _remark_on(mode)] for mode in modes}
    known = {number: "\n".join(filter(None, each)) for number, each in lines.items()}
    found = _showable(scenario, Occurrence.objects.filter(pk__in=occurrences))
    findings = {each.pk: f"{each.description}\nFault: {each.fault}. Quoted: {each.quote}" for each in found}
    components = {name: run.start.components[name] for name in run.settings.editable(run.start.components)}
    return GroupingBrief(components, known, findings, room=MOST_MODES - scenario.failure_modes.unresolved().count())


def _remark_on(mode: FailureMode) -> str:
    if mode.merged_into_id:
        return f"It was merged into mode {mode.merged_into_id}."
    some = [] if mode.name else _showable(mode.scenario, mode.occurrences.all()[: 10 * EXAMPLES_OF_A_NAMELESS_MODE])
    examples = [f"For example: {each.description}" for each in some][:EXAMPLES_OF_A_NAMELESS_MODE]
    return "\n".join([*(["It was dismissed."] if mode.status == FailureMode.Status.DISMISSED else []), *examples])


def _showable(scenario: Scenario, occurrences: QuerySet[Occurrence]) -> list[Occurrence]:
    found = occurrences.select_related("reading")
    barred = held_out_among(scenario, {each.reading.session_id for each in found})
    return [each for each in found if each.description and each.reading.session_id not in barred]
