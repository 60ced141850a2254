"""Checks and repairs SQLite's write-ahead log and its index, if something else alters them.

The offsets are from https://sqlite.org/walformat.html and https://sqlite.org/fileformat2.html.
"""

import fcntl
import os
import shutil
import struct
from pathlib import Path

from sidecar.journal.layout import PAGE_BYTES, companion, is_same_file

_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_LOG_SALT = slice(16, 24)
_BIG_ENDIAN_MAGIC = bytes.fromhex("377f0683")
# The page size, the number of committed frames, and the log's salt.
_INDEX_HEADER = struct.Struct("=14xHI12x8s8x")
_INDEX_BLOCK_BYTES, _INDEX_BLOCK_FRAMES = 32768, 4096


class Wal:
    """Holds a connection's log and index files open, so they survive being renamed or deleted."""

    def __init__(self, journal: Path) -> None:
        self._log_path, self._index_path = companion(journal, "-wal"), companion(journal, "-shm")
        self._log = self._log_path.open("r+b", buffering=0)
        self._index = self._index_path.open("r+b", buffering=0)

    def size(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def in_place(self) -> bool:
        """False once either is deleted or renamed, when it would not outlive the process."""
        return is_same_file(self._log_path, self._log.fileno()) and is_same_file(
            self._index_path, self._index.fileno()
        )

    def whole(self) -> bool:
        """Whether the log holds what the index says. If not, a checkpoint damages the journal."""
        if self._index_is_cut():
            return False
        header = os.pread(self._index.fileno(), _INDEX_HEADER.size, 0)
        page_bytes, frames, salt = _INDEX_HEADER.unpack(header)
        return not frames or (
            self.size() >= _LOG_HEADER_BYTES + frames * (_FRAME_HEADER_BYTES + page_bytes)
            and os.pread(self._log.fileno(), _LOG_HEADER_BYTES, 0)[_LOG_SALT] == salt
        )

    def reindex(self) -> None:
        """Clear the index, so that SQLite builds it again from what is valid in the log."""
        length = 2 * _INDEX_HEADER.size
        if self._index_is_cut():
            # SQLite has it mapped, and reading past its end would kill the process with SIGBUS.
            blocks = self.size() // PAGE_BYTES // _INDEX_BLOCK_FRAMES + 2
            length = blocks * _INDEX_BLOCK_BYTES
        os.pwrite(self._index.fileno(), bytes(length), 0)

    def empty(self) -> None:
        self._log.truncate(0)
        self.reindex()

    def unlink(self) -> None:
        """Delete the paths that still lead to these files, so no other journal inherits the log."""
        for path, file in ((self._log_path, self._log), (self._index_path, self._index)):
            if is_same_file(path, file.fileno()):
                path.unlink()

    def put_back(self) -> None:
        """Give the log its name again, once the connection is closed."""
        self._index_path.unlink(missing_ok=True)
        if not is_same_file(self._log_path, self._log.fileno()):
            self._log_path.unlink(missing_ok=True)
            self._log_path.touch(0o600)
            with self._log_path.open("wb") as copy:
                shutil.copyfileobj(self._log, copy)

    def close(self) -> None:
        """Only after the connection, since closing a descriptor drops this process's locks."""
        self._log.close()
        self._index.close()

    def _index_is_cut(self) -> bool:
        size = os.fstat(self._index.fileno()).st_size
        return size < _INDEX_BLOCK_BYTES


def checkpoint_from_memory(journal: Path) -> None:
    """For a full volume, where the log takes the room that the journal needs to grow by.

    SQLite cannot give up the log before it has copied it. No connection may be open.
    """
    log = companion(journal, "-wal")
    with journal.open("r+b") as file:
        # Fails if any other program has the journal open.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        pages, size = _committed(log.read_bytes() if log.exists() else b"")
        log.unlink(missing_ok=True)
        companion(journal, "-shm").unlink(missing_ok=True)
        for number, page in sorted(pages.items()):
            file.seek((number - 1) * len(page))
            file.write(page)
        if pages:
            file.truncate(size)
        file.flush()
        os.fsync(file.fileno())


def _committed(log: bytes) -> tuple[dict[int, memoryview], int]:
    """The last committed content of each page by its number, and the journal's size then."""
    view = memoryview(log)
    words = struct.Struct(">II" if log.startswith(_BIG_ENDIAN_MAGIC) else "<II")
    frame_bytes = _FRAME_HEADER_BYTES + int.from_bytes(log[8:12])
    committed: dict[int, memoryview] = {}
    pending: dict[int, memoryview] = {}
    size = 0
    first, second = int.from_bytes(log[24:28]), int.from_bytes(log[28:32])
    for start in range(_LOG_HEADER_BYTES, len(log) - frame_bytes + 1, frame_bytes):
        number, pages_after_commit, *checksum = struct.unpack_from(">II8xII", log, start)
        page = view[start + _FRAME_HEADER_BYTES : start + frame_bytes]
        for one, other in words.iter_unpack(log[start : start + 8] + page):
            first = (first + one + second) & 0xFFFFFFFF
            second = (second + other + first) & 0xFFFFFFFF
        if checksum != [first, second]:
            break
        pending[number] = page
        if pages_after_commit:
            committed.update(pending)
            pending.clear()
            size = pages_after_commit * len(page)
    return committed, size
