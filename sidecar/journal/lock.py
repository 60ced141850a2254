"""Lets only one sidecar write a journal. The kernel frees the lock even after `kill -9`.

It is on a file of its own, so that it cannot interfere with SQLite's locks, and that file
names the run that holds it, and those that it writes for.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Sequence
from pathlib import Path

from sidecar.journal.layout import JournalError, companion, is_same_file

LOCK_SUFFIX = ".lock"
_NAME_BYTES = 32


class InUseError(JournalError):
    pass


class Lock:
    def __init__(self, journal: Path, runs: Sequence[str]) -> None:
        self._path = companion(journal, LOCK_SUFFIX)
        self._name = _names(runs)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            # A reader holds it for an instant, to see whether anyone else does.
            for _ in range(5):
                if _take(self._descriptor, fcntl.LOCK_EX):
                    # On a full volume, the lock is needed in order to make room for the name.
                    with contextlib.suppress(OSError):
                        self.write_name()
                    return
                time.sleep(0.005)
            raise InUseError(journal, "another sidecar is writing this journal")
        except BaseException:
            self.release()
            raise

    def write_name(self) -> None:
        # Over the last run's name, which needs no room on a full disk.
        os.pwrite(self._descriptor, self._name, 0)
        os.ftruncate(self._descriptor, len(self._name))

    def rename(self, runs: Sequence[str]) -> None:
        if (name := _names(runs)) != self._name:
            self._name = name
            self.write_name()

    def intact(self) -> bool:
        """False once the lock's file is deleted or emptied, when it keeps out or names nobody."""
        named = os.pread(self._descriptor, len(self._name), 0) == self._name
        return named and is_same_file(self._path, self._descriptor)

    def release(self) -> None:
        os.close(self._descriptor)


def live_runs(journal: Path) -> set[str]:
    """The runs that are writing this journal now."""
    try:
        with companion(journal, LOCK_SUFFIX).open("rb") as file:
            if _take(file.fileno(), fcntl.LOCK_SH):
                return set()
            return set(file.read().decode(errors="replace").split())
    except OSError:
        return set()


def _names(runs: Sequence[str]) -> bytes:
    return " ".join(runs).encode().ljust(_NAME_BYTES)


def _take(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
