"""Decides which format a table has, and which of its columns holds which field of the trace."""

import itertools
import re
from collections.abc import Mapping

from sidecar.config.convert import suggestion
from sidecar.planning.traces.cells import Table, shown
from sidecar.planning.traces.formats import ANY_TABLE, FORMATS, MOONCAKE, RECORD_FIELDS, Format
from sidecar.planning.traces.options import TraceError

_UNITS = {
    "s": "s|secs?|seconds",
    "ms": "ms|msecs?|millis|milliseconds",
    "us": "us|μs|µs|usecs?|micros|microseconds",
    "ns": "ns|nanos?|nanoseconds",
}
_TIME_SUFFIX = f"(?:in)?(?:utc|gmt|iso|unix|epoch)?(?:{'|'.join(_UNITS.values())})?"
_TOKENS = "tokens?(?:count)?"
_INPUT = f"(?:input|prompt|context|request|prefill|in){_TOKENS}"
_OUTPUT = f"(?:output|completion|generated|response|decode|out){_TOKENS}"
_SUMMED = "(?:total|sum|sumof|avg|average|mean)"
_CALL = "(?:request|req|call|query|querie|invocation)"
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
            "(?:hour|minute|day|period|bucket|interval|window)(?:start)?",
        )
    ],
    "input_tokens": [
        f"(?:num|n)?{_INPUT}|(?:input|prompt)len(?:gth)?|tokensin|promptevalcount|isl",
        f"{_SUMMED}{_INPUT}|{_INPUT}{_SUMMED}",
    ],
    "output_tokens": [
        f"(?:num|n)?{_OUTPUT}|(?:output|completion)len(?:gth)?|tokensout|evalcount|osl",
        f"{_SUMMED}{_OUTPUT}|{_OUTPUT}{_SUMMED}",
    ],
    "cached_tokens": ["(?:input)?cachedtokens"],
    "reasoning_tokens": ["reasoningtokens"],
    "class": ["class"],
    "model": ["model", "modelname|modelid"],
    "task": ["task|taskid"],
    "team": ["team", "teamname", "teamalias", "teamid"],
    "tenant": ["tenant|tenantid"],
    "deadline_s": ["deadlines"],
    "patience_s": ["patiences"],
    "prefix_ids": ["hashids|prefixids"],
    "requests": [
        f"(?:num|number|no|n|total|sum|count)?(?:of)?(?:model|api|llm|hourly)?{_CALL}"
        "(?:s|s?(?:count|cnt|total|sum|volume|num))(?:per(?:hour|minute|min|day)|h|hour|min)?",
        "(?:row|total)?(?:count|cnt)|volume",
    ],
}
_PARTS = ("cached_tokens", "reasoning_tokens")
_NEEDED = ("time", "input_tokens", "output_tokens")
# JSON may have these on only a few rows, none of them among those that were sampled.
_LATE_KEYS = ("class", "model", "task", "team", "tenant", "deadline_s", *_PARTS)
_OTHER_EXPORTS = {
    "tasks": ("submitted_at", "between_calls_s"),
    "samples": ("at", "probe", "name", "value"),
    "events": ("at", "kind", "cold_start_s"),
    "environment": ("at", "run", "sidecar_version"),
}
_SHOWN_NAMES = 12


def check_mapping(mapping: Mapping[str, str]) -> None:
    fields = {*_USUAL_NAMES, *RECORD_FIELDS}
    for field in mapping.keys() - fields:
        known = fields if "did you" in suggestion(field, fields) else _USUAL_NAMES
        raise TraceError(f"--column: {field!r} is not a field; {suggestion(field, known)}")


def header_likeness(names: list[str], mapping: Mapping[str, str]) -> int:
    """How many of the fields that every table needs have a column."""
    names = [name for name in names if not name[:1].isdigit() or name in mapping.values()]
    return sum(
        bool(_named(names, mapping[f]) if f in mapping else _usual(names, f)) for f in _NEEDED
    )


def format_of(names: list[str]) -> Format:
    def has(marks: tuple[str, ...]) -> bool:
        return all(any(_named(names, name) for name in mark.split("|")) for mark in marks)

    for table, marks in _OTHER_EXPORTS.items():
        if has(marks):
            raise TraceError(f"this is an export of {table}; give the requests, or the journal")
    return next(known for known in FORMATS.values() if has(known.marks))


def find_fields(table: Table, known: Format, mapping: Mapping[str, str]) -> dict[str, list[str]]:
    """The columns of each field. The first that has a value in a row counts."""
    names = table.names
    found = {field: _named(names, name) for field, name in mapping.items()}
    for field, name in mapping.items():
        if name and not found[field]:
            raise TraceError(f"no column is named {name!r}; {_listed(names)}")
    # A tool's nested keys are its users' own, and only ours have a `status` as a record does.
    any_depth = known in (ANY_TABLE, MOONCAKE)
    taken = set(itertools.chain(*found.values()))
    free = [name for name in names if name not in taken and (any_depth or "." not in name)]
    for field in () if known.ours else _USUAL_NAMES.keys() - mapping.keys() - known.columns.keys():
        found[field] = _usual(free, field)
        if table.first_object and field == "requests":
            found[field] = [name for name in found[field] if "." not in name]
        if table.first_object and field in _LATE_KEYS and field not in taken:
            found[field] = found[field] or [field]
    for field, choices in sorted(found.items()):
        if len(choices) > 1:
            raise two_columns(field, *choices[:2])
    outer = list(dict.fromkeys(name.partition(".")[0] for name in names))
    for field in known.columns.keys() - mapping.keys():
        paths = (name.partition(".") for name in known.columns[field].split("|"))
        found[field] = [
            name
            for top, dot, rest in paths
            for name in _named(names, top + dot + rest)
            or [n + dot + rest for n in _named(outer, top) if n in names or table.first_object]
        ]
    if not found["time"]:
        raise TraceError(
            f"found no column of times; name it with --column time=NAME; {_listed(names)}"
        )
    found["date"] = [name for name in _named(names, "date") if name not in found["time"]][:1]
    return {field: columns for field, columns in sorted(found.items()) if columns}


def two_columns(field: str, one: str, other: str) -> TraceError:
    fix = "rename one" if one == other else f"choose with --column {field}=NAME"
    return TraceError(
        f"the columns {shown(one)} and {shown(other)} could each be the {field}; {fix}"
    )


def unit_in_name(name: str) -> str | None:
    """Such as `time_ms`, `Time (s)` and `startMillis`, but not `ts` or `arrivals`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    last = re.split(r"[\W_]+", words.strip(" )]\uff09"))[-1]
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, last)), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _named(names: list[str], wanted: str) -> list[str]:
    alike = [name for name in names if wanted and _letters(name) == _letters(wanted)]
    return [name for name in alike if name == wanted] or alike


def _usual(names: list[str], field: str) -> list[str]:
    for inner, pattern in itertools.product((False, True), _USUAL_NAMES[field]):
        keys = [_letters(name.rpartition(".")[2] if inner else name) for name in names]
        if matching := [
            n for n, key in zip(names, keys, strict=True) if re.fullmatch(pattern, key)
        ]:
            return matching
    return []


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return f"the columns are {', '.join(map(shown, names[:_SHOWN_NAMES]))}{more}"
