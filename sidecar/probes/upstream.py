"""The probes of one upstream: its health, its metrics, and its model loads."""

from collections.abc import Callable, Mapping
from typing import Any

from sidecar.clock import Clock
from sidecar.config import Config, Upstream
from sidecar.observers import Observer, UpstreamStatus
from sidecar.probes.engine import EngineProbe
from sidecar.probes.health import HealthProbe
from sidecar.probes.lifecycle import Lifecycle, State
from sidecar.probes.model_loads import ModelLoads
from sidecar.probes.polling import Poller


class UpstreamProbes:
    def __init__(
        self,
        config: Config,
        upstream: Upstream,
        status: UpstreamStatus,
        observer: Observer,
        clock: Clock,
        environ: Mapping[str, str],
        on_checked: Callable[[], None],
    ) -> None:
        self._status = status
        self._on_checked = on_checked
        self._lifecycle = Lifecycle(status.name, clock, observer, lambda: self.poller.wake())
        self.loads = ModelLoads(status.name, clock, observer)
        self.health = HealthProbe(upstream, status, clock, on_state=self._saw, environ=environ)
        self._engine = EngineProbe(
            config,
            upstream,
            status,
            clock,
            environ,
            self._lifecycle,
            self.loads,
            self.health.identify_again,
        )
        self.poller: Poller = Poller(
            "engine", self._engine.read, config.probes.interval, clock, observer, status.name
        )

    async def close(self) -> None:
        self.loads.flush()
        await self.health.close()

    def environment(self) -> dict[str, Any]:
        """What was last known, so that an outage does not read as a change."""
        identity = self.health.identity
        return {
            "engine": identity and identity.engine,
            "engine_version": identity and identity.version,
            "models": self._status.models,
        }

    def _saw(self, state: State, reason: str | None) -> None:
        self._lifecycle.saw(state, reason)
        self._on_checked()
