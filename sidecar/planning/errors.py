"""The errors that end a planning command. It imports no optional package."""

from collections.abc import Collection, Iterable

_MOST_LISTED = 100


class PlanningError(Exception):
    """The command cannot go on. The message is for the user."""


class InputError(PlanningError):
    """A flag or a file is at fault. The message may quote it."""


def require_teams(flag: str, wanted: Iterable[str], known: Collection[str]) -> None:
    """Raises InputError, which lists the teams that there are."""
    if (absent := next((name for name in wanted if name not in known), None)) is not None:
        names = ", ".join(sorted(known)[:_MOST_LISTED]) + ", ..." * (len(known) > _MOST_LISTED)
        there = f"the teams are {names}" if known else "no request has a team"
        raise InputError(f"{flag}: there is no team {absent!r}; {there}")
