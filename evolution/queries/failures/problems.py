"""Makes the problems of a fix from diagnosed sessions: those with the mistake, and sound ones to guard against harm."""

from collections.abc import Iterable, Iterator
from itertools import islice

from django.db.models import Q

from evolution.agents.reflection_prompts import Case
from evolution.core.errors import Invalid
from evolution.core.inputs import Message, as_input, fields_of, with_listed_columns, words_of
from evolution.core.problems import Example, Source, Split, Splits
from evolution.core.scorers.rubrics import INSTRUCTIONS_VARIABLE
from evolution.core.search import fixes
from evolution.core.text import counted
from evolution.core.variables import TOOL_RESULTS, variables_given
from evolution.models import FailureMode, Reading, Run, Scenario, Trace, Variant
from evolution.queries.failures.fixes import shipped_fixes
from evolution.queries.search.replay import instructions_of
from evolution.queries.search.seal import seen_keys, seen_sessions, sessions_of
from evolution.queries.traffic.chat import earlier_turns, own_lines

MOST_MISTAKES, FEWEST_GUARDS, MOST_GUARDS = 100, 20, 50
# A smaller budget takes fewer sessions, so that it can run each of them a few times.
CALLS_FOR_A_SESSION = 6


def mode_to_fix(scenario: Scenario, pk: int) -> FailureMode:
    if (mode := scenario.failure_modes.filter(pk=pk).first() if 0 < pk < 2**63 else None) is None:
        raise Invalid(f"{scenario} has no failure mode {pk}. `gepa-web diagnose {scenario}` finds and lists them.")
    mode = mode.survivor
    if mode.status == FailureMode.Status.DISMISSED:
        raise Invalid(f"Failure mode {mode.pk} was dismissed. Confirm it first, if it is to be fixed.")
    if not mode.test:
        raise Invalid(f"The words of {mode} were erased. Rename it, or diagnose again.")
    return mode


def problems_for(mode: FailureMode, *, calls: int) -> Splits:
    """Makes one problem from each session, the latest first. Raises Invalid if too few sessions show the mistake."""
    maker, most = _Maker(mode), min(max(calls // CALLS_FOR_A_SESSION, fixes.FEWEST_MISTAKES), MOST_MISTAKES)
    mistakes = list(islice(maker.distinct(maker.mistakes()), most))
    if len(mistakes) < fixes.FEWEST_MISTAKES:
        raise Invalid(
            f"Failure mode {mode.pk} can be replayed from {counted(len(mistakes), 'session')}. A fix needs one to "
            "learn from and one to be tested on. Diagnose more sessions."
        )
    guards = list(islice(maker.distinct(maker.guards()), min(max(len(mistakes), FEWEST_GUARDS), MOST_GUARDS, most)))
    keys, sessions = seen_keys(mode.scenario), seen_sessions(mode.scenario)
    seen = [
        each
        for each in (*mistakes, *guards)
        if {each.key, each.key_with(mode.scenario.keyed_by)} & keys or (each.source and each.source.session in sessions)
    ]
    first, second = (fixes.dealt(sorted(each, key=lambda one: one.key), seen=seen) for each in (mistakes, guards))
    return {split: first[split] + second[split] for split in Split}


def logged_cases(run: Run, variant: Variant) -> dict[int, Case]:
    """Gives the turns that were logged for a fix's training problems, as the live variant's own results.

    A replay may not repeat a mistake, so the search learns from these. They are never evidence of a gain.
    """
    if run.fixes is None or variant != run.start:
        return {}
    problems = run.scenario.problems.filter(pk__in=run.problems(Split.TRAIN))
    for shipped in shipped_fixes(run.scenario.rollouts.all()):
        if shipped.mode == run.fixes and shipped.is_in_force:
            # What was logged before that fix may be mended already, which only a replay can tell.
            problems = problems.filter(source__session__in=shipped.readings_after.values("session"))
    cases = {}
    for problem in problems:
        if reply := problem.extra.get(fixes.MISTAKEN_REPLY):
            score = fixes.LOGGED_MISTAKES_SCORE
            feedback = f"It made the mistake here, in production. {problem.extra.get(fixes.WHY_WRONG, '')}"
        elif reply := problem.extra.get(fixes.SOUND_REPLY):
            score, feedback = 1, "No material mistake was found in this session."
        else:
            continue
        variables = variables_given(run.settings, variant.content, problem.example)
        cases[problem.pk] = Case(problem.input, reply, score, feedback, variables=variables, trace=problem.source_id)
    return cases


class _Maker:
    def __init__(self, mode: FailureMode) -> None:
        self.mode, self.scenario = mode, mode.scenario
        # The scenario's own validation and test problems stay unread.
        barred = self.scenario.problems.filter(Q(in_validation=True) | Q(in_test=True))
        self.keys, self.sessions = set(barred.values_list("input_key", flat=True)), set(sessions_of(barred))
        self.risky_actions: set[str] = set()

    def mistakes(self) -> Iterator[Example]:
        found = self.mode.occurrences.filter(reading__is_current=True).select_related("trace")
        for occurrence in found.order_by("-trace__session__started_at", "trace__turn", "message").iterator():
            lines = own_lines(occurrence.trace, self.scenario.settings)
            messages = [line.message for line in lines if line.place <= occurrence.message]
            if (turn := fixes.last_turn(messages)) is not None:
                self.risky_actions |= fixes.actions_of(messages[turn])
                logged = {fixes.MISTAKEN_REPLY: words_of(messages[turn]), fixes.WHY_WRONG: occurrence.description}
                yield self._cut(occurrence.trace, messages, turn, logged)

    def guards(self) -> Iterator[Example]:
        verdicts = [Reading.Verdict.FINE, Reading.Verdict.BREACH]
        sound = Reading.objects.current().filter(run__scenario=self.scenario, verdict__in=verdicts)
        sound = sound.exclude(session__passed=False).exclude(session__traces__ratings__passed=False)
        for reading in sound.select_related("trace").order_by("-session__started_at", "-id").iterator():
            messages = [line.message for line in own_lines(reading.trace, self.scenario.settings)]
            if (turn := fixes.turn_to_guard(messages, self.risky_actions, draw=reading.session_id)) is not None:
                yield self._cut(reading.trace, messages, turn, {fixes.SOUND_REPLY: words_of(messages[turn])})

    def distinct(self, examples: Iterable[Example]) -> Iterator[Example]:
        """Yields those that can be replayed, with no session or input twice."""
        for example in examples:
            assert example.source is not None
            key = example.key_with(self.scenario.keyed_by)
            if example.input.strip() and not (
                {key, example.key} & self.keys or example.source.session in self.sessions
            ):
                self.keys.add(key)
                self.sessions.add(example.source.session)
                yield example

    def _cut(self, trace: Trace, messages: list[Message], turn: int, logged: dict[str, str]) -> Example:
        """Results of tools are left out: they would answer other calls than those that they were given to."""
        text, variables = as_input([*earlier_turns(trace, self.scenario.settings), *messages[:turn]]), trace.variables
        if not text and fields_of(trace.input):
            text = trace.input
        if text and isinstance(columns := self.scenario.settings.input_columns, list):
            text, variables = with_listed_columns(text, variables, columns)
        for_judges = {
            INSTRUCTIONS_VARIABLE: instructions_of(trace),
            fixes.MISTAKE: f"{self.mode.name}: {self.mode.test}",
        }
        own = {name: value for name, value in variables.items() if name != TOOL_RESULTS}
        return Example(text, "", own | for_judges | logged, Source(trace.pk, trace.session_id))
