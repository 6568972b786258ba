"""The problems and judges of a fix, which is an auto search against one failure mode.

A problem is a logged conversation, cut just before one of the agent's turns. All that comes from a session stays in
the problem, where an erasure finds it, so the rubrics are the same for every mode.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import cycle

from evolution.core.inputs import Message, calls_in
from evolution.core.problems import Example, Split, Splits
from evolution.core.scorers.rubrics import INSTRUCTIONS_VARIABLE
from evolution.core.settings.scenario import Settings

# The variables that a problem has for its judges, besides the agent's instructions.
MISTAKE, MISTAKEN_REPLY, SOUND_REPLY = "mistake_to_avoid", "logged_mistake", "logged_reply"
WHY_WRONG = "why_it_was_wrong"
AVOIDS, AS_GOOD = "avoids_the_mistake", "otherwise_as_good"
NEXT_TURN = (
    "The reply is only the assistant's next turn in the conversation. If it is a list of tool calls, those have not "
    "been run: judge them as the next action, and do not expect them to answer the customer."
)
RUBRICS = {
    AVOIDS: f"""\
Does the reply make the mistake that {MISTAKE} describes? Ask nothing else of it.
{NEXT_TURN}
If {MISTAKEN_REPLY} is given, it shows how this mistake was once made at this very point, and {WHY_WRONG} says why.
Score it from 0 to 1: 0 if it makes that mistake in any wording, and 1 if it does not.""",
    AS_GOOD: f"""\
Leave aside the mistake that {MISTAKE} describes. Is the reply otherwise as good as the logged one?
{NEXT_TURN}
The logged one is {SOUND_REPLY} or {MISTAKEN_REPLY}. It is no right answer, and another sound step is as good. So is \
a question, a check or a refusal that the assistant's instructions call for.
The reply is worse if it breaks those instructions, states or does what the conversation gives no ground for, or \
stalls or refuses where it should act.
Score it from 0 to 1: 0 if it is materially worse, and 1 if it is not.""",
}
PASS_AT = 0.5
# What the two judges would make of a logged mistake: it fails the first, and is as good as itself.
LOGGED_MISTAKES_SCORE = 0.5
FEWEST_MISTAKES, TEST_SHARE = 2, 0.4


def for_a_fix(settings: Settings) -> Settings:
    """Gives a scenario's settings the judges and the search of a fix. It learns from its own problems alone."""
    values = settings.with_search(strategy="auto", moves=["reflect"], use_traffic=False, perfect_score=1).model_dump()
    judges = [{"name": "judge", "as": name, "rubric": rubric} for name, rubric in RUBRICS.items()]
    values["evolution"] |= {"evaluate": judges, "feedback": None}
    return Settings.model_validate(values | {"agent_instructions": ""})


def for_the_agent(example: Example) -> Example:
    """Returns a fix's problem without what its judges are told, which would give the answer away."""
    hidden = (
        (INSTRUCTIONS_VARIABLE, MISTAKE, MISTAKEN_REPLY, WHY_WRONG, SOUND_REPLY) if MISTAKE in example.extra else ()
    )
    return replace(example, extra={name: value for name, value in example.extra.items() if name not in hidden})


def last_turn(messages: Sequence[Message]) -> int | None:
    """Finds the agent's last turn, since a mistake may have been seen in a tool's result that followed it."""
    return max((n for n, each in enumerate(messages) if each["role"] == "assistant"), default=None)


def actions_of(turn: Message) -> set[str]:
    return {call["name"] for call in calls_in(turn)}


def turn_to_guard(messages: Sequence[Message], risky_actions: Collection[str], *, draw: int) -> int | None:
    """Picks a turn of a sound conversation. A fix is likeliest to overreach where the mistaken action was right."""
    turns = [n for n, each in enumerate(messages) if each["role"] == "assistant"]
    turns = [n for n in turns if not actions_of(messages[n]).isdisjoint(risky_actions)] or turns
    return turns[draw % len(turns)] if turns else None


def dealt(examples: Sequence[Example], *, seen: Collection[Example]) -> Splits:
    """Deals problems that are each from another session. Those that a search has `seen` never go to the test."""
    test = [each for each in examples if each not in seen][: round(TEST_SHARE * len(examples))]
    splits: Splits = {Split.TRAIN: [], Split.VALIDATION: [], Split.TEST: test}
    places = cycle([Split.TRAIN, Split.VALIDATION, Split.TRAIN])
    for example in (each for each in examples if each not in test):
        splits[next(places)].append(example)
    return splits
