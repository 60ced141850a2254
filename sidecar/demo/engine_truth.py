"""The ground truth of each request's times, for tests and benchmarks to compare against."""

from collections import deque
from collections.abc import Iterator
from typing import Literal

import msgspec

Ending = Literal[
    "completed",
    "client_left",
    "bad_request",
    "loading",
    "queue_full",
    "error_status",
    "error_event",
    "cut",
    "stopped",
]


class Truth(msgspec.Struct, kw_only=True):
    """Each `_at` is a `Clock.now()`, and is None until that point is reached.

    The three output stamps are taken just before the socket write that carries that output.
    """

    id: str
    route: str
    stream: bool = False
    received_at: float
    started_at: float | None = None
    first_token_at: float | None = None
    first_usable_at: float | None = None
    last_output_at: float | None = None
    ended_at: float | None = None
    queue_s: float | None = None
    prefill_s: float | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    preemptions: int = 0
    status: int | None = None
    finish_reason: str | None = None
    ending: Ending | None = None

    def end(self, ending: Ending, now: float) -> None:
        """The first ending stands: a client that hangs up after `[DONE]` did not leave early."""
        if self.ending is None:
            self.ending = ending
            self.ended_at = now


class TruthLog:
    """The latest requests, oldest first. An id that was used twice finds its later request."""

    def __init__(self) -> None:
        self._all: deque[Truth] = deque()
        self._by_id: dict[str, Truth] = {}

    def add(self, truth: Truth, limit: int) -> None:
        self._all.append(truth)
        self._by_id[truth.id] = truth
        while len(self._all) > limit:
            oldest = self._all.popleft()
            if self._by_id[oldest.id] is oldest:
                del self._by_id[oldest.id]

    def get(self, request_id: str) -> Truth | None:
        return self._by_id.get(request_id)

    def __getitem__(self, request_id: str) -> Truth:
        return self._by_id[request_id]

    def __iter__(self) -> Iterator[Truth]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)
