"""What both signals share: the SDK's exporter, counts of what it sent, and a log of failures.

Each signal's thread shares the interpreter's lock with the event loop, so it pauses between items.
The last step of encoding a batch cannot pause, so a smaller batch holds the loop up for less.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from importlib import import_module
from typing import Any

from sidecar.garbage import expect_large_cycles
from sidecar.logs import fields
from sidecar.observers import Sample
from sidecar.telemetry.otel.settings import OtlpDestination

log = logging.getLogger(__name__)

# Long enough for a waiting thread to wake and take the GIL, which `sleep(0)` is not.
SHORT_PAUSE = 0.0001
_last_failure = threading.local()


@dataclass
class PausingItems:
    """Items for the SDK's encoder, with a pause after each group so that the event loop can run."""

    length: int
    # A function, because the gRPC exporter encodes again for each retry.
    groups: Callable[[], Iterable[Iterable[object]]]
    pause: Callable[[], float] = lambda: SHORT_PAUSE

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[object]:
        for group in self.groups():
            yield from group
            time.sleep(self.pause())


class _FailureReasons(logging.Handler):
    """Keeps a status or an exception's type. The SDK's text quotes URLs, headers and replies."""

    def emit(self, record: logging.LogRecord) -> None:
        for value in record.args if isinstance(record.args, tuple) else ():
            if isinstance(value, Exception):
                _last_failure.reason = type(value).__name__
            elif isinstance(value, Enum):
                _last_failure.reason = value.name
            elif isinstance(value, int):
                _last_failure.reason = f"HTTP {value}"


def take_over_sdk_logs() -> None:
    for name in ("opentelemetry", "urllib3"):
        logger = logging.getLogger(name)
        logger.handlers = [_FailureReasons(logging.WARNING)]
        logger.propagate = False


def otlp_exporter(destination: OtlpDestination, module: str, name: str) -> Any:
    """Only the transport in use is imported, since each costs start-up time and memory."""
    package = f"opentelemetry.exporter.otlp.proto.{'grpc' if destination.grpc else 'http'}"
    kinds = import_module("grpc" if destination.grpc else package).Compression
    # The gRPC exporter would raise at `none`, which the specification allows.
    compression = {"none": kinds.NoCompression, "gzip": kinds.Gzip, "deflate": kinds.Deflate}
    exporter = getattr(import_module(f"{package}.{module}"), name)
    # Its filter of repeated lines would hide why an export failed. Those lines are never printed.
    logging.getLogger(f"{package}.exporter").filters.clear()
    return exporter(destination.endpoint, compression=compression[destination.compression])


class CountingSender:
    """Calls an exporter. Each accepted item is pending until it counts as written or dropped."""

    def __init__(self, name: str, exporter: Any, timeout: float, flush: Callable[[], None]) -> None:
        self._name, self._exporter, self._timeout, self._flush = name, exporter, timeout, flush
        self._lock = threading.Lock()
        self._up = True
        self._overdue_at = math.inf
        self._warned = self._closed = False
        self.pending = self._written = self._dropped = self._failures = 0

    def samples(self) -> list[Sample]:
        labels = {"exporter": self._name}
        return [
            Sample("exporter_up", labels, float(self._up and time.monotonic() < self._overdue_at)),
            Sample("exporter_written_total", labels, self._written),
            Sample("exporter_dropped_total", labels, self._dropped),
        ]

    def accept(self, count: int, limit: float = math.inf) -> bool:
        with self._lock:
            if self._closed or self.pending + count > limit:
                self._dropped += count
                return False
            self.pending += count
            return True

    def send(self, count: int, data: object) -> bool:
        """Exports `count` pending items. The SDK's thread calls it."""
        if self._closed:
            return False
        # The SDK gives no reason when it runs out of time or of retries.
        _last_failure.reason = "no answer"
        # The SDK times an export by the wall clock, so one may outlast its timeout.
        self._overdue_at = time.monotonic() + 2 * self._timeout
        try:
            sent: bool = self._exporter.export(data).name == "SUCCESS"
        except Exception as error:
            sent, _last_failure.reason = False, type(error).__name__
        if not sent:
            # The SDK's error and its frames hold each other, and the encoded request too.
            expect_large_cycles()
        with self._lock:
            if self._closed:
                return False
            self._up, self._overdue_at = sent, math.inf
            self.pending -= count
            self._written += count if sent else 0
            self._dropped += 0 if sent else count
        self._log(sent)
        return sent

    def close(self, seconds: float) -> None:
        if self._closed:
            return
        # A daemon, since the SDK's shutdown waits 30 s for a silent collector.
        flushing = threading.Thread(target=self._flush, daemon=True)
        flushing.start()
        flushing.join(seconds)
        with self._lock:
            self._closed = True
            self._dropped += self.pending
        self._exporter.shutdown()
        if self._dropped:
            lost = fields(exporter=self._name, dropped=self._dropped, written=self._written)
            log.warning("not everything was exported", extra=lost)

    def _log(self, sent: bool) -> None:
        if sent and self._warned:
            self._warned = False
            log.info("export works again", extra=fields(exporter=self._name))
        elif not sent:
            self._failures += 1
            # The 1st, 2nd, 4th, 8th..., so that a collector that keeps failing cannot fill the log.
            if self._failures.bit_count() == 1:
                self._warned = True
                why = fields(exporter=self._name, reason=_last_failure.reason, count=self._failures)
                log.warning("export failed", extra=why)
