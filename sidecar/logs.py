"""Structured logs: one line per event, as JSON or as `key=value` text.

Call `log.info("what happened", extra=fields(key=value))`. An exception is logged as its type
and stack, never its message, because a parser's message can quote a prompt or a credential.
"""

import contextlib
import json
import logging
import os
import queue
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Any, Literal

_MAX_WAITING_LINES = 4096
_EXIT_PATIENCE = 1.0


def fields(**values: object) -> dict[str, object]:
    return {"fields": values}


def _entry(record: logging.LogRecord) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "message": record.getMessage(),
        **getattr(record, "fields", {}),
    }
    if record.exc_info and record.exc_info[0]:
        entry["exception"] = record.exc_info[0].__name__
        entry["stack"] = [
            f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(record.exc_info[2])
        ]
    return entry


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_entry(record), default=str)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = _entry(record)
        head = f"{entry.pop('time')} {entry.pop('level').upper():7} {entry.pop('message')}"
        # Values are JSON, so a caller's text cannot start a new line or drive the terminal.
        pairs = (f"{k}={json.dumps(v, default=str)}" for k, v in entry.items() if v is not None)
        return " ".join((head, *pairs))


class BackgroundHandler(logging.Handler):
    """Writes from a thread, so that a reader who stops reading cannot stop the proxy."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: queue.Queue[str | None] = queue.Queue(_MAX_WAITING_LINES)
        self._dropped = 0
        # A line was cut short, so the next must begin on a line of its own.
        self._mid_line = False
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._dropped and self._lines.empty():
                self._lines.put_nowait(self._notice(self._dropped))
                self._dropped = 0
            self._lines.put_nowait(self.format(record))
        except queue.Full:
            self._dropped += 1
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put(None, timeout=_EXIT_PATIENCE)
            self._writer.join(_EXIT_PATIENCE)
        super().close()

    def _write(self) -> None:
        lost = 0
        while (line := self._lines.get()) is not None:
            if lost and self._write_line(self._notice(lost)):
                lost = 0
            if lost or not self._write_line(line):
                lost += 1

    def _write_line(self, line: str) -> bool:
        """False if it failed, as on a full disk."""
        data = ("\n" * self._mid_line + line + "\n").encode(errors="backslashreplace")
        # Not sys.stderr, whose lock a blocked write would hold through the interpreter's exit.
        with contextlib.suppress(OSError):
            while data:
                count = os.write(self._descriptor, data)
                self._mid_line = not data[:count].endswith(b"\n")
                data = data[count:]
        return not data

    def _notice(self, count: int) -> str:
        notice = {"msg": "log lines were dropped", "levelname": "WARNING"}
        return self.format(logging.makeLogRecord(notice | fields(count=count)))


def configure(level: str, style: Literal["auto", "json", "text"]) -> None:
    """Send all logging to standard error; `auto` is text on a terminal and JSON elsewhere."""
    as_text = style == "text" or (style == "auto" and sys.stderr.isatty())
    handler = BackgroundHandler(sys.stderr.fileno())
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sidecar").setLevel(level.upper())
