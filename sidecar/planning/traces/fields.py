"""Decides which of a table's columns holds which field of the trace."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from sidecar.config.convert import suggestion
from sidecar.planning.traces import columns
from sidecar.planning.traces.cells import shown
from sidecar.planning.traces.options import TraceError

# From each field to its column. A time may be in two: the date, and the time of day.
Found = dict[str, tuple[str, ...]]

_UNITS = {
    "s": "s|secs?|seconds",
    "ms": "ms|msecs?|millis|milliseconds",
    "us": "us|μs|µs|usecs?|micros|microseconds",
    "ns": "ns|nanos?|nanoseconds",
}
_TIME_SUFFIX = f"(?:in)?(?:utc|gmt|iso|unix|epoch)?(?:{'|'.join(_UNITS.values())})?"
_TOKENS = "tokens?(?:count)?"
# Patterns for a name's letters and digits. An earlier one wins over a later. In a proxy's log,
# `request_time` is a duration and `request_length` is in bytes.
_USUAL_NAMES = {
    "time": [
        f"(?:{names}){_TIME_SUFFIX}"
        for names in (
            "(?:request)?(?:arrival|arrived|received|start|started|sent|submitted)"
            "(?:at|time|timestamp)?",
            "(?:unix|epoch)?(?:timestamp|time|datetime|ts)|created(?:at)?|epoch",
            "date|at|t|offset",
        )
    ],
    "input_tokens": [
        f"(?:num|n)?(?:input|prompt|context|request|prefill|in){_TOKENS}"
        "|(?:input|prompt)len(?:gth)?|tokensin|promptevalcount|isl"
    ],
    "output_tokens": [
        f"(?:num|n)?(?:output|completion|generated|response|decode|out){_TOKENS}"
        "|(?:output|completion)len(?:gth)?|tokensout|evalcount|osl"
    ],
    "cached_tokens": ["cachedtokens"],
    "reasoning_tokens": ["reasoningtokens"],
    "class": ["class"],
    "model": ["model", "modelname|modelid"],
    "task": ["task|taskid"],
    "team": ["team", "teamname", "teamalias", "teamid"],
    "tenant": ["tenant|tenantid"],
    "deadline_s": ["deadlines"],
    "patience_s": ["patiences"],
    "prefix_ids": ["hashids|prefixids"],
}
_REQUEST_COUNT = "(?:num|numberof|n|total)?(?:model|api)?requests|requests?count"
_EXAMPLES = {"time": "times", "input_tokens": "input tokens", "output_tokens": "output tokens"}
_OURS = [name for name in columns.REQUESTS if name not in ("at", "root")]
_FIELDS = ["time", *_OURS]
_OTHER_EXPORTS = {
    "tasks": ("submitted_at", "between_calls_s"),
    "samples": ("at", "probe", "name", "value"),
    "events": ("at", "kind", "cold_start_s"),
    "environment": ("at", "run", "sidecar_version"),
}
_EXPORTED = {"time": "received_at", "prefix_hashes": "prefix_hashes", "verdicts": "verdicts"}
_SHOWN_NAMES = 12


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def check_mapping(mapping: Mapping[str, str]) -> None:
    for field in mapping:
        if field not in _FIELDS:
            known = _FIELDS if "did you" in suggestion(field, _FIELDS) else _USUAL_NAMES
            raise TraceError(f"--column: {field!r} is not a field; {suggestion(field, known)}")


def header_likeness(names: list[str], mapping: Mapping[str, str]) -> int:
    """How many of the fields that every table needs have a column."""
    names = [name for name in names if not name[:1].isdigit() or name in mapping.values()]
    return sum(
        bool(_named(names, mapping[field]) if field in mapping else _usual(names, field))
        for field in _EXAMPLES
    )


def has_names(names: list[str], *wanted: str) -> bool:
    return {letters(name) for name in wanted} <= {letters(name) for name in names}


def request_counts(names: list[str]) -> str | None:
    """The column by which a provider's usage table shows that its rows are sums."""
    return next((name for name in names if re.fullmatch(_REQUEST_COUNT, letters(name))), None)


def is_export(names: list[str]) -> bool:
    return has_names(names, "id", "root_id", "received_at")


def find_fields(file: Path, names: list[str], mapping: Mapping[str, str], *, ours: bool) -> Found:
    """Only in a file of `ours` do names such as `status` and `stream` mean what a record's do."""
    for table, marks in _OTHER_EXPORTS.items():
        if has_names(names, *marks):
            advice = "give the requests, or the journal"
            raise TraceError(f"{file}: this is an export of {table}; {advice}")
    if ours:
        exact = {field: field for field in (*_OURS, "root")} | {"time": "at"}
        exact |= _EXPORTED if is_export(names) else {}
        found = {field: _named(names, name) for field, name in exact.items()}
    else:
        taken = {name for given in mapping.values() for name in _named(names, given)}
        free = [name for name in names if name not in taken]
        found = {field: _usual(free, field) for field in _USUAL_NAMES}
    found |= {field: _named(names, name) for field, name in mapping.items()}
    for field, given in mapping.items():
        if given and not found[field]:
            raise TraceError(f"{file}: no column is named {given!r}; {_listed(names)}")
    for field, choices in found.items():
        if len(choices) > 1:
            both = " and ".join(map(shown, choices[:2]))
            same = choices[0] == choices[1]
            fix = "rename one" if same else f"choose with --column {field}=NAME"
            raise TraceError(f"{file}: the columns {both} could each be the {field}; {fix}")
    fields: Found = {field: (choices[0],) for field, choices in found.items() if choices}
    if "time" not in fields:
        raise TraceError(
            f"{file}: found no column of times; name it with --column time=NAME; {_listed(names)}"
        )
    if (dates := _named(names, "date")) and dates[0] not in fields["time"]:
        fields["time"] += (dates[0],)
    return fields


def unit_in_name(name: str) -> str | None:
    """Such as `time_ms`, `Time (s)` and `startMillis`, but not `ts` or `arrivals`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    last = re.split(r"[\W_]+", words.strip(" )]"))[-1]
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, last)), None)


def _named(names: list[str], wanted: str) -> list[str]:
    if not wanted:
        return []
    return [n for n in names if n == wanted] or [n for n in names if letters(n) == letters(wanted)]


def _usual(names: list[str], field: str) -> list[str]:
    for inner, pattern in itertools.product((False, True), _USUAL_NAMES[field]):
        keys = (letters(name.rpartition(".")[2] if inner else name) for name in names)
        if matching := [
            n for n, key in zip(names, keys, strict=True) if re.fullmatch(pattern, key)
        ]:
            return matching
    return []


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return f"the columns are {', '.join(map(shown, names[:_SHOWN_NAMES]))}{more}"
