"""Reads what journals hold of a month. What two copies of a journal both hold counts once."""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sidecar.incidents.incident import Incident
from sidecar.incidents.story import span_of
from sidecar.journal.hours import HourTotals
from sidecar.journal.layout import DamagedError, Environment, JournalError, Table, is_journal
from sidecar.journal.merged import latest_incidents
from sidecar.journal.reader import JournalReader
from sidecar.planning.errors import InputError
from sidecar.planning.traces.coverage import Coverage, coverage_of
from sidecar.planning.traces.journals import up_to_damage
from sidecar.record import Objective, Record, Verdict, epoch_seconds, rfc3339


class Miss(NamedTuple):
    """A request that missed, and that retention has not deleted."""

    hour: str
    class_name: str
    team: str | None
    began: float
    ended: float


@dataclass(frozen=True, kw_only=True)
class Kept:
    hours: list[HourTotals]
    # By request id.
    misses: dict[str, Miss]
    incidents: Sequence[Incident]
    # Of any time, oldest first.
    environments: list[Environment]
    coverage: list[Coverage]
    notes: list[str]


def read_month(
    files: Sequence[Path], since: float, until: float, show: Callable[[str], None]
) -> Kept:
    """Raises InputError."""
    copies: list[list[Kept]] = []
    for file in files:
        show(f"reading {file}")
        if file.is_file() and not is_journal(file):
            raise InputError(
                f"--month reads only journals, and {file} is not one; use --since and --until"
            )
        try:
            with JournalReader(file) as reader:
                kept = _read(reader, since, until)
            same = next((each for each in copies if _are_copies(each, kept)), None)
        except JournalError as error:
            raise InputError(str(error)) from None
        if same is None:
            copies.append([kept])
        else:
            same.append(kept)
            kept.notes.append(f"{file} is a copy of {same[0].coverage[0].file}, and counts once.")
    parts = list(itertools.chain(*copies))
    return Kept(
        hours=[hour for same in copies for hour in _fullest_hours(same)],
        misses={key: miss for part in parts for key, miss in part.misses.items()},
        incidents=latest_incidents(part.incidents for part in parts),
        environments=sorted((e for part in parts for e in part.environments), key=lambda e: e.at),
        coverage=[each for part in parts for each in part.coverage],
        notes=[note for part in parts for note in part.notes],
    )


def _read(reader: JournalReader, since: float, until: float) -> Kept:
    damage: list[DamagedError] = []
    # Before the totals, so that a sidecar that is running cannot add a miss that they lack.
    late = reader.newest(Table.REQUESTS, Record, [b'"missed"'], since, (rfc3339(until), ""))
    misses = {
        record.id: Miss(*HourTotals.of(record).key, *span_of(record))
        for record in up_to_damage(late, damage)
        if record.verdicts.get(Objective.ON_TIME) is Verdict.MISSED
    }
    return Kept(
        hours=reader.hours(since, until, lambda rows: up_to_damage(rows, damage)),
        misses=misses,
        incidents=list(up_to_damage(reader.incidents(since, until), damage)),
        environments=list(up_to_damage(reader.environments(), damage)),
        coverage=[coverage_of(reader)],
        notes=[f"{error}. What could not be read is left out." for error in damage],
    )


def _are_copies(earlier: list[Kept], other: Kept) -> bool:
    return any(
        _marks(each) & _marks(other) or _holds_first_of(each, other) or _holds_first_of(other, each)
        for each in earlier
    )


def _marks(kept: Kept) -> set[Hashable]:
    return {each.run for each in kept.environments} | kept.misses.keys()


def _holds_first_of(one: Kept, other: Kept) -> bool:
    """Whether it has the other's oldest request, or had all those of one of the other's hours."""
    mine, theirs = one.coverage[0], other.coverage[0]
    deleted = {_exactly(h) for h in one.hours if h.slot_s and epoch_seconds(h.at) in mine.deleted}
    if not deleted.isdisjoint(map(_exactly, other.hours)):
        return True
    with contextlib.suppress(DamagedError), JournalReader(theirs.file) as source:
        for first in itertools.islice(source.records(), 1):
            at = epoch_seconds(first.received_at)
            with JournalReader(mine.file) as reader:
                return any(each.id == first.id for each in reader.records(at - 1, at + 1))
    return False


def _exactly(hour: HourTotals) -> Hashable:
    """No two sidecars work for the same time, to the microsecond."""
    return hour.key, hour.requests, hour.output_tokens, round(hour.slot_s, 6)


def _fullest_hours(copies: list[Kept]) -> list[HourTotals]:
    hours = [hour for each in copies for hour in each.hours]
    hours.sort(key=lambda hour: (hour.requests, hour.met + hour.missed + hour.unmeasured))
    return list({hour.key: hour for hour in hours}.values())
