"""A thread that writes each request to its socket at the scheduled time.

The event loop reads every token of every stream, and an engine sends those in batches, so the
loop's own timers are late by as long as a batch takes to read.
"""

import asyncio
import contextlib
import os
import sched
import threading
from collections.abc import Iterator

from sidecar.clock import Clock
from sidecar.planning.replay.tracker import Flight


class Pacer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queue = sched.scheduler(clock.now, lambda _: None)
        self._changed = threading.Event()
        self._writing = threading.Lock()
        self._closed = False
        threading.Thread(target=self._run, name="pacer", daemon=True).start()

    @contextlib.contextmanager
    def writing(self, flight: Flight, transport: asyncio.Transport, data: bytes) -> Iterator[None]:
        """Writes when the flight is due, unless the block has ended by then."""
        loop = asyncio.get_running_loop()
        # A copy, because the loop may close its own and the number may then be given to another.
        socket = os.fdopen(os.dup(transport.get_extra_info("socket").fileno()), "wb", buffering=0)

        def write() -> None:
            with self._writing:
                if socket.closed:
                    return
                flight.sent_at, taken = flight.sent_at or self._clock.now(), 0
                # The loop meets the same error when it writes the rest, and deals with it.
                with socket, contextlib.suppress(OSError):
                    taken = socket.write(data) or 0
            if rest := data[taken:]:
                loop.call_soon_threadsafe(write_rest, rest)

        def write_rest(rest: bytes) -> None:
            if not transport.is_closing():
                transport.write(rest)

        if flight.due <= self._clock.now():
            write()
        else:
            self._queue.enterabs(flight.due, 0, write)
            self._changed.set()
        try:
            yield
        finally:
            with self._writing:
                socket.close()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def _run(self) -> None:
        while not self._closed:
            self._changed.wait(self._queue.run(blocking=False))
            self._changed.clear()
