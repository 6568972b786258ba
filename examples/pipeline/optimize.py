"""Searches for better prompts for the pipeline, from its own process. Usage: optimize.py MODEL

MODEL is a name from the server's models.yaml, and GEPA_URL and GEPA_TOKEN say where the server is.
"""

import sys

from gepa_web_client import connect
from pipeline import TOPICS, answer, score

COMPONENTS = {
    "router": "Route the ticket to one queue. Reply with the queue's name alone.",
    "retriever": "Write the search query that finds this queue's help article.",
    "answerer": "Answer the customer from the article, and add nothing to it.",
}
QUEUES = TOPICS | {"customs": "shipping", "damaged": "shipping", "password": "account", "chargeback": "billing"}
rows = [
    {"input": f"Order {1000 + number}: I need help with a {topic} matter.", "expected": queue}
    for number in range(15)
    for topic, queue in QUEUES.items()
]

models = {"reflection": sys.argv[1]}
scenario = connect().create("pipeline", components=COMPONENTS, problems=rows, models=models, simulated=True)
run = scenario.optimize(agent=answer, score=score, budget=300)
print(run)
print("Changed:", *(name for name, text in run.best.components.items() if text != COMPONENTS[name]))
