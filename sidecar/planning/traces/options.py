"""The options for reading a trace, and the error for bad input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sidecar.planning.errors import InputError

# The share of the reading that is done, from 0 to 1.
Progress = Callable[[float], None]

UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class TraceError(InputError):
    """A trace cannot be read. The message names the file or flag."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each field is the text of the flag with its name, and is checked when a trace is loaded."""

    # From a field of the trace to the name of the file's column.
    columns: Mapping[str, str] = field(default_factory=dict)
    time_unit: str | None = None
    # `dmy`, `mdy`, `ymd`, or a strftime pattern.
    date_format: str | None = None
    timezone: str | None = None
    since: str | None = None
    until: str | None = None
