"""Calls the GPU driver on its own thread, with a timeout, because a call can hang for ever."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from sidecar.clock import Clock, wait
from sidecar.probes.client import TIMEOUT
from sidecar.probes.gpu import Gpu, GpuError
from sidecar.probes.nvml import NvmlReader


class NvmlSource:
    def __init__(self, choices: Sequence[str], clock: Clock) -> None:
        self._reader = NvmlReader(choices)
        self._clock = clock
        self._jobs: queue.SimpleQueue[Future[list[Gpu]] | None] = queue.SimpleQueue()
        self._job: Future[list[Gpu]] | None = None

    async def read(self) -> list[Gpu]:
        if self._job is None:
            # Not an executor, whose threads are joined at exit.
            threading.Thread(target=self._work, name="nvml", daemon=True).start()
        # Nothing queues behind a hung call, and what it answers in the end is too old to use.
        if self._job is None or self._job.done():
            self._job, done = Future(), asyncio.Event()
            self._job.add_done_callback(_setter(done))
            self._jobs.put(self._job)
            await wait(self._clock, TIMEOUT, done)
            if self._job.done():
                return self._job.result()
        if not self._reader.has_library:
            # Only the import is slow: there may well be no driver at all.
            return []
        raise GpuError(f"the GPU driver has not answered within {TIMEOUT:g} s")

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job.set_result(self._reader.read())
            except Exception as error:
                job.set_exception(error)


def _setter(event: asyncio.Event) -> Callable[[object], None]:
    loop = asyncio.get_running_loop()

    def set_from_thread(_: object) -> None:
        # A late answer can find the loop closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(event.set)

    return set_from_thread
