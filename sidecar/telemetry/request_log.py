"""One log line for each ended request."""

import logging

import msgspec

from sidecar.logs import fields
from sidecar.observers import Detail, Observer
from sidecar.record import Record

log = logging.getLogger("sidecar.requests")
# A caller's ids may name people, and logs travel further than the admin port.
_LEFT_OUT = frozenset({"task", "tenant", "prefix_hashes"})
# It is charged later than the line is written.
_LEFT_OUT |= {"caused_wait_s"}


class RequestLog(Observer):
    name = "request_log"

    def __init__(self) -> None:
        # These lines were asked for, whatever the level of the rest.
        log.setLevel(logging.INFO)

    def request_ended(self, record: Record, detail: Detail) -> None:
        values = {
            name: round(value, 6) if type(value) is float else value
            for name, value in msgspec.to_builtins(record).items()
            if value is not None and name not in _LEFT_OUT
        }
        log.info("request", extra=fields(**values))
