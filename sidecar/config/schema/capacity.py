"""Settings that decide how many requests run, who waits, and who is tried again."""

from typing import Annotated, Literal

from msgspec import Meta, field

from sidecar.config.schema.section import Concurrency, ConfigSection, Count, CountOrZero
from sidecar.config.schema.traffic import RequestClass
from sidecar.config.values import Delay, Duration, Size

_SHORTEST_DEFAULT_MAX_WAIT = 5 * 60.0


class AutoRange(ConfigSection, frozen=True, kw_only=True):
    least: Count = field(default=1, name="min")
    """The limit never falls below this."""
    start: Count = 4
    """The limit starts here, and doubles until a queue forms inside the engine. If nothing streams,
    each step takes a reading of the engine's metrics, so start higher for a large engine."""
    most: Count = field(default=1024, name="max")
    """The limit never rises above this. `auto` does not look at the speed of decoding, so set this
    if a full batch is too slow for your users."""


class Admission(ConfigSection, frozen=True, kw_only=True):
    max_concurrency: Concurrency = None
    """This many requests may run at once on each upstream, and the rest wait in the sidecar. Use
    the number that the engine runs in parallel, or `auto` to have it found. Unset, the sidecar only
    observes, and requests wait inside the engine."""
    auto: AutoRange = AutoRange()
    """These bound the limit that `max_concurrency: auto` finds."""
    policy: Literal["fifo", "priority", "deadline"] = "priority"
    """The queue serves the highest class first (`priority`), the earliest arrival (`fifo`), or the
    earliest `X-Sidecar-Deadline` (`deadline`). A request with no deadline is due at its class's
    `completion` target, or else its `max_wait`."""
    ageing: Duration | None = Duration(30)
    """Under `priority`, a class that has waited this long without a slot takes the next one. At
    most one slot in four goes that way, so an old backlog cannot take over."""
    fair_share: bool | None = None
    """Within a class, the next slot goes to the team that has had the least slot time for its
    weight. Unset, this is on only under `priority`, because the other two policies promise an exact
    order."""
    max_queue: CountOrZero = 1000
    """This many requests may be queued. Past it one is refused with a 429, from the lowest
    class."""
    max_queue_bytes: Size = Size(256 * 2**20)
    """The bodies of queued requests may add up to this. Past it one is refused in the same way."""
    max_wait: Duration | None = None
    """A request that has been queued for this long gets a 429, or a 503 if no upstream is ready.
    Unset, a class may wait until one of its targets could no longer be met, and at least 5 minutes.
    That is an hour for `batch`, and 5 minutes for the other default classes."""
    refuse_late: bool = False
    """A request gets a 429 at once if its predicted wait and service would take it past its
    deadline."""
    hold_while_unready: bool | None = None
    """Requests wait in the queue while no upstream is ready, as during a restart or a model load.
    Unset, this is on when there is a concurrency limit or several upstreams."""

    def max_wait_of(self, settings: RequestClass) -> float:
        """Unless it is set, until waiting alone would miss a target, and at least 5 minutes."""
        if given := settings.max_wait or self.max_wait:
            return given
        targets = settings.targets
        missable = targets.wait, targets.first_token, targets.first_usable, targets.completion
        nearest = min(filter(None, missable), default=settings.task_completion)
        return max(nearest or 0, _SHORTEST_DEFAULT_MAX_WAIT)

    def due_within(self, settings: RequestClass) -> float:
        """What the `deadline` policy allows a request that names no deadline."""
        return settings.targets.completion or self.max_wait_of(settings)


class Retries(ConfigSection, frozen=True, kw_only=True):
    max_retries: CountOrZero = 0
    """A request is sent again up to this many times after a failed connection or a status of 429,
    502, 503, 504 or 529, provided that its client has been sent nothing."""
    budget: Annotated[float, Meta(ge=0, le=1)] = 0.1
    """In any minute, retries are at most this share of the requests that arrived, plus 3, so that
    they cannot multiply an overload. Past that the client gets the engine's error."""
    backoff: Delay = Delay(0.25)
    """Unless another upstream is ready, a retry waits for between half of this and all of it,
    doubling each time. It waits for the engine's `Retry-After` if that is longer."""


class Autoscaling(ConfigSection, frozen=True, kw_only=True):
    slots: Count | None = None
    """One replica serves this many requests at once while meeting your targets, which `sidecar
    ramp` measures. Unset, it is the lower of the concurrency limit and the most that the engine has
    run, once a queue has been seen there."""
    headroom: Annotated[float, Meta(ge=0, le=10)] = 0.25
    """This share of the load is added to it as spare capacity."""
    min_replicas: Count = 1
    """The rule never asks for fewer replicas than this."""
    cold_start: Delay | None = None
    """A new replica takes this long from being asked for until it is ready. Unset, it is the
    engine's measured start, or 0. Set it, because a sidecar cannot see the wait for a node or an
    image."""
