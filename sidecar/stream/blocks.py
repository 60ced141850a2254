"""Gathers a large body with no step that copies all of it.

One buffer that grows may be moved whole, and so is a list that is joined. New pages can cost
2 ms a megabyte on a virtual machine, and every stream would wait for them.
"""

import io
from collections import deque

from sidecar.steps import Steps

BLOCK_BYTES = 1024 * 1024
_OWN_PIECE_BYTES = 16 * 1024


class Blocks:
    def __init__(self) -> None:
        self.size = 0
        self._pieces: deque[bytes | bytearray] = deque()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        last = self._pieces[-1] if self._pieces else b""
        # Not a piece for each read, which costs most when the bytes come one at a time.
        if len(data) >= _OWN_PIECE_BYTES:
            self._pieces.append(data)
        elif isinstance(last, bytearray) and len(last) < _OWN_PIECE_BYTES:
            last += data
        else:
            self._pieces.append(bytearray(data))

    def take_whole(self) -> Steps[bytes]:
        """Each piece is let go once it is copied."""
        if self.size <= BLOCK_BYTES:
            pieces, self._pieces = self._pieces, deque()
            return b"".join(pieces)
        # Zeros cost nothing until they are written over, and the value is given up uncopied.
        whole = io.BytesIO(bytes(self.size))
        while self._pieces:
            block = whole.tell() // BLOCK_BYTES
            whole.write(self._pieces.popleft())
            if whole.tell() // BLOCK_BYTES > block:
                yield
        return whole.getvalue()
