"""The timing model: slots, a FIFO queue, prefill and decode steps. It knows nothing of HTTP.

A job is in exactly one of four places: unread by a frozen core, waiting, running with a prefill
timer, or running in the decoding batch. Its first token comes when its prefill ends, and one more
with each step after that. One timer drives the whole batch, and none is set while nothing can move.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sidecar.clock import Clock, Timer
from sidecar.demo.engine_settings import EngineSettings
from sidecar.demo.engine_truth import Truth

BLOCK_TOKENS = 16  # vLLM's default block size
_ONE_TOKEN = 1 - 1e-9  # ten credits of 0.1 add up to just under 1


@dataclass(slots=True, eq=False)
class EngineJob:
    """The model reads the prompt's size from `truth`, and writes its progress there."""

    truth: Truth
    length: int
    on_token: Callable[[int], None]
    on_done: Callable[[], None]
    blocks: Sequence[int] = ()
    frozen: bool = False
    slowdown: float = 1.0
    credit: float = 0.0
    queued_at: float = 0.0
    prefill_timer: Timer | None = None

    @property
    def kv_tokens(self) -> int:
        return self.truth.input_tokens + self.truth.output_tokens


@dataclass(slots=True)
class EngineCounters:
    prompt_tokens: int = 0
    generated_tokens: int = 0
    prefix_queries: int = 0
    prefix_hits: int = 0
    preemptions: int = 0
    rejections: int = 0


class TimingModel:
    def __init__(self, settings: EngineSettings, clock: Clock) -> None:
        self.settings = settings
        self.totals = EngineCounters()
        self.core_frozen = False
        self._clock = clock
        # Dicts as ordered sets: a client can leave from anywhere in a long queue.
        self._waiting: OrderedDict[EngineJob, None] = OrderedDict()
        self._unread: dict[EngineJob, None] = {}
        self._running: dict[EngineJob, None] = {}
        self._decoding: dict[EngineJob, None] = {}
        self._prefix_cache: OrderedDict[int, None] = OrderedDict()
        self._kv_used = 0
        self._step_timer: Timer | None = None
        self._step_due = 0.0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def kv_usage(self) -> float:
        return min(1.0, self._kv_used / self.settings.kv_capacity)

    def submit(self, job: EngineJob) -> bool:
        """Start or queue the job; False if the queue is full. No callback runs before return."""
        job.queued_at = self._clock.now()
        if self.core_frozen:
            self._unread[job] = None
        elif not self._waiting and self._has_room(job):
            self._start(job, job.queued_at)
        elif self.settings.max_queue is None or self.waiting < self.settings.max_queue:
            self._waiting[job] = None
        else:
            self.totals.rejections += 1
            return False
        return True

    def cancel(self, job: EngineJob) -> None:
        """Stop work on a job wherever it is. A job that has ended is left alone."""
        self._remove(job)
        self._admit()

    def clear(self) -> None:
        for job in (*self._unread, *self._waiting, *self._running):
            self._remove(job)

    def wake(self) -> None:
        """Act on new settings, or on a job that has thawed."""
        if not self.core_frozen:
            for job in self._unread:
                # As in vLLM, the queue time starts only when the core reads the request.
                job.queued_at = self._clock.now()
                self._waiting[job] = None
            self._unread.clear()
        self._admit()
        self._keep_stepping(self._clock.now())

    def _has_room(self, job: EngineJob) -> bool:
        # A job larger than the whole cache runs alone, or it would block the queue for ever.
        return not self._running or (
            self.running < self.settings.slots
            and self._kv_used + job.kv_tokens <= self.settings.kv_capacity
        )

    def _admit(self) -> None:
        if self.core_frozen:
            return
        while self._waiting and self._has_room(job := next(iter(self._waiting))):
            del self._waiting[job]
            self._start(job, self._clock.now())

    def _start(self, job: EngineJob, now: float) -> None:
        truth, settings = job.truth, self.settings
        cached = self._cached_tokens(job)
        if truth.started_at is None:
            truth.started_at = now
            truth.queue_s = now - job.queued_at
            truth.cached_tokens = cached
            self.totals.prompt_tokens += truth.input_tokens
            if settings.prefix_cache_tokens:
                self.totals.prefix_queries += truth.input_tokens
                self.totals.prefix_hits += cached
        self._running[job] = None
        self._kv_used += job.kv_tokens
        prefill_s = settings.prefill_base_s + (job.kv_tokens - cached) / settings.prefill_rate
        job.prefill_timer = self._clock.call_later(
            prefill_s * job.slowdown, lambda: self._end_prefill(job)
        )

    def _cached_tokens(self, job: EngineJob) -> int:
        blocks = 0
        while blocks < len(job.blocks) and job.blocks[blocks] in self._prefix_cache:
            blocks += 1
        return blocks * BLOCK_TOKENS

    def _cache_prompt(self, job: EngineJob) -> None:
        # Last block first, so that eviction takes a prompt's tail before its shared head.
        for block in reversed(job.blocks):
            self._prefix_cache[block] = None
            self._prefix_cache.move_to_end(block)
        while len(self._prefix_cache) * BLOCK_TOKENS > self.settings.prefix_cache_tokens:
            self._prefix_cache.popitem(last=False)

    def _end_prefill(self, job: EngineJob) -> None:
        job.prefill_timer = None
        self._cache_prompt(job)
        self._decoding[job] = None
        if not job.frozen:
            self._advance(job)
        self._keep_stepping(self._clock.now())

    def _keep_stepping(self, since: float) -> None:
        if self._step_timer is not None or all(job.frozen for job in self._decoding):
            return
        settings, now = self.settings, self._clock.now()
        step_s = settings.step_s + settings.step_per_request_s * (len(self._decoding) - 1)
        # Counted from when the last step was due, so lateness does not add up. After a stall of
        # more than a step the lost time is written off, as catching up would send a burst.
        self._step_due = max(since + step_s, now)
        self._step_timer = self._clock.call_later(self._step_due - now, self._step)

    def _step(self) -> None:
        self._step_timer = None
        for job in tuple(self._decoding):
            if not job.frozen:
                job.credit += 1 / job.slowdown
                if job.credit >= _ONE_TOKEN:
                    job.credit -= 1
                    self._advance(job)
        while self._kv_used > self.settings.kv_capacity and self.running > 1:
            self._preempt(next(reversed(self._running)))
        self._keep_stepping(self._step_due)

    def _advance(self, job: EngineJob) -> None:
        truth = job.truth
        index = truth.output_tokens
        if index == 0 and truth.started_at is not None:
            truth.prefill_s = self._clock.now() - truth.started_at
        if index < job.length:
            truth.output_tokens = index + 1
            self._kv_used += 1
            self.totals.generated_tokens += 1
            job.on_token(index)
        if truth.output_tokens == job.length:
            self.cancel(job)
            job.on_done()

    def _preempt(self, job: EngineJob) -> None:
        """As in vLLM, the newest job goes to the head of the queue and is prefilled again."""
        self._remove(job)
        self._waiting[job] = None
        self._waiting.move_to_end(job, last=False)
        job.truth.preemptions += 1
        self.totals.preemptions += 1

    def _remove(self, job: EngineJob) -> None:
        self._unread.pop(job, None)
        if job in self._waiting:
            del self._waiting[job]
            if job.truth.queue_s is None:
                job.truth.queue_s = self._clock.now() - job.queued_at
        elif job in self._running:
            del self._running[job]
            self._decoding.pop(job, None)
            self._kv_used -= job.kv_tokens
            if job.prefill_timer is not None:
                job.prefill_timer.cancel()
                job.prefill_timer = None
            if not self._decoding and self._step_timer is not None:
                self._step_timer.cancel()
                self._step_timer = None
