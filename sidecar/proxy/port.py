"""What the connections of one listening port share: their limits, their count and their budget."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol

from sidecar.clock import Clock
from sidecar.config import Config, Size
from sidecar.proxy import stops
from sidecar.stream.budget import Budget

# Past the limit, this many more are let in only to be told so.
_SURPLUS = 1024
# A connection that is idle for less is probably about to send.
_EVICTABLE_AFTER = 1.0


class Evictable(Protocol):
    def evict(self) -> None: ...


class Port:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        setting: str,
        budget: int,
        on_unparsed: Callable[[int], None] = lambda status: None,
    ) -> None:
        """`setting` is the key under `limits` that caps this port's connections."""
        self.clock = clock
        self.budget = Budget(budget)
        # Told the status of each refusal that came before there was a request to record.
        self.on_unparsed = on_unparsed
        self.open = 0
        # Those with no request under way, and since when. The longest idle is first.
        self.idle: OrderedDict[Evictable, float] = OrderedDict()
        self._setting = setting
        self.configure(config, budget)

    def configure(self, config: Config, budget: int) -> None:
        self.limits, self.timeouts, self.budget.limit = config.limits, config.timeouts, budget
        self.max_head_bytes = Size(4 * config.limits.max_header_bytes)
        # A body with its head, its chunks' framing, and whatever is pipelined behind it.
        self.max_received_bytes = config.limits.max_request_bytes * 5 // 4 + 2 * self.max_head_bytes
        self._max_connections: int = getattr(config.limits, self._setting)

    def enter(self, connection: Evictable) -> stops.Stop | None:
        """Returns the answer to its first request, if there is no room for it."""
        now = self.clock.now()
        self.open += 1
        self.idle[connection] = now
        if self.open <= self._max_connections:
            return None
        longest_idle, since = next(iter(self.idle.items()))
        if now - since >= _EVICTABLE_AFTER:
            longest_idle.evict()
            return None
        if self.open > self._max_connections + _SURPLUS:
            longest_idle.evict()
        return stops.too_many_connections(f"limits.{self._setting}")

    def leave(self, connection: Evictable) -> None:
        self.open -= 1
        self.idle.pop(connection, None)
