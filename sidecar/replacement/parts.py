"""The parts of a sidecar that a replacement reaches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.journal.journal import Journal
from sidecar.observers import Faults, UpstreamStatus
from sidecar.probes.runner import Probes
from sidecar.proxy.listener import Listener
from sidecar.proxy.server import Proxy
from sidecar.replacement.messages import PortName
from sidecar.saved_state.state import SavedState


@dataclass(kw_only=True)
class ReplacedParts:
    config: Callable[[], Config]
    # Takes on other upstreams at once.
    configure: Callable[[Config], None]
    clock: Clock
    faults: Faults
    upstreams: Sequence[UpstreamStatus]
    listeners: dict[PortName, Listener]
    probes: Probes
    proxy: Proxy
    journal: Journal | None
    saved: SavedState
