"""Finds a service's whole history, for a command that is given no file."""

import glob
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from sidecar.cli.common import fail, inert
from sidecar.config import Config


def own_journals(config: Config) -> list[Path]:
    """All that sidecars with this config have written. It names them on standard error."""
    from sidecar.journal.journal import journal_files
    from sidecar.journal.layout import JournalError
    from sidecar.journal.reader import JournalReader
    from sidecar.state import state_dir

    if config.journal is None:
        fail("the config has `journal: off`, so name a journal")
    files = journal_files(config.journal, state_dir(os.environ))
    found, unread = [], []
    for file in filter(os.path.exists, files):
        # A sidecar passes over a file that it cannot use, and writes the next.
        try:
            JournalReader(file).close()
            found.append(file)
        except JournalError as error:
            unread.append(str(error))
    if not found:
        absent = f"there is no journal at {files[0]}; name one, or pass the sidecar's --config"
        fail(unread[0] if unread else absent)
    print(inert(f"Reading {', '.join(map(str, found))}"), file=sys.stderr)
    for file in found:
        set_aside = sorted(file.parent.glob(f"{glob.escape(file.name)}.damaged-[0-9]"))
        unread += [f"{each}: it is damaged; name it to read what is left" for each in set_aside]
    warn(f"left out {reason}" for reason in unread)
    return found


def warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(f"warning: {inert(sentence)}", file=sys.stderr)
