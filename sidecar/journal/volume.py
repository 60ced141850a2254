"""Keeps a journal within a volume that has less room than `max_size`."""

import contextlib
import shutil
from pathlib import Path

from sidecar.journal import layout, retention, wal
from sidecar.journal.hours import HourKeeper

# With less of the volume than this, the journal is not what filled it.
_OWN_SHARE = 0.1
_MAX_LOG_IN_MEMORY = 64 * 2**20


class Volume:
    def __init__(self, journal: Path, max_size: int) -> None:
        self.journal = journal
        self._max_size = max_size
        self._largest = 0

    def limit(self) -> int:
        """The size to keep to.

        It does not follow the free space below the largest size that the journal has had, so that
        a program that takes every byte we free cannot empty the journal.
        """
        size = layout.disk_size(self.journal)
        total, _, free = shutil.disk_usage(self.journal.parent)
        if not total:
            # Some network file systems do not say.
            return self._max_size
        self._largest = max(self._largest, size)
        room = max(self._largest, size + free)
        # A checkpoint needs room for the same pages twice.
        room -= retention.headroom(room) // 2
        return min(self._max_size, max(room, retention.SMALLEST_LIMIT))

    def filled_by_journal(self) -> bool:
        size = layout.disk_size(self.journal)
        total, _, free = shutil.disk_usage(self.journal.parent)
        return size > total * _OWN_SHARE > 0 and free < retention.headroom(size) // 2

    def free_room(self, hours: HourKeeper) -> None:
        """Delete the oldest rows without using any disk, and so with no log to survive a crash.

        No connection may be open.
        """
        limit = self.limit()
        if layout.file_size(layout.companion(self.journal, "-wal")) > _MAX_LOG_IN_MEMORY:
            return
        wal.checkpoint_from_memory(self.journal)
        with contextlib.closing(layout.connect(self.journal, "mode=rw", 0)) as db:
            db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = MEMORY")
            layout.check_version(db, self.journal)
            while retention.trim(db, hours, limit):
                if shutil.disk_usage(self.journal.parent).free >= retention.headroom(limit):
                    break
