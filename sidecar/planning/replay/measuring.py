"""The sidecar that a session runs: its config, and the file that it writes."""

import os
import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sidecar.app import Sidecar
from sidecar.config import Address, Config, Duration
from sidecar.config.checks import check
from sidecar.config.convert import SettingError
from sidecar.config.schema import Log, Notify, Retention, Shutdown, TaskSettings, Timeouts
from sidecar.config.values import Delay, IpRange, OptionalText
from sidecar.planning.replay.schedule import ReplayError
from sidecar.state import state_dir

_LOOPBACK = "127.0.0.1"
# Longer than the longest back-off, or a retry would be taken for a new call.
_RETRY_WINDOW = Duration(120)
# The sender ends each task, so none may end by going quiet.
_NEVER_IDLE = Duration(365 * 86400)
_PROBE_INTERVAL = Duration(1)
_ROOM_FOR_TASKS = 1_000_000


class MeasuringSidecar(Sidecar):
    assumed = False

    def environment(self) -> dict[str, Any]:
        """For the journal: the engine, its models, the GPUs, and that the traffic is not real."""
        return super()._environment() | {"replay": True, "assumed": self.assumed}

    _environment = environment


def on_this_host(config: Config) -> bool:
    urls = (upstream.url for upstream in config.upstreams)
    return all(url.socket_path or Address(url.host, url.port).is_loopback for url in urls)


def measuring_config(config: Config, journal: Path | None) -> Config:
    """It keeps what decides a request's fate. Nothing pages, and nothing goes to an overflow."""
    probes = config.probes
    measuring = replace(
        config,
        listen=Address(_LOOPBACK, 0),
        admin_listen=Address(_LOOPBACK, 0),
        tls=None,
        trusted_proxies=[IpRange.parse(_LOOPBACK)],
        routes=[],
        overflow=None,
        retry_window=max(config.retry_window, _RETRY_WINDOW),
        tasks=TaskSettings(idle=_NEVER_IDLE),
        journal=OptionalText(journal.absolute()) if journal else None,
        retention=Retention(max_age=None, max_size=None),
        probes=replace(
            probes,
            interval=min(probes.interval, _PROBE_INTERVAL),
            # This machine's GPUs say nothing about another's.
            gpu=probes.gpu and (probes.dcgm_url is not None or on_this_host(config)),
        ),
        notify=Notify(),
        timeouts=replace(config.timeouts, client_idle=Timeouts().client_idle),
        limits=replace(config.limits, max_tasks=_ROOM_FOR_TASKS),
        shutdown=Shutdown(drain=Delay(0)),
        log=Log(),
    )
    try:
        check(measuring)
    except SettingError as error:
        raise ReplayError(error.located()) from None
    return measuring


def new_journal(command: str, environ: Mapping[str, str]) -> Path:
    """Apart from the journals of real traffic, so that no report takes it for demand."""
    name = f"{command}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}.db"
    return state_dir(environ) / "replays" / name


def check_journal(journal: Path) -> None:
    try:
        if os.path.lexists(journal):
            raise ReplayError(f"{journal} exists; a run needs a new journal")
        journal.parent.mkdir(parents=True, exist_ok=True)
        journal.touch(exist_ok=False)
        journal.unlink()
    except OSError as error:
        raise ReplayError(f"cannot write the journal {journal}: {error.strerror}") from None
