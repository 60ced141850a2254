"""What every exchange shares."""

from dataclasses import dataclass, field

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.observers import Observers
from sidecar.proxy.gate import Gate
from sidecar.proxy.pool import Pool
from sidecar.proxy.tokenizers import Tokenizers
from sidecar.proxy.watchdog import TimeLimits
from sidecar.stream.routes import Routes
from sidecar.tracking.tracker import Tracker


@dataclass(kw_only=True)
class Services:
    config: Config
    clock: Clock
    observers: Observers
    tracker: Tracker
    gate: Gate
    routes: Routes
    pool: Pool
    tokenizers: Tokenizers
    time_limits: TimeLimits
    draining: bool = False
    # Routes on which the engine refused a request only because of our `include_usage`.
    routes_refusing_usage: set[str] = field(default_factory=set)
