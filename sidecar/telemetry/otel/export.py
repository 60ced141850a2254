"""What both signals' exports share: a thread, its health, a bounded close, and a quiet log."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import TypeVar

from sidecar.garbage import expect_large_cycles
from sidecar.logs import fields
from sidecar.observers import Sample

log = logging.getLogger(__name__)
T = TypeVar("T")

_ITEMS_PER_TURN = 4
# Long enough for a waiting thread to wake and take the GIL, which `sleep(0)` is not.
SHORT_PAUSE = 0.0001
_last_failure = threading.local()


class Paced(list[T]):
    """A list that lets go of the GIL as it is read.

    The SDK encodes a batch in one pure-Python loop over it. Left alone, that would make the event
    loop wait a whole switch interval, 5 ms, after each of its system calls.
    """

    def __init__(
        self, items: Iterable[T] = (), pause: Callable[[], float] = lambda: SHORT_PAUSE
    ) -> None:
        super().__init__(items)
        self._pause = pause

    def __iter__(self) -> Iterator[T]:
        for at in range(len(self)):
            if at % _ITEMS_PER_TURN == _ITEMS_PER_TURN - 1:
                time.sleep(self._pause())
            yield self[at]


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


class Export(ABC):
    def __init__(self, name: str, interval: float) -> None:
        self._name = name
        self._interval = min(interval, threading.TIMEOUT_MAX)
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._closing = self._closed = False
        self._up = True
        self._failures = 0
        self._warned = False
        # Whatever is accepted is pending until it is counted as written or as dropped.
        self._pending = self._written = self._dropped = 0
        # A daemon, since a silent collector can hold it for longer than an exit may take.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def samples(self) -> list[Sample]:
        labels = {"exporter": self._name}
        return [
            Sample("exporter_up", labels, float(self._up)),
            Sample("exporter_written_total", labels, self._written),
            Sample("exporter_dropped_total", labels, self._dropped),
        ]

    def close(self, seconds: float) -> None:
        if self._closing:
            return
        self._closing = True
        self._wake.set()
        self._thread.join(seconds)
        with self._lock:
            self._closed = True
            self._dropped += self._pending
            self._pending = 0
        self._disconnect()
        if self._dropped:
            lost = fields(exporter=self._name, dropped=self._dropped, written=self._written)
            log.warning("not everything was exported", extra=lost)

    @abstractmethod
    def _round(self) -> None:
        """Send what is due. It must not raise."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _run(self) -> None:
        last = False
        while not last:
            self._wake.wait(self._interval)
            self._wake.clear()
            last = self._closing
            self._round()

    def _send(self, count: int, send: Callable[[], bool]) -> None:
        """Settles `count` pending items by what `send` returns."""
        # The SDK gives no reason when it runs out of time or of retries.
        _last_failure.reason = "no answer"
        try:
            sent = send()
        except Exception as error:
            sent, _last_failure.reason = False, type(error).__name__
        if not sent:
            # The SDK's error and its frames hold each other, and the encoded request too.
            expect_large_cycles()
        with self._lock:
            if self._closed:
                return
            self._pending -= count
            self._written += count if sent else 0
            self._dropped += 0 if sent else count
            self._up = sent
        self._log(sent)

    def _log(self, sent: bool) -> None:
        if sent and self._warned:
            self._warned = False
            log.info("export works again", extra=fields(exporter=self._name))
        elif not sent:
            self._failures += 1
            # The 1st, 2nd, 4th, 8th..., so that neither a dead nor a flapping collector floods.
            if self._failures.bit_count() == 1:
                self._warned = True
                why = fields(exporter=self._name, reason=_last_failure.reason, count=self._failures)
                log.warning("export failed", extra=why)
