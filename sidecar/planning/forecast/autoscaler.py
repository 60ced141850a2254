"""Simulates deploy/autoscaling: the sidecar's signal, the recording rule and the autoscaler."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from sidecar.planning.simulate import ScalingSignal
from sidecar.telemetry.saturation import WINDOW_S

INTERVAL_S = 15
_RISE_OVER_S = 300
_A_MINUTE, _RISE_OVER = 60 // INTERVAL_S, _RISE_OVER_S // INTERVAL_S
_SHORTEST_CLEARING_S = 60
# As in the manifests.
STABILISATION_S = 600
# Kubernetes' defaults: it ignores a change within a tenth, and adds four pods or doubles them.
_TOLERANCE = 0.1
_MOST_PODS_ADDED = 4


@dataclass
class ScalingRule:
    """The formula of alerts/scaling.rules.yml. A test runs both on the same series."""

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


class Autoscaler:
    interval_s = INTERVAL_S

    def __init__(
        self, rule: ScalingRule, most: int, scheduled: Callable[[float], int] = lambda _: 0
    ) -> None:
        self._rule, self._most, self._scheduled = rule, most, scheduled
        self._recent: deque[ScalingSignal] = deque(maxlen=WINDOW_S // INTERVAL_S)
        self._advice: deque[int] = deque(maxlen=STABILISATION_S // INTERVAL_S)
        self._service_s = 0.0

    def desired(self, load: ScalingSignal) -> int:
        current = load.ready + load.starting
        wanted = max(self._by_rule(load), self._scheduled(load.at))
        if not self._advice or abs(wanted - current) <= _TOLERANCE * current:
            self._advice.append(current)
            return current
        self._advice.append(wanted)
        if wanted < current:
            return min(max(self._advice), current)
        return min(wanted, max(current + _MOST_PODS_ADDED, 2 * current), self._most)

    def _by_rule(self, load: ScalingSignal) -> int:
        self._recent.append(load)
        if served := sum(each.served for each in self._recent):
            self._service_s = sum(each.served_work_s for each in self._recent) / served
        shed = max(sum(each.shed - each.retries for each in self._recent), 0)
        return self._rule.desired(
            running=load.running,
            waiting=load.queued + load.engine_queued,
            shed=shed / WINDOW_S * self._service_s,
            service_s=self._service_s,
        )
