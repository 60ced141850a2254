"""What the monitor saw in one step of a few seconds. The journal keeps these."""

from typing import Literal

import msgspec

from sidecar.record import Cause

STEP_SECONDS = 5.0


class _Seen(msgspec.Struct, omit_defaults=True, gc=False):
    pass


class GroupSeen(_Seen):
    """The requests of one class or team."""

    # At the end of the step: all of them, and those that are past a target and still waiting.
    in_flight: int = 0
    overdue: int = 0
    # In the step. One that failed was refused, cut or given an error, or gave up while it waited.
    became_late: int = 0
    failed: int = 0
    # It had its first token, or its whole reply, and was not late.
    served: int = 0
    # It ended with a wait that is not known, or with nothing usable.
    in_doubt: int = 0


class ClassSeen(GroupSeen):
    goal: float = 0.95
    longest_wait_s: float = 0.0
    # In the sidecar's queue.
    queued: int = 0


class TeamSeen(GroupSeen):
    first_attempts: int = 0
    retries: int = 0
    # Of the first attempts, by the sidecar's estimate. The squares give the spread.
    input_tokens: int = 0
    input_squares: int = 0
    # The limits on output that the first attempts set, and how many set one.
    allowed_tokens: int = 0
    with_limit: int = 0
    completed: int = 0
    output_tokens: int = 0
    output_squares: int = 0
    # Among the failed: those that the engine answered with an error, or turned away.
    errors: int = 0


class Size(_Seen):
    """Of a request that shows nothing until it ends."""

    seconds: float = 0.0
    input_tokens: int = 0
    # 0 if it set no limit.
    allowed_tokens: int = 0
    has_no_limit: bool = False


class EngineSeen(_Seen):
    # `starting` is down, and not yet seen ready by this process.
    state: Literal["ready", "down", "loading", "starting"] = "ready"
    # How long it has been other than ready, or loading a model on demand.
    unready_s: float = 0.0
    loading_s: float = 0.0
    # The longest that it has taken to load since this process began.
    longest_load_s: float = 0.0
    restarts: int = 0
    loads: int = 0
    limit: int | None = None
    limit_by_operator: bool = False
    # It is not ready, and has a model that no ready engine has. So many requests wait for it.
    is_needed: bool = False
    awaited_by: int = 0

    held: int = 0
    # Those among the held that have had output.
    streaming: int = 0
    sent: int = 0
    completed: int = 0
    abandoned: int = 0
    # Events of streams, and tokens of whole replies.
    output: int = 0
    # Between the events of streams.
    gaps: int = 0
    gap_s: float = 0.0
    # The most of each, among the requests that completed.
    largest: Size | None = None

    # How long it has held requests since its last sign of work.
    silent_s: float = 0.0
    # The engine's own metrics stand still, or do not answer.
    probed_stalled: bool = False
    # The request that it has held for longest must be running. This is its age and size if it
    # shows nothing until it ends, and otherwise how long prompts may yet keep the engine silent.
    oldest: Size | None = None
    prefill_s: float = 0.0

    # From its own metrics: how many it runs, and how many it has that the sidecar did not send.
    running: int = 0
    others: int = 0
    kv_cache: float = 0.0


class Observation(_Seen):
    # When the step ended, in seconds since the epoch.
    at: float
    seconds: float
    # The first of a process.
    is_first: bool = False
    classes: dict[str, ClassSeen] = {}
    teams: dict[str, TeamSeen] = {}
    engines: dict[str, EngineSeen] = {}
    # By class.
    held: dict[str, Literal["pause", "stopping_rule"]] = {}
    # By class, the upstreams whose drain is the pause that holds it.
    drained: dict[str, list[str]] = {}
    failures: dict[Cause, int] = {}
    # The longest that the sidecar itself kept anything waiting.
    own_delay_s: float = 0.0
    gpu: Literal["fault", "throttled"] | None = None

    @property
    def has_outage(self) -> bool:
        """Whether some model, or every one, has no engine. Drained engines are not listed."""
        engines = self.engines.values()
        is_total = bool(engines) and all(engine.state != "ready" for engine in engines)
        return is_total or any(engine.is_needed for engine in engines)

    @property
    def in_flight(self) -> int:
        return sum(each.in_flight for each in self.classes.values())
