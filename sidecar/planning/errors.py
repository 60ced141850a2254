"""The errors that end a planning command. It imports no optional package."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from sidecar.config.convert import SettingError
from sidecar.config.yaml_file import KeyPath, YamlError, place_of, read_yaml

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


@contextlib.contextmanager
def located_yaml(
    file: Path, kind: type[InputError] = InputError, top_level_hint: str = ""
) -> Iterator[tuple[dict[str, Any], Callable[[KeyPath], str]]]:
    """The document, and what gives a key's file and line. A SettingError inside gets its place."""
    try:
        document, lines = read_yaml(file)
        yield document, lambda at: place_of(at, file, lines)
    except YamlError as error:
        raise kind(f"{error}{top_level_hint if 'top level' in str(error) else ''}") from None
    except SettingError as error:
        raise kind(error.located(place_of(error.at, file, lines))) from None
