"""The formula of alerts/scaling.rules.yml, step by step. A test runs both on the same series."""

import math
from collections import deque
from dataclasses import dataclass, field

INTERVAL_S = 15
_RISE_OVER_S = 300
_A_MINUTE, _RISE_OVER = 60 // INTERVAL_S, _RISE_OVER_S // INTERVAL_S
_SHORTEST_CLEARING_S = 60


@dataclass(kw_only=True)
class ScalingRule:
    slots: float
    headroom: float
    min_replicas: int
    lead_s: float
    _loads: deque[float] = field(default_factory=lambda: deque(maxlen=_RISE_OVER))
    _means: deque[float] = field(default_factory=deque)

    def desired(self, *, running: float, waiting: float, shed: float, service_s: float) -> int:
        """Call it once every interval."""
        share = min(service_s / max(self.lead_s, _SHORTEST_CLEARING_S), 1)
        self._loads.append(running + shed + waiting * share)
        self._means.append(mean := sum(self._loads) / len(self._loads))
        rise = max(mean - self._means.popleft(), 0) if len(self._means) > _RISE_OVER else 0
        latest = list(self._loads)[-_A_MINUTE:]
        ahead = sum(latest) / len(latest) + rise * self.lead_s / _RISE_OVER_S
        return max(math.ceil(ahead * (1 + self.headroom) / self.slots - 1e-9), self.min_replicas)
