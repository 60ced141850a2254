"""Finds requests, tasks and incidents in a journal, and puts together the story of each."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from sidecar.incidents import story
from sidecar.incidents.incident import Incident
from sidecar.incidents.observation import STEP_SECONDS, Observation
from sidecar.incidents.story import Story
from sidecar.journal.layout import Table
from sidecar.journal.merged import MergedReader
from sidecar.journal.reader import JournalReader
from sidecar.ledger.search import RequestSearch, position
from sidecar.record import Event, Hasher, Record, TaskRecord, epoch_seconds

# How long before a request or a moment those who were there may have arrived.
_LOOK_BACK = 900.0
_MOST_ATTEMPTS, _MOST_CALLS = 100, 1000
# A time that was typed stands for its whole minute.
_MOMENT = 60.0
_Reader = JournalReader | MergedReader


def stored_records(reader: _Reader, search: RequestSearch) -> Iterator[Record]:
    """Newest first."""
    found = (
        reader.newest(Table.REQUESTS, Record, texts, search.since, search.before)
        for texts in search.texts()
    )
    return filter(search.wants, heapq.merge(*found, key=position, reverse=True))


def stored_task(reader: _Reader, names: Sequence[str]) -> TaskRecord | None:
    """The newest that has one of these as its id or its name."""
    for name in names:
        for task in reader.newest(Table.TASKS, TaskRecord, [msgspec.json.encode(name)]):
            if name in (task.id, task.task):
                return task
    return None


def task_names(name: str, hasher: Hasher | None) -> tuple[str, ...]:
    """A journal has the keyed hash of a task's name."""
    return (name, hasher.digest("task", name)) if hasher else (name,)


def explain_id(reader: _Reader, wanted: str, hasher: Hasher | None) -> Story | None:
    for incident in reader.incidents():
        if incident.id == wanted:
            return story.of_incident(incident, _events(reader, *incident.span))
    found = list(islice(stored_records(reader, RequestSearch(id=wanted)), _MOST_ATTEMPTS))
    if found:
        return _explain_request(reader, wanted, found)
    names = task_names(wanted, hasher)
    task = stored_task(reader, names)
    search = RequestSearch(task=(task.id,) if task else names)
    if task:
        search.since = epoch_seconds(task.submitted_at) - 1
    calls = list(islice(stored_records(reader, search), _MOST_CALLS))[::-1]
    if not (task or calls):
        return None
    calls = [each for each in calls if each.task_id == calls[-1].task_id]
    spans = [story.span_of(each) for each in calls]
    start = epoch_seconds(task.submitted_at) if task else spans[0][0]
    end = max([start + ((task and task.ended_s) or 0), *(until for _, until in spans)])
    return story.of_task(task, calls, _around(reader, start, end), _incidents(reader, start, end))


def is_in_the_future(at: float, now: float) -> bool:
    return at > now + _MOMENT


def explain_moment(reader: _Reader, at: float, now: float) -> Story:
    start = min(at, now - _MOMENT / 2)
    end = min(start + _MOMENT, now)
    seen = list(reader.rows(Table.OBSERVATIONS, Observation, start, end + STEP_SECONDS))
    there = _around(reader, start, end)
    return story.of_moment(
        start, end, there, seen, _incidents(reader, start, end), _events(reader, start, end)
    )


def _explain_request(reader: _Reader, wanted: str, found: list[Record]) -> Story:
    record = next((each for each in found if each.id.startswith(wanted)), found[0])
    attempts = [each for each in found if each.root_id == record.root_id]
    if record.root_id != wanted:
        since = story.span_of(record)[0] - 1
        search = RequestSearch(id=record.root_id, since=since)
        attempts = list(islice(stored_records(reader, search), _MOST_ATTEMPTS)) or attempts
    spans = [story.span_of(each) for each in attempts]
    start, end = min(since for since, _ in spans), max(until for _, until in spans)
    seen = () if record.outcome else reader.rows(Table.OBSERVATIONS, Observation, start, end)
    return story.of_request(
        record,
        attempts[::-1],
        _around(reader, start, end),
        _incidents(reader, start, end),
        _events(reader, start, end),
        namesakes=len({each.root_id for each in found}) - 1,
        last_seen=max((each.at for each in seen), default=start),
    )


def _around(reader: _Reader, start: float, end: float) -> list[Record]:
    """The requests that were in flight at any time between these."""
    arrived = reader.records(max(0.0, start - _LOOK_BACK), end)
    return [each for each in arrived if story.span_of(each)[1] > start]


def _incidents(reader: _Reader, start: float, end: float) -> list[Incident]:
    return list(reader.incidents(start, end))


def _events(reader: _Reader, start: float, end: float) -> list[Event]:
    return list(reader.events(start - STEP_SECONDS, min(end + STEP_SECONDS, start + 86400)))
