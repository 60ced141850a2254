"""The journal as the admin port uses it, whether or not there is one."""

from collections.abc import Callable
from typing import TypeVar

from sidecar.journal.journal import Journal
from sidecar.journal.layout import Table
from sidecar.journal.reader import JournalReader
from sidecar.record import Hasher

T = TypeVar("T")


class Past:
    def __init__(self, journal: Journal | None, hasher: Hasher) -> None:
        self._journal, self.hasher = journal, hasher

    async def read(self, use: Callable[[JournalReader], T], patience: float = 20.0) -> T | None:
        """`use` runs on a thread. None if there is no journal, or it cannot be read in time."""
        return await self._journal.read(use, patience) if self._journal else None

    def keep(self, table: Table, at: float, item: object) -> None:
        if self._journal:
            self._journal.keep(table, at, item)
