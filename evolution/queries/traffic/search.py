"""Finds sessions by what their traces say."""

import json
import re

from django.db.models import Exists, F, OuterRef, Q, TextField, Value
from django.db.models.functions import Cast, Concat, StrIndex, Substr

from evolution.core.traffic.context import as_tag
from evolution.core.traffic.passages import CLOSE
from evolution.models import Trace
from evolution.models.traces import Passage

SEARCHED = {
    **{name: F(name) for name in ("output", "expected", "feedback", "user")},
    **{name: Cast(name, TextField()) for name in ("variables", "issues")},
    # The numbers of an abridged text's passages are not its words.
    **{name: Substr(name, StrIndex(name, Value(CLOSE)) + 1) for name in Trace.ABRIDGED},
}


def mentions(text: str) -> Q:
    """Matches a session with these words in any text of a trace, whatever their case."""
    # A structure is stored as JSON, where quotes are escaped.
    spellings = {text, json.dumps(text, ensure_ascii=False)[1:-1]}
    # SQLite's LIKE ignores case only in ASCII.
    lookup, values = ("icontains", spellings) if text.isascii() else ("iregex", set(map(re.escape, spellings)))

    def found_in(*fields: str) -> Q:
        return Q(*((f"{field}__{lookup}", value) for field in fields for value in values), _connector=Q.OR)

    aliases = {f"{name}_text": expression for name, expression in SEARCHED.items()}
    traces, passages = (
        Trace.objects.alias(**aliases).filter(found_in(*aliases)),
        Passage.objects.filter(found_in("text")),
    )
    return Q(*(Exists(rows.filter(session=OuterRef("pk"))) for rows in (traces, passages)), _connector=Q.OR)


def is_tagged(tag: str) -> Exists:
    lines = Concat(Value("\n"), "tags", Value("\n"), output_field=TextField())
    traces = Trace.objects.alias(position=StrIndex(lines, Value(f"\n{as_tag(tag)}\n")))
    return Exists(traces.filter(position__gt=0, session=OuterRef("pk")))
