"""The base classes of the errors that end a planning command. It imports no optional package."""


class PlanningError(Exception):
    """The command cannot go on. The message is for the user."""


class InputError(PlanningError):
    """A flag or a file is at fault. The message may quote it."""
