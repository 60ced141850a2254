"""Structured logs: one line per event, as JSON or as `key=value` text.

Call `log.info("what happened", extra=fields(key=value))`. An exception is logged as its type
and stack, never its message, because a parser's message can quote a prompt or a credential.
"""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any, Literal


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


def configure(level: str, style: Literal["auto", "json", "text"]) -> None:
    """Send all logging to standard error; `auto` is text on a terminal and JSON elsewhere."""
    as_text = style == "text" or (style == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sidecar").setLevel(level.upper())
