"""The options for reading a trace, and the error for bad input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sidecar.planning.errors import InputError

# The share of the reading that is done, from 0 to 1.
Progress = Callable[[float], None]

UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SPREADSHEET_DAYS = "excel"
# Of those that are drawn from a workload or from totals.
MAX_REQUESTS = 10_000_000


class TraceError(InputError):
    """A trace cannot be read. The message names the file or flag."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each field is the flag with its name, and is checked when a trace is loaded."""

    # From a field of the trace to the name of the file's column.
    columns: Mapping[str, str] = field(default_factory=dict)
    time_unit: str | None = None
    # `dmy`, `mdy`, `ymd`, or a strftime pattern.
    date_format: str | None = None
    timezone: str | None = None
    block_tokens: int | None = None
    since: str | None = None
    until: str | None = None
