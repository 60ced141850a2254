"""Speaks systemd's two protocols: sockets that it passes in, and notice of a state."""

import contextlib
import os
import socket
from collections.abc import Mapping

from sidecar.config import Address, Config, ConfigError
from sidecar.replacement.messages import PortName

_FIRST_DESCRIPTOR = 3


def passed_sockets(
    environ: Mapping[str, str], config: Config
) -> dict[PortName, list[socket.socket]]:
    """The admin port's are named `admin`, or have its port number, or else come second."""
    if environ.get("LISTEN_PID") != str(os.getpid()):
        return {}
    names = dict(enumerate(environ.get("LISTEN_FDNAMES", "").split(":")))
    by_port: dict[int, list[socket.socket]] = {}
    admin = config.admin_listen.port
    for index in range(int(environ.get("LISTEN_FDS") or 0)):
        passed = socket.socket(fileno=_FIRST_DESCRIPTOR + index)
        is_tcp = passed.family != socket.AF_UNIX and passed.type == socket.SOCK_STREAM
        if not (is_tcp and passed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)):
            raise ConfigError("the socket unit must give TCP ports, as ListenStream with Accept=no")
        by_port.setdefault(port := passed.getsockname()[1], []).append(passed)
        admin = port if names.get(index) == "admin" else admin
    if len(by_port) > 2:
        raise ConfigError("the socket unit gives more than the proxy's port and the admin port")
    ports = sorted(by_port, key=lambda port: (port == admin, port != config.listen.port))
    settings: list[PortName] = ["admin_listen"] if ports == [admin] else ["listen", "admin_listen"]
    return {setting: by_port[port] for setting, port in zip(settings, ports, strict=False)}


def address_of(sockets: list[socket.socket]) -> Address:
    """An open one if there is any, since the guards of a port go by its address."""
    addresses = (Address(*each.getsockname()[:2]) for each in sockets)
    return min(addresses, key=lambda address: address.is_loopback)


def notify(environ: Mapping[str, str], state: str) -> None:
    if path := environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out, contextlib.suppress(OSError):
            out.sendto(
                state.encode(), socket.MSG_DONTWAIT, "\0" + path[1:] if path[0] == "@" else path
            )
