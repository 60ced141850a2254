"""The names of tasks and tenants on the disk. A task that is read back has only these."""

import re
from typing import Literal

from sidecar.record import Hasher

_MARK = "hashed:"
_MARKED = re.compile(_MARK + "[0-9a-f]{32}")
Purpose = Literal["task", "tenant"]


def is_stand_in(name: str) -> bool:
    return _MARKED.fullmatch(name) is not None


def hash_of(hasher: Hasher, purpose: Purpose, name: str) -> str:
    """The same for a name and for its stand-in."""
    return name.removeprefix(_MARK) if is_stand_in(name) else hasher.digest(purpose, name)


def stand_in(hasher: Hasher, purpose: Purpose, name: str) -> str:
    return _MARK + hash_of(hasher, purpose, name)
