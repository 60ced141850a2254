"""Opens an export's output file: it never overwrites a journal, and replaces a file atomically."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sidecar.journal.layout import companion, is_journal
from sidecar.journal.lock import LOCK_SUFFIX

_SUFFIXES = ("", "-wal", "-shm", "-journal", LOCK_SUFFIX)


def belongs_to_a_journal(file: Path) -> bool:
    real = os.path.realpath(file)
    return any(is_journal(Path(real.removesuffix(suffix))) for suffix in _SUFFIXES)


def writes_to(output: BinaryIO, journal: Path) -> bool:
    """Whether an open file is this journal, as after the shell's `>>`."""
    real = Path(os.path.realpath(journal))
    for suffix in _SUFFIXES:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(output.fileno()), companion(real, suffix).stat()):
                return True
    return False


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    if file.exists() and not file.is_file():
        # A pipe or a device.
        with file.open("wb") as output:
            yield output
        return
    real = Path(os.path.realpath(file))
    draft = real.with_name(f".sidecar-export-{secrets.token_hex(4)}")
    output = draft.open("xb")
    try:
        with output:
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(real.stat().st_mode))
            yield output
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)
