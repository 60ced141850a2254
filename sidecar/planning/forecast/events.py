"""Reads known events, such as holidays. Past ones are left out of the fit; future ones scale it."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Meta

from sidecar.config.convert import SettingError, convert
from sidecar.config.schema import ConfigSection
from sidecar.config.yaml_file import KeyPath
from sidecar.planning.errors import InputError, located_yaml
from sidecar.planning.forecast.hours import Floats, Hours, Ints

# Year first only: 01/02/2026 is two different days.
_MOMENT = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]\s*(\d\d?)(:\d\d.*))?")
_YEARS = range(1971, 3000)
_MOST_FACTOR = 1000


class KnownEvent(NamedTuple):
    name: str
    start: float
    end: float
    factor: float | None
    # The file and line, for messages.
    place: str = ""

    def touches(self, hours: Hours, hour: int | Ints) -> Any:
        return (hours.at(self.start) - 1 < hour) & (hour < hours.at(self.end))


def parse_span(value: object, zone: ZoneInfo) -> tuple[float, float]:
    """The start and end of a date, which are the same if it has a time. Raises ValueError."""
    text, hint = str(value).strip(), "write it like 2026-03-01 or 2026-03-01 14:00"
    if not (match := _MOMENT.fullmatch(text.upper())) or int(match[1]) not in _YEARS:
        raise ValueError(f"{text!r} is not a date; {hint}")
    year, month, day, hour, rest = match.groups()
    clock = re.sub(r"\s*(UTC|Z)$", "Z", f"{hour or 0:0>2}{rest or ':00'}").replace(" ", "")
    try:
        start = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}")
    except ValueError:
        raise ValueError(f"{text!r} is not a day and time that exists; {hint}") from None
    start = start.replace(tzinfo=start.tzinfo or zone)
    return start.timestamp(), (start + timedelta(days=hour is None)).timestamp()


class _Entry(ConfigSection, frozen=True, kw_only=True):
    name: str
    start: str
    end: str | None = None
    factor: Annotated[float, Meta(ge=0, le=_MOST_FACTOR)] | None = None


class _File(ConfigSection, frozen=True, kw_only=True):
    events: list[_Entry]


def read_events(file: Path, zone: str) -> list[KnownEvent]:
    with located_yaml(file, top_level_hint=", beginning with `events:`") as (document, place):
        return [
            _event(entry, ZoneInfo(zone), ("events", at), place(("events", at)))
            for at, entry in enumerate(convert(document, _File).events)
        ]


def _event(entry: _Entry, zone: ZoneInfo, at: KeyPath, place: str) -> KnownEvent:
    def span(key: str) -> tuple[float, float]:
        try:
            return parse_span(getattr(entry, key) or entry.start, zone)
        except ValueError as error:
            raise SettingError((*at, key), str(error)) from None

    (start, _), (_, end) = span("start"), span("end")
    if end <= start and entry.end is None:
        raise SettingError(at, "needs the key 'end', because its start has a time of day")
    if end <= start:
        raise SettingError((*at, "end"), "must be after the start")
    return KnownEvent(entry.name, start, end, entry.factor, place)


def factors(events: Sequence[KnownEvent], hours: Hours, now: int, until: int) -> Floats:
    """What each coming hour's peak is multiplied by: the most that holds at any moment of it."""
    whole = np.arange(now, until)
    edges = [hours.at(moment) for event in events for moment in (event.start, event.end)]
    moments = np.union1d(whole, [edge for edge in edges if now < edge < until])
    product = np.ones(len(moments))
    for event in events:
        if event.factor is not None:
            during = (hours.at(event.start) <= moments) & (moments < hours.at(event.end))
            product[during] *= event.factor
            if product.max() > _MOST_FACTOR**2:
                raise InputError(
                    f"{event.place}: {event.name!r} and the events that it overlaps multiply"
                    f" demand by more than {_MOST_FACTOR**2:,}"
                )
        elif hours.at(event.end) > now + 1:
            raise InputError(
                f"{event.place}: {event.name!r} goes on after the history ends, on"
                f" {hours.local(now):%Y-%m-%d}, so it needs a factor, such as 2 for"
                " twice the usual demand"
            )
    return np.maximum.reduceat(product, np.searchsorted(moments, whole))
