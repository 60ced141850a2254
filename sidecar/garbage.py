"""Runs the cycle collector in small, regular passes, because every stream waits during one.

Python collects when the heap has grown. Under steady load it does not grow, so young objects pile
up, and one pass then walks them all.
"""

import asyncio
import gc
import resource
import threading

from sidecar.clock import Clock, wait

_YOUNG_EVERY = 0.1
# Requests make no cycles, so these can be rare. Memory that doubles brings one forward.
_FULL_EVERY = 600.0
_FULL_SOON = 10.0
_large_cycles = threading.Event()


def expect_large_cycles() -> None:
    """Brings the next full pass forward. Any thread may call it."""
    _large_cycles.set()


async def collect_on_a_timer(clock: Clock) -> None:
    # Or each full pass would walk every imported object too.
    gc.freeze()
    gc.disable()
    try:
        while True:
            due, too_large = clock.now() + _FULL_EVERY, 2 * _peak_memory()
            while clock.now() < due and _peak_memory() < too_large:
                await wait(clock, _YOUNG_EVERY, asyncio.Event())
                gc.collect(1)
                if _large_cycles.is_set():
                    _large_cycles.clear()
                    due = min(due, clock.now() + _FULL_SOON)
            gc.collect()
    finally:
        gc.enable()


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
