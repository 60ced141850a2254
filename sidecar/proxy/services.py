"""What every exchange shares."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Observers
from sidecar.proxy.admission import AdmissionQueue
from sidecar.proxy.cors import AllowedOrigins
from sidecar.proxy.gate import Gate
from sidecar.proxy.overflow import OverflowRoute
from sidecar.proxy.tokenizers import Tokenizers
from sidecar.proxy.upstream import Pool
from sidecar.proxy.usage_policy import UsagePolicy
from sidecar.scheduling.retry_budget import RetryBudget
from sidecar.scheduling.scheduler import Scheduler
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
    scheduler: Scheduler
    requeued_statuses: frozenset[int]
    tokenizers: Tokenizers
    usage: UsagePolicy
    read_model_lists: Callable[[], Awaitable[None]]
    origins: AllowedOrigins = field(default_factory=AllowedOrigins)
    retry_budget: RetryBudget = field(default_factory=RetryBudget)
    draining: bool = False
    # Of the bodies of ended exchanges.
    request_bytes: int = 0
    response_bytes: int = 0
    # Large bodies are decoded one at a time, because the decoded copy is outside the budget.
    decoding: asyncio.Lock = field(default_factory=asyncio.Lock)
