"""Turns what a run observed into rows. No id of a person gets past here as it came."""

import itertools
import secrets
from typing import Any, TypeVar

import msgspec

from sidecar import __version__
from sidecar.journal.layout import Environment, Row, Table, Window
from sidecar.record import Event, Record, TaskRecord
from sidecar.state import Hasher

_Named = TypeVar("_Named", Record, TaskRecord)
# Encoding at once is the cheapest copy of something that may still change.
_encode = msgspec.json.Encoder().encode


class Rows:
    def __init__(self, hasher: Hasher | None) -> None:
        """No hasher is for ids that are hashes already."""
        self.run = secrets.token_hex(8)
        self._hasher = hasher
        self._serial = itertools.count()

    def request(self, record: Record) -> Row:
        return Row(Table.REQUESTS, record.received_at, record.id, _encode(self._hashed(record)))

    def task(self, task: TaskRecord) -> Row:
        return Row(Table.TASKS, task.submitted_at, task.id, _encode(self._hashed(task)))

    def event(self, event: Event) -> Row:
        return Row(Table.EVENTS, event.at, self._next_id(), _encode(event))

    def window(self, window: Window) -> Row:
        return Row(Table.SAMPLES, window.at, window.probe, _encode(window))

    def environment(self, at: str, config_digest: str, observed: dict[str, Any]) -> Row:
        environment = Environment(
            at=at,
            run=self.run,
            sidecar_version=__version__,
            config_digest=config_digest,
            observed=observed,
        )
        return Row(Table.ENVIRONMENT, at, self._next_id(), _encode(environment))

    def _hashed(self, item: _Named) -> _Named:
        if self._hasher is None or (item.task is None and item.tenant is None):
            return item
        task = item.task and self._hasher.digest("task", item.task)
        tenant = item.tenant and self._hasher.digest("tenant", item.tenant)
        return msgspec.structs.replace(item, task=task, tenant=tenant)

    def _next_id(self) -> str:
        return f"{self.run}-{next(self._serial):010d}"
