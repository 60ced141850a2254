"""How long a request holds a slot. Slots over this is the rate at which the queue drains."""

from collections import defaultdict
from collections.abc import Container

from sidecar.scheduling.ticket import Ticket

# A mean of about this many requests.
_MEMORY = 32
# By class, and for all under "": the mean, and how many it is of.
SavedHolds = dict[str, tuple[float, int]]


class _MovingMean:
    def __init__(self) -> None:
        self.value = 0.0
        self.count = 0

    def add(self, seconds: float) -> None:
        self.count = min(self.count + 1, _MEMORY)
        self.value += (seconds - self.value) / self.count


class HoldTimes:
    def __init__(self) -> None:
        self._overall = _MovingMean()
        self._by_class = defaultdict[str, _MovingMean](_MovingMean)
        self._running = 0
        self._sum_of_starts = 0.0

    def saved(self) -> SavedHolds:
        means = {"": self._overall, **self._by_class}
        return {name: (mean.value, mean.count) for name, mean in means.items() if mean.count}

    def restore(self, saved: SavedHolds, classes: Container[str]) -> None:
        for name, (value, count) in saved.items():
            if not name or name in classes:
                mean = self._by_class[name] if name else self._overall
                if count > mean.count:
                    mean.value, mean.count = value, count

    def started(self, ticket: Ticket) -> None:
        self._running += 1
        self._sum_of_starts += ticket.started_at

    def finished(self, ticket: Ticket, now: float, *, served: bool) -> None:
        """A quick failure says nothing of how fast the engine works, so it is left out."""
        self._running -= 1
        self._sum_of_starts = self._sum_of_starts - ticket.started_at if self._running else 0.0
        if served:
            self._overall.add(now - ticket.started_at)
            self._by_class[ticket.class_name].add(now - ticket.started_at)

    def of_class(self, class_name: str) -> float:
        """0 until a request has been served."""
        return self._by_class.get(class_name, self._overall).value

    def of_running(self, now: float) -> float:
        """The mean, or the running requests' mean age if more, as when an engine freezes."""
        age = now - self._sum_of_starts / self._running if self._running else 0.0
        return max(self._overall.value, age)
