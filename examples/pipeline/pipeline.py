"""A support pipeline of three steps, each with its own component. Only the router's is wrong.

`ask` stands for your own call to a model. Here it is a simulation, so the example needs no key.
"""

import re

ARTICLES = {
    "billing": "Billing can correct an invoice within two days.",
    "shipping": "The shipping desk traces parcels, and replaces damaged ones.",
    "technical": "Engineers look into every crash report.",
    "account": "The accounts team can reset a password or a username.",
}
TOPICS = {"invoice": "billing", "tracking": "shipping", "crash": "technical", "username": "account"}


def answer(variant, task):
    parts = variant.components
    queue = ask(parts["router"], task)
    query = ask(parts["retriever"], queue)
    reply = ask(parts["answerer"], ARTICLES[query])
    return {
        "output": reply,
        "steps": [
            {"name": "route", "component": "router", "input": task, "output": queue},
            {"name": "retrieve", "component": "retriever", "input": queue, "output": ARTICLES[query]},
            {"name": "answer", "component": "answerer", "input": ARTICLES[query], "output": reply},
        ],
    }


def score(task, output):
    if ARTICLES[task.expected] in output:
        return 1, "It gave the right article."
    return 0, f"It gave another queue's article. The right queue is {task.expected}."


def ask(instructions, text):
    """Routes by any sentence that names the topic and a queue, and otherwise guesses. Other steps pass text on."""
    if not instructions.startswith("Route"):
        return text
    topic = text.split()[-2]
    rules = (sentence for sentence in re.split(r"[.;\n]", instructions.lower()) if topic in sentence)
    queues = [queue for rule in rules for queue in re.findall("|".join(ARTICLES), rule)[:1]]
    return queues[-1] if queues else TOPICS.get(topic, "technical")
