"""Any other endpoint. Its first and last bytes are timed, and its body is not read."""

from typing import Any

from sidecar.stream.ask import Ask
from sidecar.stream.dialects.base import Dialect


class Opaque(Dialect):
    name = "opaque"
    opaque = True

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        # Timed as a stream, so that the first byte is recorded, unless its route says otherwise.
        ask.stream = True
