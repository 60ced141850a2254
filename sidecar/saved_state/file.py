"""The file that holds a service's saved state. Everything here blocks."""

import contextlib
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from sidecar.config import Address

# By part and key. None deletes.
Changes = Mapping[tuple[str, str], bytes | None]
_TABLE = "CREATE TABLE IF NOT EXISTS state (part, key, body, PRIMARY KEY (part, key))"


class StateFile:
    def __init__(self, state_dir: Path, listen: Address) -> None:
        self.path = state_dir / "services" / f"{quote(str(listen), safe='')}.sqlite"

    def read(self) -> Changes:
        with contextlib.closing(self._connect()) as db:
            return {(part, key): body for part, key, body in db.execute("SELECT * FROM state")}

    def write(self, changes: Changes) -> None:
        with contextlib.closing(self._connect()) as db, db:
            for (part, key), body in changes.items():
                if body is None:
                    db.execute("DELETE FROM state WHERE part = ? AND key = ?", (part, key))
                else:
                    db.execute("REPLACE INTO state VALUES (?, ?, ?)", (part, key, body))

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = sqlite3.connect(self.path)
        db.execute(_TABLE)
        return db
