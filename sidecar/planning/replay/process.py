"""Tunes this process for sending load on time, and lets a signal end a run with its result."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import uvloop

from sidecar.proxy.port import make_room_for_files

T = TypeVar("T")
_COLLECT_EVERY = 30.0


def run_until_signalled(main: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """Runs a command's sessions. SIGINT or SIGTERM sets the event, and a second gives up."""

    async def guarded() -> T:
        interrupted, loop = asyncio.Event(), asyncio.get_running_loop()
        task = asyncio.ensure_future(main(interrupted))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(
                number, lambda: task.cancel() if interrupted.is_set() else interrupted.set()
            )
        loop.call_later(_COLLECT_EVERY, _collect)
        return await task

    make_room_for_files()
    log = logging.getLogger("sidecar")
    level = log.level
    log.setLevel(logging.ERROR)
    # A collection stops the pacer, and only calls that fail leave it anything to find.
    gc.freeze()
    gc.disable()
    # The pacer would otherwise wait up to 5 ms for its turn in the interpreter.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.0005)
    try:
        return uvloop.run(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        sys.setswitchinterval(interval)
        gc.enable()
        log.setLevel(level)


def _collect() -> None:
    """Only what is new. The full passes of `sidecar.garbage` would walk every record kept."""
    gc.collect(0)
    asyncio.get_running_loop().call_later(_COLLECT_EVERY, _collect)
