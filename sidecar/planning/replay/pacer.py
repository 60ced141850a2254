"""A thread that writes each request to its socket at the scheduled time.

The event loop reads every token of every stream, and an engine sends those in batches, so the
loop's own timers are late by as long as a batch takes to read.
"""

import contextlib
import heapq
import itertools
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from sidecar.clock import Clock


@dataclass(slots=True, eq=False)
class Write:
    data: bytes
    # Called on the pacer's thread, with whatever the socket had no room for.
    on_rest: Callable[[bytes], object]
    written_at: float | None = None
    # A copy, because the loop may close its own and the number may then be given to another.
    descriptor: int | None = None


class Pacer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due: list[tuple[float, int, Write]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="pacer", daemon=True)
        self._thread.start()

    def write_at(self, moment: float, socket: int, write: Write) -> None:
        """The socket must not block. Follow it with `release`."""
        write.descriptor = os.dup(socket)
        with self._changed:
            if moment <= self._clock.now():
                self._write(write)
                return
            heapq.heappush(self._due, (moment, next(self._order), write))
            if self._due[0][2] is write:
                self._changed.notify()

    def release(self, write: Write) -> None:
        """If it has not been written by now, it never is."""
        with self._changed:
            if write.descriptor is not None:
                os.close(write.descriptor)
                write.descriptor = None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        with self._changed:
            while not self._closed:
                left = self._due[0][0] - self._clock.now() if self._due else None
                if left is None or left > 0:
                    self._changed.wait(left)
                else:
                    self._write(heapq.heappop(self._due)[2])

    def _write(self, write: Write) -> None:
        if write.descriptor is None:
            return
        taken = 0
        write.written_at = self._clock.now()
        # The loop meets the same error when it writes the rest, and deals with it.
        with contextlib.suppress(OSError):
            taken = os.write(write.descriptor, write.data)
        os.close(write.descriptor)
        write.descriptor = None
        if taken < len(write.data):
            write.on_rest(write.data[taken:])
