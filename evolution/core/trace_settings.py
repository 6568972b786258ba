"""The `traces` block of a scenario: how its logs are read, and what is hidden before they are stored."""

from evolution.core.sections import Section


class TraceSettings(Section):
    pass
