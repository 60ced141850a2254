"""Who writes a journal. The kernel frees the lock however its holder ends, `kill -9` included.

It is on a file of its own, so that it cannot interfere with SQLite's locks.
"""

import fcntl
import os
import time
from pathlib import Path

from sidecar.journal.layout import JournalError, companion

LOCK_SUFFIX = ".lock"


class InUseError(JournalError):
    pass


class Lock:
    def __init__(self, journal: Path) -> None:
        self._path = companion(journal, LOCK_SUFFIX)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            # A reader holds it for an instant, to see whether anyone else does.
            for _ in range(5):
                if _take(self._descriptor, fcntl.LOCK_EX):
                    return
                time.sleep(0.005)
            raise InUseError(journal, "another sidecar is writing this journal")
        except BaseException:
            self.release()
            raise

    def intact(self) -> bool:
        """False once the lock's file is deleted, when it keeps nobody out."""
        try:
            return os.path.samestat(self._path.stat(), os.fstat(self._descriptor))
        except FileNotFoundError:
            return False

    def release(self) -> None:
        os.close(self._descriptor)


def is_locked(journal: Path) -> bool:
    try:
        with companion(journal, LOCK_SUFFIX).open("rb") as file:
            return not _take(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _take(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
