"""How many arrivals each first attempt has lately turned into."""

from collections import Counter, deque

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.observers import Observer, Sample
from sidecar.record import Record

_STEP = 10.0
_STEPS = 30


class Amplification(Observer):
    name = "metrics"

    def __init__(self, config: Config, clock: Clock) -> None:
        self._classes = config.classes
        self._clock = clock
        # Arrivals in each step of time, by class and by whether they were retries.
        self._steps: deque[tuple[int, Counter[tuple[str, bool]]]] = deque(maxlen=_STEPS)

    def reconfigured(self, config: Config) -> None:
        self._classes = config.classes

    def request_arrived(self, record: Record) -> None:
        step = int(self._clock.now() // _STEP)
        if not self._steps or self._steps[-1][0] != step:
            self._steps.append((step, Counter()))
        self._steps[-1][1][record.class_name, record.link is not None] += 1

    def request_linked(self, record: Record) -> None:
        self.request_arrived(record)
        self._steps[-1][1][record.class_name, False] -= 1

    def samples(self) -> list[Sample]:
        oldest = self._clock.now() // _STEP - _STEPS
        counts: Counter[tuple[str, bool]] = Counter()
        for step, arrivals in self._steps:
            if step > oldest:
                counts.update(arrivals)
        return [
            Sample(
                "retry_amplification_ratio",
                {"class": name},
                1 + counts[name, True] / max(1, counts[name, False]),
            )
            for name in self._classes
        ]
