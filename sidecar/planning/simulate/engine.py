"""Simulates one replica.

All that decode move at the same pace, so there is no event for a token. One count of steps runs
for the whole batch, and a request ends when the count reaches its own mark. The pace changes only
when the batch does, or when a pass of prefill begins or ends.
"""

import itertools
import math
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable
from heapq import heappop, heappush

from sidecar.planning.simulate.events import Events
from sidecar.planning.simulate.model import EngineModel
from sidecar.planning.simulate.noise import Noise
from sidecar.planning.simulate.request import Request

Handler = Callable[[Request], None]
_NO_TIME = 1e-12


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
        # While a pass of prefill runs: the time of each of its steps.
        self._pass_step_s: float | None = None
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
        else:
            self._start(request)

    def cancel(self, request: Request) -> None:
        if request.work_began_at is None:
            del self.waiting[request]
        else:
            self._to_prefill.pop(request, None)
            self._leave(request)
            self._set_pace()
        self._admit()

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
        request.prefill_s = model.prefill_time(row.input_tokens, cached) * next(self._noise.prefill)
        if model.prefill_batch_tokens is None:
            self._events.at(now + request.prefill_s, self._prefilled, [request])
            return
        self._to_prefill[request] = None
        if self._pass_step_s is None and len(self._to_prefill) == 1:
            # As an event, so that all that start at this moment share the pass.
            self._events.at(now, self._begin_pass, model.prefill_batch_tokens)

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

    def _begin_pass(self, batch_tokens: int) -> None:
        if self._pass_step_s is not None or not self._to_prefill:
            return
        taken: list[Request] = []
        tokens = seconds = 0.0
        while self._to_prefill:
            request = next(iter(self._to_prefill))
            if taken and tokens + request.uncached_tokens > batch_tokens:
                break
            del self._to_prefill[request]
            taken.append(request)
            tokens += request.uncached_tokens
            seconds += request.prefill_s
        steps = math.ceil(tokens / batch_tokens) or 1
        if self._batch:
            seconds += steps * self._model.step_time(self._batch, self._context)
        self._pass_step_s = seconds / steps
        self._events.at(self._events.now + seconds, self._prefilled, taken)
        self._set_pace()

    def _prefilled(self, requests: list[Request]) -> None:
        self._count_steps()
        self._pass_step_s = None
        for request in requests:
            if request.ended:
                continue
            row = request.call.row
            request.output_began_at, request.decoding_since = self._events.now, self._pace + 1
            self._batch += 1
            self._context += row.input_tokens + row.output_tokens / 2
            steps = (row.output_tokens - 1) * next(self._noise.decode)
            heappush(self._marks, (self._steps + steps, next(self._order), request))
        if self._to_prefill:
            self._begin_pass(self._model.prefill_batch_tokens or 1)
        else:
            self._set_pace()
        for request in requests:
            if not request.ended:
                self._on_output(request)

    def _count_steps(self) -> None:
        now = self._events.now
        self._steps += (now - self._steps_at) / self._step_s
        self._steps_at = now

    def _set_pace(self) -> None:
        self._count_steps()
        self._pace += 1
        marks, slow = self._marks, self._slow_paces
        if not self._batch:
            self._steps, self._step_s = 0.0, math.inf
            marks.clear()
            slow.clear()
            return
        step_s = self._pass_step_s or self._model.step_time(self._batch, self._context)
        self._step_s = step_s = step_s or _NO_TIME
        while slow and slow[-1][1] <= step_s:
            slow.pop()
        slow.append((self._pace, step_s))
        while marks[0][2].decoding_since is None:
            heappop(marks)
        left = marks[0][0] - self._steps
        self._events.at(self._steps_at + (left * step_s if left > 0 else 0), self._end, self._pace)

    def _end(self, pace: int) -> None:
        if pace != self._pace:
            return
        request = heappop(self._marks)[2]
        if request.call.row.output_tokens > 1:
            since = bisect_left(self._slow_paces, (request.decoding_since or 0, 0.0))
            request.longest_gap = self._slow_paces[since][1]
        self._leave(request)
        self._set_pace()
        if self.waiting:
            self._admit()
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
