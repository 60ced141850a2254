"""Says when a command reads only some of the journals that `journal: auto` wrote in a folder."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sidecar import words
from sidecar.journal.journal import journal_files
from sidecar.journal.layout import JournalError, is_journal
from sidecar.journal.reader import JournalReader


def left_out_sentences(
    files: Sequence[Path], since: float | None = None, until: float | None = None
) -> Iterator[str]:
    """One for each journal beside these that is not among them, and has requests of the period."""
    names = [file.name for file in journal_files("auto", Path())]
    read = [Path(os.path.realpath(file)) for file in files]
    folders = {file.parent for file in read if file.name in names}
    for sibling in (folder / name for folder in sorted(folders) for name in names):
        with contextlib.suppress(JournalError, OSError):
            if is_journal(sibling) and sibling.resolve() not in read:
                with JournalReader(sibling) as reader:
                    count = reader.count_records(since, until)
                if count:
                    yield (
                        f"{sibling} has {words.counted(count, 'more request')} of this period, and"
                        " was not read. Name it too, or name no file to read all the sidecar's own."
                    )
