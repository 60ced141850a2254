"""Runs a sidecar as a process: its signals, its notices to systemd, and its end."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Mapping

from sidecar.app import Sidecar, first_of
from sidecar.config import Config
from sidecar.garbage import collect_on_a_timer
from sidecar.proxy.port import make_room_for_files
from sidecar.replacement import systemd
from sidecar.replacement.messages import PortName


async def serve(
    config: Config,
    read_config: Callable[[], Config],
    *,
    replace: bool = False,
    passed: Mapping[PortName, list[socket.socket]] | None = None,
    on_serving: Callable[[], None] = lambda: None,
) -> None:
    """Until it has been replaced and has finished, or until SIGTERM or SIGINT and a drain.

    A second signal ends the drain. SIGHUP reloads.
    """
    make_room_for_files()
    sidecar = Sidecar(config, os.environ)
    loop, signalled = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(
            number, lambda: sidecar.hurry() if signalled.is_set() else signalled.set()
        )
    await sidecar.start(replace=replace, passed=passed)
    collector = collect_on_a_timer(sidecar.clock, sidecar.open_connections)
    collecting = asyncio.create_task(collector, name="collector")
    # Not the loop's own handler, whose removal at exit would make SIGHUP fatal again.
    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(sidecar.reload, read_config))
    # The command has blocked it since it began, so one sent meanwhile arrives now.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})
    systemd.notify(os.environ, "READY=1")
    on_serving()
    try:
        await first_of(signalled, sidecar.handover.finished)
        await sidecar.stop()
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    collecting.cancel()
