"""One request: what the upstream is to do with it, and what both ends saw."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field


class LoadError(Exception):
    """The run cannot be trusted, because a request failed or went unmeasured."""


@dataclass(slots=True)
class Exchange:
    # None asks for a whole answer.
    tokens: int | None = None
    # Milliseconds from one token to the next. With 0 they are all written at once.
    gap_ms: int = 0
    # The stream stays open after its tokens, until it is told to end.
    held: bool = False
    on_text: Callable[[], None] | None = None
    number: int = field(default_factory=itertools.count(1).__next__)

    # The upstream's side.
    received_at: float = 0.0
    received_bytes: int = 0
    first_written_at: float = 0.0
    last_written_at: float = 0.0
    written_tokens: int = 0
    written_crc: int = 0

    # The client's side.
    sent_at: float = 0.0
    first_read_at: float = 0.0
    read_events: int = 0
    read_crc: int = 0
    sidecar_id: str = ""

    @property
    def transit(self) -> float:
        """The client's time to the first token, less the upstream's own."""
        return (self.first_read_at - self.sent_at) - (self.first_written_at - self.received_at)
