"""Loopback addresses for child processes, which bind them some time after they are chosen."""

import socket
import sys
from collections import deque

# Enough for every server that runs at once, and well below the usual limit of open files.
_MOST_RESERVED = 128
_reserved: deque[tuple[int, socket.socket]] = deque()


def free_address() -> str:
    """An address where nothing listens, and which the next callers will not be given."""
    while True:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if all(port != taken for taken, _ in _reserved):
            break
        holder.close()
    # Linux gives a bound port to no other process, yet lets a server that names it listen there.
    if sys.platform != "linux":
        holder.close()
    _reserved.append((port, holder))
    if len(_reserved) > _MOST_RESERVED:
        _reserved.popleft()[1].close()
    return f"127.0.0.1:{port}"
