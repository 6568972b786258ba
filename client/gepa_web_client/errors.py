"""What can go wrong. The command line prints these; an agent sees all but NoVariant only in its log."""


class Fault(Exception):
    """Its message is for a person."""


class NoVariant(Fault):
    """A request was asked for, and the server has never said what to send."""


class Refused(Fault):
    """The address, token or scenario is wrong, and will be until someone mends it."""


class Invalid(Fault):
    """What was given will never be accepted as it is."""


class NoChange(Invalid):
    """What was proposed is live already."""


class Unavailable(Fault):
    """The same request may work later."""


class Conflict(Unavailable):
    """It does not fit the state that the scenario or the run is in."""


class Crashed(Unavailable):
    """The server failed on this request, which may or may not be the cause."""
