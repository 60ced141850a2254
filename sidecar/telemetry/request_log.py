"""One log line for each ended request."""

import logging

import msgspec

from sidecar.logs import fields
from sidecar.observers import Detail, Observer
from sidecar.record import Record

log = logging.getLogger("sidecar.requests")


class RequestLog(Observer):
    name = "request_log"

    def __init__(self) -> None:
        # These lines were asked for, whatever the level of the rest.
        log.setLevel(logging.INFO)

    def request_ended(self, record: Record, detail: Detail) -> None:
        # A caller's ids may name people, and logs travel further than the admin port.
        values = msgspec.to_builtins(msgspec.structs.replace(record, task=None, tenant=None))
        del values["prefix_hashes"]
        known = {k: round(v, 6) if isinstance(v, float) else v for k, v in values.items()}
        log.info("request", extra=fields(**{k: v for k, v in known.items() if v is not None}))
