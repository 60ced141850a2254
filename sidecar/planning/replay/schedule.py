"""What a run sends, and when. The simulator's clients follow the same rules."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from sidecar.planning.errors import InputError

# A run keeps all its records in memory.
MAX_CALLS = 1_000_000
# As in the OpenAI and Anthropic SDKs.
MAX_RETRIES, _FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 2, 0.5, 8.0


class ReplayError(InputError):
    """The trace or the flags cannot be replayed."""


class ScheduledCall(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    class_name: str
    input_tokens: int
    output_tokens: int
    stream: bool = True
    # The prompt's shared parts: an id that is equal where the text is, and the token it ends at.
    prefix: tuple[tuple[int, int], ...] = ()
    deadline_s: float | None = None
    # How long the client waits for usable output.
    patience_s: float | None = None
    # Its patience was an SDK's timeout, which starts again with each retry.
    retries_on_timeout: bool = False
    # It is due `gap_s` after the job's calls at these places have ended. If there are none, it
    # is due that long after the call before it was.
    waits_for: tuple[int, ...] = ()
    gap_s: float = 0.0


class Job(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    # Seconds from the start of the run.
    at: float
    calls: tuple[ScheduledCall, ...]
    # The trace's name for it. The target is sent a number instead.
    task: str | None = None
    task_deadline_s: float | None = None
    # Numbered from 0, so that the trace's own names go nowhere.
    tenant: int | None = None


@dataclass(frozen=True, kw_only=True)
class Schedule:
    # In order of `at`.
    jobs: Sequence[Job]
    # If set, this many clients each take the next job when their last ends, whatever its `at`.
    concurrency: int | None = None
    # The traffic was drawn from a workload, and not observed.
    assumed: bool = False
    # The models whose tokenizers counted the lengths, commonest first. None is an unknown one.
    counted_by: tuple[str | None, ...] = (None,)
    notes: tuple[str, ...] = ()

    def calls(self) -> Iterator[ScheduledCall]:
        return (call for job in self.jobs for call in job.calls)

    def lengths_assumed_for(self, model: str) -> bool:
        return self.assumed or self.counted_by != (model,)


def backoff_s(retries: int, uniform: Callable[[float, float], float]) -> float:
    """How long a client pauses, after so many retries, if it is not told."""
    return min(_FIRST_BACKOFF_S * 2.0**retries, _LONGEST_BACKOFF_S) * uniform(0.75, 1)


def waits_of(spans: Iterable[tuple[float, float]]) -> Iterator[tuple[tuple[int, ...], float]]:
    """Each call's `waits_for` and `gap_s`, from when a job's calls began and ended in the trace.

    Calls that overlapped there do so again. Only those that had ended hold a call up.
    """
    running: list[tuple[float, int]] = []
    since = None
    for place, (made, ended) in enumerate(spans):
        waits_for = []
        while running and running[0][0] <= made:
            since, earlier = heapq.heappop(running)
            waits_for.append(earlier)
        yield tuple(waits_for), 0.0 if since is None else made - since
        since = made
        heapq.heappush(running, (ended, place))
