"""Runs work on the disk beside the event loop, and gives up waiting for a disk that hangs."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
PATIENCE = 2.0


class Disk:
    def __init__(self) -> None:
        self._last: concurrent.futures.Future[Any] | None = None
        self._is_late = False

    async def do(self, work: Callable[[], _T]) -> _T:
        """After the work before it. Raises `TimeoutError`, at once if that is still overdue."""
        try:
            if self._last and not self._last.done():
                if self._is_late:
                    raise TimeoutError
                await _finished(self._last)
            future: concurrent.futures.Future[_T] = concurrent.futures.Future()
            future.set_running_or_notify_cancel()
            self._last, self._is_late = future, False
            # A daemon, so that a disk that hangs cannot keep the process from exiting.
            threading.Thread(target=_run, args=(work, future), name="state", daemon=True).start()
            await _finished(future)
        except TimeoutError:
            self._is_late = True
            raise TimeoutError("the disk does not answer") from None
        return future.result()


def _run(work: Callable[[], _T], future: "concurrent.futures.Future[_T]") -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)


async def _finished(future: "concurrent.futures.Future[Any]") -> None:
    waiting = asyncio.wrap_future(future)
    # Or its error is logged, should nobody be waiting any more.
    waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
    if not (await asyncio.wait([waiting], timeout=PATIENCE))[0]:
        raise TimeoutError
