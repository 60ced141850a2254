"""Runs the cycle collector in small, regular passes, because every stream waits during one.

Python collects when the heap has grown. Under steady load it does not grow, so young objects pile
up, and one pass then walks them all. A full pass walks the objects of every open connection, so it
waits until there are few, unless memory has doubled beyond what they account for.
"""

import asyncio
import ctypes
import gc
import resource
import sys
import threading
from collections.abc import Callable

from sidecar.clock import Clock, wait

_YOUNG_EVERY = 0.1
# Requests make no cycles, so these can be rare.
_FULL_EVERY = 600.0
_FULL_SOON = 10.0
_FEW_CONNECTIONS = 1000
_CONNECTION_BYTES = 32 * 1024
_TRIM_EVERY = 2.0
# glibc is told to keep freed memory until it is asked for it, because faulting in the pages for
# each large body again costs a third of that request's CPU.
_trim_heap, _set_heap_option = (
    getattr(ctypes.CDLL(None), name, lambda *_: 0) for name in ("malloc_trim", "mallopt")
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_large_cycles = threading.Event()


def expect_large_cycles() -> None:
    """Brings the next full pass forward. Any thread may call it."""
    _large_cycles.set()


async def collect_on_a_timer(clock: Clock, connections: Callable[[], int]) -> None:
    # Or each full pass would walk every imported object too.
    gc.freeze()
    gc.disable()
    _set_heap_option(_M_MMAP_THRESHOLD, 32 * 2**20)
    _set_heap_option(_M_TRIM_THRESHOLD, 64 * 2**20)
    trimmed_at = clock.now()
    try:
        while True:
            due, too_large, most_open = clock.now() + _FULL_EVERY, 2 * _peak_memory(), 0
            while clock.now() < due or connections() > _FEW_CONNECTIONS:
                await wait(clock, _YOUNG_EVERY, asyncio.Event())
                gc.collect(1)
                if clock.now() - trimmed_at >= _TRIM_EVERY and connections() <= _FEW_CONNECTIONS:
                    trimmed_at = clock.now()
                    _trim_heap(0)
                most_open = max(most_open, connections())
                if _peak_memory() >= too_large + most_open * _CONNECTION_BYTES:
                    break
                if _large_cycles.is_set():
                    _large_cycles.clear()
                    due = min(due, clock.now() + _FULL_SOON)
            gc.collect()
    finally:
        gc.enable()


def _peak_memory() -> int:
    """In bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
