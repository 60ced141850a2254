"""Gathers a large body with no step that copies all of it.

One buffer that grows may be moved whole, and so is a list that is joined. New pages can cost
2 ms a megabyte on a virtual machine, and every stream would wait for them.
"""

import io
from collections import deque

from sidecar.steps import Steps

BLOCK_BYTES = 1024 * 1024


class Blocks:
    def __init__(self) -> None:
        self.size = 0
        self._full: deque[bytes] = deque()
        # Not a piece for each read, which costs most when the bytes come one at a time.
        self._last = io.BytesIO()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._last.write(data)
        if self._last.tell() >= BLOCK_BYTES:
            self._full.append(self._last.getvalue())
            self._last = io.BytesIO()

    def take_whole(self) -> Steps[bytes]:
        """Each block is let go once it is copied."""
        if not self._full:
            return self._last.getvalue()
        # Zeros cost nothing until they are written over, and the value is given up uncopied.
        whole = io.BytesIO(bytes(self.size))
        while self._full:
            whole.write(self._full.popleft())
            yield
        whole.write(self._last.getvalue())
        return whole.getvalue()
