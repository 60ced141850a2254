"""Simulates one replica.

All that decode move at the same pace, so there is no event for a token. One count of steps runs
for the whole batch, and a request ends when the count reaches its own mark. The pace changes only
when the batch does, or when a pass of prefill begins or ends. Where prompts share the batch's
steps, a pass begins only between two of them.
"""

import itertools
import math
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple, Self

import numpy as np

from sidecar.planning.simulate.events import Events
from sidecar.planning.simulate.model import EngineModel
from sidecar.planning.simulate.request import Request

Handler = Callable[[Request], None]
_NO_TIME = 1e-12
_DRAWN_AT_ONCE = 1024


class Noise(NamedTuple):
    """Endless factors for the model's times, with a mean of 1, from a gamma distribution."""

    prefill: Iterator[float]
    decode: Iterator[float]

    @classmethod
    def of(cls, model: EngineModel, seed: int) -> Self:
        prefill, decode = np.random.default_rng(seed).spawn(2)
        return cls(_factors(model.prefill_noise, prefill), _factors(model.decode_noise, decode))


def _factors(spread: float, random: np.random.Generator) -> Iterator[float]:
    if not spread:
        return itertools.repeat(1.0)
    draws = (
        random.gamma(spread**-2, spread**2, _DRAWN_AT_ONCE).tolist() for _ in itertools.count()
    )
    return itertools.chain.from_iterable(draws)


class SimulatedEngine:
    def __init__(
        self, model: EngineModel, events: Events, noise: Noise, output: Handler, done: Handler
    ) -> None:
        self.waiting: OrderedDict[Request, None] = OrderedDict()
        self.running = 0
        self._model, self._events, self._noise = model, events, noise
        self._on_output, self._on_done = output, done
        self._kv_free = model.kv_tokens or math.inf
        self._to_prefill: OrderedDict[Request, None] = OrderedDict()
        # The prompts being read, the count at which they will be done, and the time of each step.
        self._pass: list[Request] = []
        self._pass_ends = self._pass_step_s = 0.0
        self._batch = 0
        self._context = 0.0
        self._steps = self._steps_at = 0.0
        self._step_s = math.inf
        self._marks: list[tuple[float, int, Request]] = []
        self._order = itertools.count()
        self._pace = 0
        # Each pace that was slower than all since, so the slowest since any moment is at hand.
        self._slow_paces: list[tuple[int, float]] = []

    def submit(self, request: Request) -> None:
        if self.waiting or not self._has_room(request):
            self.waiting[request] = None
            return
        self._start(request)
        if len(self._to_prefill) == 1 and not self._pass:
            self._count_steps()
            self._set_pace()

    def cancel(self, request: Request) -> None:
        if request.work_began_at is None:
            del self.waiting[request]
        else:
            self._to_prefill.pop(request, None)
            self._leave(request)
        self._admit()
        self._count_steps()
        self._set_pace()

    def _has_room(self, request: Request) -> bool:
        # One that is larger than the whole cache runs alone.
        row = request.call.row
        return not self.running or (
            self.running < self._model.slots
            and row.input_tokens + row.output_tokens <= self._kv_free
        )

    def _admit(self) -> None:
        waiting = self.waiting
        while waiting and self._has_room(request := next(iter(waiting))):
            del waiting[request]
            self._start(request)

    def _start(self, request: Request) -> None:
        model, row, now = self._model, request.call.row, self._events.now
        self.running += 1
        self._kv_free -= row.input_tokens + row.output_tokens
        request.begin_work(now)
        if model.service_s is not None:
            self._events.at(now, self._serve_in_fixed_time, request)
            return
        cached: float | None = row.cached_tokens
        if cached is None:
            likely = max(model.cached_base_tokens, row.shared_tokens * model.prefix_hit_ratio)
            cached = min(likely, row.input_tokens - 1)
        request.uncached_tokens = row.input_tokens - cached
        # A new request always has a token to read. One with none was already decoding.
        if request.uncached_tokens:
            usual_s = model.prefill_time(row.input_tokens, cached)
            request.prefill_s = usual_s * next(self._noise.prefill)
        if model.prefill_batch_tokens is None:
            self._events.at(now + request.prefill_s, self._prefilled_apart, request)
        else:
            self._to_prefill[request] = None

    def _serve_in_fixed_time(self, request: Request) -> None:
        if not request.ended:
            request.output_began_at = now = self._events.now
            self._on_output(request)
            seconds = (self._model.service_s or 0) * next(self._noise.decode)
            self._events.at(now + seconds, self._served_in_fixed_time, request)

    def _served_in_fixed_time(self, request: Request) -> None:
        if not request.ended:
            self._leave(request)
            self._admit()
            self._on_done(request)

    def _prefilled_apart(self, request: Request) -> None:
        if not request.ended:
            self._count_steps()
            self._join_batch(request)
            self._set_pace()
            self._on_output(request)

    def _begin_pass(self, batch_tokens: int) -> None:
        """The steps that the first prompt needs. What they have room for goes to the next."""
        model, waiting, seconds = self._model, self._to_prefill, 0.0
        steps = math.ceil(next(iter(waiting)).uncached_tokens / batch_tokens) or 1
        room = float(steps * batch_tokens)
        while waiting:
            request = next(iter(waiting))
            if request.uncached_tokens > room:
                part_s = request.prefill_s * room / request.uncached_tokens
                request.uncached_tokens -= room
                request.prefill_s -= part_s
                seconds += part_s
                break
            del waiting[request]
            room -= request.uncached_tokens
            seconds += max(0.0, request.prefill_s + model.prefill_joined_s * bool(self._pass))
            self._pass.append(request)
        self._pass_ends, self._pass_step_s = self._steps + steps, seconds / steps
        if self._batch:
            self._pass_step_s += model.step_share * model.step_time(self._batch, self._context)

    def _join_batch(self, request: Request) -> None:
        row = request.call.row
        request.output_began_at, request.decoding_since = self._events.now, self._pace + 1
        self._batch += 1
        self._context += row.input_tokens + row.output_tokens / 2
        steps = (row.output_tokens - 1) * next(self._noise.decode)
        steps = steps if self._model.prefill_batch_tokens is None else round(steps)
        heappush(self._marks, (self._steps + steps, next(self._order), request))

    def _count_steps(self) -> None:
        now = self._events.now
        self._steps += (now - self._steps_at) / self._step_s
        self._steps_at = now

    def _set_pace(self) -> None:
        """Until the next count at which something happens. The count must be up to date."""
        self._pace += 1
        marks, slow = self._marks, self._slow_paces
        if not self._batch:
            marks.clear()
            slow.clear()
            self._steps = self._steps if self._pass else 0.0
        stop = math.ceil(self._steps) if self._to_prefill else math.inf
        if not self._pass and stop == self._steps:
            self._begin_pass(self._model.prefill_batch_tokens or 1)
        if self._pass:
            step_s, stop = self._pass_step_s, self._pass_ends
        elif self._batch:
            step_s = self._model.step_time(self._batch, self._context)
        else:
            self._step_s = math.inf
            return
        self._step_s = step_s = step_s or _NO_TIME
        if self._batch:
            while slow and slow[-1][1] <= step_s:
                slow.pop()
            slow.append((self._pace, step_s))
            while marks[0][2].decoding_since is None:
                heappop(marks)
            stop = min(stop, marks[0][0])
        moment = self._steps_at + max(0.0, stop - self._steps) * step_s
        self._events.at(moment, self._stop, (self._pace, stop))

    def _stop(self, pace_and_count: tuple[int, float]) -> None:
        if pace_and_count[0] != self._pace:
            return
        self._steps, self._steps_at = pace_and_count[1], self._events.now
        read, done, marks = [], [], self._marks
        if self._pass and self._pass_ends <= self._steps:
            read, self._pass = [request for request in self._pass if not request.ended], []
            for request in read:
                self._join_batch(request)
        while marks and marks[0][0] <= self._steps:
            request = heappop(marks)[2]
            if request.decoding_since is not None:
                since = bisect_left(self._slow_paces, (request.decoding_since, 0.0))
                if request.call.row.output_tokens > 1 and since < len(self._slow_paces):
                    request.longest_gap = self._slow_paces[since][1]
                self._leave(request)
                done.append(request)
        self._admit()
        self._set_pace()
        for request in read:
            self._on_output(request)
        for request in done:
            self._on_done(request)

    def _leave(self, request: Request) -> None:
        row = request.call.row
        self.running -= 1
        self._kv_free += row.input_tokens + row.output_tokens
        if request.decoding_since is not None:
            request.decoding_since = None
            self._batch -= 1
            self._context -= row.input_tokens + row.output_tokens / 2


def unloaded(model: EngineModel, request: Request) -> tuple[float, float]:
    """Its prefill and its decoding on a replica that does nothing else."""
    if model.service_s is not None:
        return 0.0, model.service_s
    row = request.call.row
    step_s = model.step_time(1, row.input_tokens + row.output_tokens / 2)
    return model.prefill_time(row.input_tokens), step_s * (row.output_tokens - 1)
