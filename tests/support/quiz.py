"""A task whose truth is known. The model gets a question right only if the prompt names its topic."""

import re
from threading import Lock

from evolution.agents.chat import Reply

TOPICS = ["ants", "bees", "cats", "dogs", "eels", "figs"]
SEED_PROMPT = "Answer the question."
FAILED_CASE = re.compile(r"^Input: \w+ question \d+ on (\w+)\n.*\nFeedback \(score 0\)", re.MULTILINE)


def problems(split, count):
    topics = [TOPICS[number % len(TOPICS)] for number in range(count)]
    return [{"input": f"{split} question {n} on {topic}", "expected": topic} for n, topic in enumerate(topics)]


def answer(prompt, question):
    topic = question.split()[-1]
    return topic if topic in prompt else "no idea"


def quoted_text(request):
    return re.search(r"```\n(.*?)\n```", request, re.DOTALL)[1]


def teach_one_topic(request):
    if "```" not in request:
        return "OK"
    missed = FAILED_CASE.findall(request)
    rule = f"\nKnow about {missed[0]}." if missed else ""
    return f"One more rule should do.\n```\n{quoted_text(request)}{rule}\n```"


class Quiz:
    """Plays both models and keeps every call. Set `answer` or `rewrite` to change how it behaves."""

    def __init__(self):
        self.answer, self.rewrite = answer, teach_one_topic
        self.questions, self.reflections = [], []
        self.lock = Lock()

    def ask(self, messages, **options):
        request = messages[-1]["content"]
        if messages[0]["role"] != "system":
            text = self.rewrite(request)
            self.reflections.append(request)
        else:
            with self.lock:
                text = self.answer(messages[0]["content"], request)
                self.questions.append((messages[0]["content"], request))
        return Reply(text, tokens=10, latency_ms=5, cost=0.1)

    def close(self):
        pass
