"""Finds how far back a journal reaches, and says which part of a period is missing from it."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sidecar import words
from sidecar.incidents.observation import Observation
from sidecar.journal.hours import HourTotals
from sidecar.journal.layout import DamagedError, Table
from sidecar.journal.reader import JournalReader
from sidecar.record import epoch_seconds, rfc3339

HOUR_S = 3600


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """Times are seconds since the epoch, and infinite where the journal has no such row."""

    file: Path
    begins: float
    first_request: float
    # How many requests retention has deleted, by the start of the hour in which they arrived.
    deleted: Counter[float]


def coverage_of(reader: JournalReader) -> Coverage:
    deleted = Counter[float]()
    with contextlib.suppress(DamagedError):
        for hour in reader.rows(Table.HOURS, HourTotals):
            deleted[epoch_seconds(hour.at)] += hour.requests
    first_request = _first(epoch_seconds(each.received_at) for each in reader.records())
    # Not the environment, whose last old row outlasts the rows of its time.
    others = (
        (epoch_seconds(each.at) for each in reader.events()),
        (epoch_seconds(each.at) for each in reader.samples()),
        (each.at - each.seconds for each in reader.rows(Table.OBSERVATIONS, Observation)),
    )
    return Coverage(
        file=reader.file,
        begins=min(first_request, *deleted, *map(_first, others)),
        first_request=first_request,
        deleted=+deleted,
    )


def _first(times: Iterator[float]) -> float:
    with contextlib.suppress(DamagedError, ValueError):
        return next(times, math.inf)
    return math.inf


def deleted_sentences(journals: Sequence[Coverage], since: float, until: float) -> Iterator[str]:
    for journal in {each.file.resolve(): each for each in journals}.values():
        hours = [at for at in journal.deleted if since - HOUR_S < at < until]
        # The oldest go first, so nothing after a request that is left has gone.
        if not hours or journal.first_request <= since:
            continue
        end = min(max(hours) + HOUR_S, journal.first_request)
        count = words.counted(sum(journal.deleted[at] for at in hours), "request")
        is_exact = since <= min(hours) and end <= until
        yield (
            f"Retention has deleted {'' if is_exact else 'up to '}{count} of this period from"
            f" {journal.file}, which arrived before {in_utc(min(end, until))}."
            f" `sidecar report --month {rfc3339(max(hours))[:7]}` still counts them."
        )


def late_start_sentences(journals: Sequence[Coverage], since: float) -> Iterator[str]:
    begins = min((each.begins for each in journals), default=math.inf)
    if -math.inf < since < begins < math.inf:
        yield (
            f"The period begins before the journal does, which is at {in_utc(begins)}. Any earlier"
            " request was deleted or never recorded."
        )


def in_utc(moment: float) -> str:
    return f"{rfc3339(moment)[:19].replace('T', ' ')} UTC"
