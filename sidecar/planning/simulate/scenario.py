"""A scenario: the deployment to simulate, and any changes to the demand."""

from collections.abc import Callable
from datetime import date
from typing import Protocol, Self

import msgspec
from msgspec.structs import replace

from sidecar.config import Config, UpstreamUrl
from sidecar.config.schema import DataBoundary, Overflow, Price
from sidecar.config.values import Delay, OptionalText
from sidecar.planning.errors import InputError
from sidecar.planning.replay.schedule import MAX_RETRIES


class PlanError(InputError):
    """The trace, the model or the scenario cannot be simulated."""


class ScalingSignal(msgspec.Struct, frozen=True, kw_only=True):
    """The replica and request counts that a scaling controller is given."""

    # Seconds from the first arrival.
    at: float
    ready: int
    starting: int
    draining: int
    # Requests now: at work in an engine, in the sidecar's queue, and in an engine's queue.
    running: int
    queued: int
    engine_queued: int
    # Requests since its last look, retries included.
    arrived: int
    retries: int = 0
    shed: int
    served: int
    # Seconds that those served spent at work in an engine, in all.
    served_work_s: float


class Controller(Protocol):
    @property
    def interval_s(self) -> float: ...

    def desired(self, load: ScalingSignal) -> int:
        """How many replicas should be ready or starting."""


class Scenario(msgspec.Struct, frozen=True, kw_only=True):
    # Its classes, admission and overflow count. Its upstreams do not.
    config: Config
    # Ready at the start, but for those that are down throughout, which are still paid for.
    replicas: int = 1
    down: int = 0
    # Called once for each run, so that a controller may keep state.
    controller: Callable[[], Controller] | None = None

    # This many times the jobs, over the same period.
    demand: float = 1.0
    input_scale: float = 1.0
    # These classes' jobs are moved to the quietest times.
    off_peak: tuple[str, ...] = ()
    # For clients whose patience the trace does not give. It starts again with each retry.
    patience_s: float | None = None
    client_retries: int = MAX_RETRIES

    @property
    def working(self) -> int:
        return self.replicas - self.down

    def but(self, **changes: object) -> Self:
        return replace(self, **changes)

    def with_admission(self, **changes: object) -> Self:
        admission = replace(self.config.admission, **changes)
        return self.but(config=replace(self.config, admission=admission))

    def without_overflow(self) -> Self:
        return self.but(config=replace(self.config, overflow=None))

    def with_overflow(self, after_s: float, slots: int) -> Self:
        """A configured overflow keeps its boundary and its limit. Another takes any request.

        Only a request in the sidecar's queue can overflow, so `slots` is the limit if none is set.
        """
        config = self.config
        overflow = config.overflow or Overflow(
            # Nothing is ever sent there, and this price is never read.
            url=UpstreamUrl.parse("http://overflow.invalid"),
            price=Price(
                input_per_million=0,
                output_per_million=0,
                currency=OptionalText("none"),
                as_of=date.min,
            ),
            when_wait_exceeds=Delay(after_s),
            data_boundary=DataBoundary(classes=list(config.classes), tenants="any"),
            models={},
            reviewed_as_substitute=False,
        )
        overflow = replace(overflow, when_wait_exceeds=Delay(after_s))
        limit = config.admission.max_concurrency or slots
        changed = self.but(config=replace(config, overflow=overflow))
        return changed.with_admission(max_concurrency=limit)
