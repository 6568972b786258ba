"""Replies to a request for a diagnosis."""

import json
import re

CASE = re.compile(r"^## Case (\d+)\nInput: (.*)\n(?:Reply: .*\nFeedback \(score (\d)\))?", re.MULTILINE)


def diagnosis(*modes, doubts=None, rewrites=None):
    doubts = [{"case": case, "answer": answer, "reason": "It is <odd>."} for case, answer in (doubts or {}).items()]
    rewrites = [{"component": name, "text": text} for name, text in (rewrites or {}).items()]
    return json.dumps({"analysis": "So.", "doubts": doubts, "failure_modes": modes, "rewrites": rewrites})


def mode(name, cases, *edits, component="rules"):
    return {"name": name, "test": "It shows.", "cases": cases, "component": component, "edits": edits}


def add(text, *, after=""):
    return {"action": "add", "quote": after, "text": text}


def replace(quote, text):
    return {"action": "replace", "quote": quote, "text": text}


def remove(quote):
    return {"action": "remove", "quote": quote, "text": ""}


def cases_on(request, words, *, failed=True):
    """The numbers of the request's cases whose input has these words."""
    found = CASE.findall(request)
    return [int(number) for number, text, score in found if words in text and (score == "0" or not failed)]


def teaching(*topics, component="rules"):
    """A reflection that writes one edit for each of these topics, while the quiz fails it."""

    def rewrite(request):
        missed = {topic: cases for topic in topics if (cases := cases_on(request, topic))}
        modes = (mode(f"Misses {t}", c, add(f"Know about {t}."), component=component) for t, c in missed.items())
        return diagnosis(*modes)

    return rewrite
