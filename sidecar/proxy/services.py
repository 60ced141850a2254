"""What every exchange shares."""

import asyncio
from dataclasses import dataclass, field

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Observers
from sidecar.proxy.admission import AdmissionQueue
from sidecar.proxy.cors import AllowedOrigins
from sidecar.proxy.gate import Gate
from sidecar.proxy.overflow import OverflowRoute
from sidecar.proxy.pool import Pool
from sidecar.proxy.tokenizers import Tokenizers
from sidecar.proxy.usage_policy import UsagePolicy
from sidecar.scheduling.retry_budget import RetryBudget
from sidecar.stream.routes import Routes


@dataclass(kw_only=True)
class Services:
    config: Config
    clock: Clock
    observers: Observers
    tracker: Tracker
    gate: Gate
    routes: Routes
    pools: dict[str, Pool]
    overflow: OverflowRoute | None
    admission: AdmissionQueue
    tokenizers: Tokenizers
    usage: UsagePolicy
    origins: AllowedOrigins = field(default_factory=AllowedOrigins)
    retry_budget: RetryBudget = field(default_factory=RetryBudget)
    draining: bool = False
    # Large bodies are decoded one at a time, because the decoded copy is outside the budget.
    decoding: asyncio.Lock = field(default_factory=asyncio.Lock)
