"""Splits the time before a request's output into waiting inside the engine and work.

The engine's own report is used where there is one. Otherwise a stream that had nobody to wait for
did not wait, and any other waited for its time to first token less the prefill that has been
learned. `whole_replies` has the requests that do not stream.
"""

from collections import OrderedDict
from typing import Protocol

import msgspec

from sidecar.config import Config
from sidecar.engine_wait.loads import OnDemandLoads
from sidecar.engine_wait.prefill import OUTLIER_FACTOR, ModelPrefill, SavedCurve
from sidecar.engine_wait.slots import SavedSlots
from sidecar.engine_wait.stream_start import likeliest_start, start_when_a_slot_was_freed
from sidecar.engine_wait.traffic import (
    NOT_A_QUEUE,
    SAME_TIME,
    EngineRequest,
    EngineTraffic,
    Gauges,
    Stalls,
)
from sidecar.engine_wait.whole_replies import RequestSize, SavedTimes, WholeReplies
from sidecar.observers import Reading, UpstreamStatus
from sidecar.record import SERVED, Outcome, TokenSource, WaitSource, ollama_name
from sidecar.stream.engine_times import NO_TIMES
from sidecar.stream.reply import Reply, Usage
from sidecar.stream.routes import Route

# A slot can be handed on this long before the end of its last response is read.
_HANDOVER = 0.05
_STREAMS_AFTER_HIDDEN_REASONING = 32
# They send a stream's role frame with its first token, even if that token is not shown.
_ENGINES_THAT_OPEN_WITH_OUTPUT = ("vllm", "sglang", "simulated")
# Seconds. A large model on a CPU takes about this long for a token, and for an image.
_SLOWEST_TOKEN = 0.02
_SLOWEST_MEDIA = 30.0
_SLOWEST_OVERHEAD = 1.0
# And on a small GPU.
_SLOW_TOKEN = 0.001
# A prefill may take this many times its prediction. Caches and busy hosts make it vary that much.
_SLOWER_THAN_PREDICTED = 4.0
# A fresh sidecar may meet a run of prompts that the engine has cached.
_SAMPLES_TO_TRUST = 16
_REMEMBERED_PREFIXES = 20_000
_MODELS_SAVED = 16
_ESTIMATED, _CANCELLED = WaitSource.ESTIMATED, Outcome.CANCELLED


class EngineWait(msgspec.Struct, frozen=True, gc=False):
    seconds: float | None
    source: WaitSource


class TimelineView(Protocol):
    """What is read here of the ledger's timeline of a request."""

    route: Route
    reply: Reply
    prefix_hashes: list[str]
    engine_request: EngineRequest | None
    outcome: Outcome | None

    @property
    def stream(self) -> bool: ...
    @property
    def generates(self) -> bool: ...
    @property
    def served_by_engine(self) -> bool: ...
    def token_counts(self) -> tuple[Usage, TokenSource]: ...


class SavedSpeed(msgspec.Struct):
    model: str | None
    prefill: dict[str, SavedCurve]
    times: SavedTimes
    slots: SavedSlots
    hides_reasoning_for: int


class _ModelSpeed:
    """What has been learned of one model's speed."""

    def __init__(self, engine: str | None) -> None:
        self.prefill: ModelPrefill | None = None
        self.whole_replies = WholeReplies(usually_one_slot=engine == "ollama")
        # How many more streams are taken to reason unseen before their first token.
        self.hides_reasoning_for = 0

    @property
    def samples(self) -> int:
        return self.whole_replies.times.count + (self.prefill.samples if self.prefill else 0)

    def saved(self, model: str | None) -> SavedSpeed:
        curves, whole = self.prefill.saved() if self.prefill else {}, self.whole_replies
        times, slots = whole.times.saved(), whole.slot_count.saved()
        return SavedSpeed(model, curves, times, slots, self.hides_reasoning_for)

    def restore(self, saved: SavedSpeed) -> None:
        if saved.prefill:
            self.prefill = ModelPrefill()
            self.prefill.restore(saved.prefill)
        self.whole_replies.times.restore(saved.times)
        self.whole_replies.slot_count.restore(saved.slots)
        self.hides_reasoning_for = saved.hides_reasoning_for


class EngineWaits:
    def __init__(self, config: Config) -> None:
        self._own_metrics_url = config.probes.engine_metrics_url is not None
        stalls = Stalls(probes_the_engine=not self._own_metrics_url)
        self.traffic = EngineTraffic(stalls, gauges_fresh_for=config.probes.interval * 2.5)
        self._models: dict[str | None, _ModelSpeed] = {}
        self._max_models = config.limits.max_models * 2
        self._engine: str | None = None
        self._opens_with_output = False
        self._seen_prefixes: OrderedDict[str, bool] = OrderedDict()
        # Only for an engine that loads models on demand, and lists them.
        self.loads: OnDemandLoads | None = None

    def note_reading(self, reading: Reading, upstream: UpstreamStatus, now: float) -> None:
        traffic, engine = self.traffic, upstream.engine
        self._engine, self._opens_with_output = engine, engine in _ENGINES_THAT_OPEN_WITH_OUTPUT
        values = {sample.name: sample.value for sample in reading.samples}
        if (waiting := values.get("engine_waiting_requests")) is not None:
            gauges = Gauges(
                waiting,
                values.get("engine_running_requests"),
                len(traffic.inside),
                values.get("engine_queue_seconds_total"),
                values.get("engine_queued_requests_total"),
            )
            traffic.note_gauges(gauges, now)
        elif slots := values.get("engine_slots"):
            traffic.note_slots(int(slots), now)
        # One step may read every prompt, but has its overhead only once.
        reading_s = sum(each.possible_prefill - _SLOWEST_OVERHEAD for each in traffic.inside)
        longest_step = reading_s + _SLOWEST_OVERHEAD if traffic.inside else 0.0
        traffic.stalls.note(reading, engine, longest_step, now)
        if reading.ok and engine == "ollama" and not self._own_metrics_url:
            self.loads = self.loads or OnDemandLoads()
            self.loads.in_memory = {ollama_name(s.labels.get("model")) for s in reading.samples}
        elif reading.ok:
            self.loads = None

    def saved_speeds(self) -> list[SavedSpeed]:
        """Of the models that are best known."""
        known = sorted(self._models.items(), key=lambda each: -each[1].samples)[:_MODELS_SAVED]
        return [model.saved(name) for name, model in known if model.samples]

    def restore_speeds(self, speeds: list[SavedSpeed]) -> None:
        for saved in speeds:
            if (model := self._model_named(saved.model)).samples <= saved.times.count:
                model.restore(saved)

    def forget_speeds(self) -> None:
        """A restarted engine may have other flags, or another model under the same name."""
        self._models.clear()
        self.traffic.slots = None

    def enter(self, timeline: TimelineView, now: float) -> EngineRequest:
        traffic, ask, model = self.traffic, timeline.reply.ask, self._model(timeline)
        hides_reasoning = ask.hides_reasoning or model.hides_reasoning_for
        repeats = self._repeats_prefix(timeline.prefix_hashes)
        predicted, possible, likely = self._expect_prefill(timeline, model.prefill, repeats, now)
        request = EngineRequest(
            traffic=traffic,
            sent_at=now,
            stream=ask.stream,
            shows_its_start=ask.stream and (self._opens_with_output or not hides_reasoning),
            ahead=len(traffic.inside),
            arrivals_before=traffic.arrivals.count,
            departures_before=traffic.departures.count,
            behind_a_prefill=bool(traffic.awaiting_prefill),
            predicted_prefill=predicted,
            possible_prefill=possible,
            likely_prefill=likely,
            repeats_prefix=repeats,
        )
        if self.loads:
            self.loads.enter(request, ask.model)
        traffic.enter(request)
        model.whole_replies.enter(request)
        return request

    def progressed(self, timeline: TimelineView) -> None:
        """A stream has had its role frame or its first token."""
        request, traffic, reply = timeline.engine_request, self.traffic, timeline.reply
        # Other servers may send the role frame at once, and then let the request queue.
        opens_with_output = reply.reasoning_hidden or self._opens_with_output
        at = (reply.opened_at if opens_with_output else None) or reply.pace.first_at
        if at is None or request is None or request not in traffic.awaiting_prefill:
            return
        # A request that had to wait for a slot gets one only when another request leaves.
        request.nobody_left = nobody_left = traffic.departures.count == request.departures_before
        readings = traffic.readings(request.sent_at, at)
        # A busy engine always has someone leaving, so there its own word has to do.
        had_room = not any(gauges.waiting for gauges in readings) and (
            nobody_left or any((gauges.running or 0) > request.ahead for gauges in readings)
        )
        alone_in_prefill = not request.behind_a_prefill and request.is_newest()
        request.uncontended = alone_in_prefill and had_room
        others_queued = any(gauges.show_other_clients for gauges in readings)
        request.waited_for_nobody = (nobody_left or had_room) and not others_queued
        traffic.prefilled(request, at)
        if self.loads:
            self.loads.answered(reply.ask.model, at)

    def recall(self, timeline: TimelineView, request: EngineRequest, now: float) -> None:
        self._depart(timeline, request, now, freed_a_place=False)

    def leave(self, timeline: TimelineView, now: float, own_delay: float) -> EngineWait | None:
        """None leaves the timeline with what it knows by itself: an upper bound, or nothing."""
        request, served = timeline.engine_request, timeline.served_by_engine
        if request is None:
            return None
        model, wait, reply = self._model(timeline), None, timeline.reply
        try:
            worked = served and timeline.outcome in SERVED
            if served and timeline.generates:
                size = _size(timeline)
                wait = self._split(timeline, request, model, size, now)
                if worked:
                    if reply.ask.stream or reply.engine_times.prefill is not None:
                        self._learn_prefill(timeline, request, model, own_delay)
                    self._learn_work(timeline, request, model.whole_replies, size, wait, now)
                    self.traffic.stalls.working(now)
            if worked and self.loads:
                self.loads.answered(reply.ask.model, now)
            return wait
        finally:
            # Even after a fault, or every later request would seem to be behind this one.
            ended_at = reply.ask.stream and reply.closed_at
            self._depart(timeline, request, ended_at or now, freed_a_place=served)

    def _repeats_prefix(self, hashes: list[str]) -> bool:
        """Whether most of this prompt was sent lately, so that the engine may have it cached."""
        seen, repeated = self._seen_prefixes, False
        for digest in hashes[-2:]:
            repeated |= seen.pop(digest, False)
            seen[digest] = True
            if len(seen) > _REMEMBERED_PREFIXES:
                seen.popitem(False)
        return repeated

    def _expect_prefill(
        self, timeline: TimelineView, learned: ModelPrefill | None, repeats: bool, now: float
    ) -> tuple[float | None, float, float]:
        """The prediction; the longest that any engine would take; and that this is likely to.

        Without those two bounds, a model load or a frozen engine would pass for a prefill.
        """
        ask, traffic = timeline.reply.ask, self.traffic
        # A body that was not read may hold anything.
        media, tokens = ask.media or timeline.route.dialect.opaque, ask.input_estimate or 0
        possible = _SLOWEST_OVERHEAD + tokens * _SLOWEST_TOKEN + media * _SLOWEST_MEDIA
        if learned is None:
            return None, possible, possible
        uncached = learned.predict(ask, repeats=False)
        likely = possible = max(possible, _SLOWEST_OVERHEAD + (uncached or 0) * OUTLIER_FACTOR)
        alone = not (traffic.inside or traffic.others_queued(now, now))
        trusted = not alone or learned.samples >= _SAMPLES_TO_TRUST
        if uncached is not None and trusted and not media:
            # All that was learned of its length may have come from the cache.
            read = tokens * _SLOW_TOKEN if alone else 0
            likely = min(possible, _SLOWEST_OVERHEAD + max(read, uncached * _SLOWER_THAN_PREDICTED))
        predicted = learned.predict(ask, repeats=True) if repeats else uncached
        return predicted, possible, likely

    def _depart(
        self, timeline: TimelineView, request: EngineRequest, at: float, *, freed_a_place: bool
    ) -> None:
        self.traffic.leave(request, at, freed_a_place=freed_a_place)
        self._model(timeline).whole_replies.leave(request, at, freed_a_place=freed_a_place)
        if self.loads:
            self.loads.leave(request, timeline.reply.ask.model, at)

    def _split(
        self,
        timeline: TimelineView,
        request: EngineRequest,
        model: _ModelSpeed,
        size: RequestSize,
        now: float,
    ) -> EngineWait | None:
        reply = timeline.reply
        stream, times = reply.ask.stream, reply.engine_times
        if request.prefilled_at is not None:
            _note_late_handover(request, request.prefilled_at)
        until = (stream and (request.prefilled_at or reply.pace.first_at)) or now
        without_output = until - request.sent_at
        stalled = self.traffic.stalls.between(request.sent_at, until)
        reported = None if times is NO_TIMES else times.wait(request.sent_at, without_output)
        if not stream:
            self.traffic.reports_whole_replies = reported is not None
        if reported is not None:
            # An engine that froze halfway through counts that as work. A long prefill looks alike.
            if stalled <= reported + (times.prefill or 0):
                return EngineWait(reported, WaitSource.REPORTED)
            return EngineWait(stalled, _ESTIMATED)
        seconds = None
        if stream:
            seconds = self._stream_wait(timeline, request, model.prefill)
        elif timeline.outcome in SERVED:
            seconds = model.whole_replies.wait(request, size, now)
        if seconds is None and not stream:
            seconds = request.sure_wait(now) or None
        if seconds is None:
            return None
        return EngineWait(min(max(seconds, stalled, times.load or 0), without_output), _ESTIMATED)

    def _stream_wait(
        self, timeline: TimelineView, request: EngineRequest, learned: ModelPrefill | None
    ) -> float | None:
        # With no output, nothing says that its prefill ever began.
        if (first_at := request.prefilled_at) is None:
            return None
        plausible = not request.cold and request.could_be_prefill(request.sent_at, first_at)
        did_not_queue = request.waited_for_nobody and plausible
        if did_not_queue and not request.behind_a_prefill:
            return 0.0
        ask, uncached = timeline.reply.ask, _uncached_tokens(timeline, request)
        prefill = learned.predict(ask, request.repeats_prefix, uncached) if learned else None
        reasoned = _includes_reasoning(timeline, request)
        if prefill is not None and not reasoned:
            return likeliest_start(request, first_at, prefill) - request.sent_at
        if did_not_queue:
            return 0.0
        start = None if reasoned else start_when_a_slot_was_freed(request, first_at)
        return None if start is None else start - request.sent_at

    def _learn_prefill(
        self, timeline: TimelineView, request: EngineRequest, model: _ModelSpeed, own_delay: float
    ) -> None:
        seconds = timeline.reply.engine_times.prefill
        if timeline.stream:
            model.hides_reasoning_for = max(0, model.hides_reasoning_for - 1)
            if _includes_reasoning(timeline, request) and not timeline.reply.ask.hides_reasoning:
                model.hides_reasoning_for = _STREAMS_AFTER_HIDDEN_REASONING
        # Until there is a better sample, one that shared its prefill with others will do.
        usable = request.uncontended or (
            request.waited_for_nobody and request.predicted_prefill is None
        )
        if seconds is None and usable and request.prefilled_at is not None:
            seconds = request.prefilled_at - request.sent_at
            if (
                request.cold
                or own_delay > seconds / 2
                or seconds > request.possible_prefill
                or _includes_reasoning(timeline, request)
            ):
                return
        if seconds is not None:
            ask, model.prefill = timeline.reply.ask, model.prefill or ModelPrefill()
            uncached = _uncached_tokens(timeline, request)
            model.prefill.learn(ask, request.repeats_prefix, uncached, seconds)

    def _learn_work(
        self,
        timeline: TimelineView,
        request: EngineRequest,
        learned: WholeReplies,
        size: RequestSize,
        wait: EngineWait | None,
        now: float,
    ) -> None:
        traffic = self.traffic
        sent_at = began_at = request.sent_at
        if wait and wait.seconds is not None:
            began_at += wait.seconds
            queued = wait.seconds > NOT_A_QUEUE and not request.cold
            if queued:  # Only if somebody left, and so let it in.
                queued = bool(traffic.departures.near(sent_at, sent_at, began_at + NOT_A_QUEUE, 1))
            sure = learned.shows_a_queue(queued=queued) or wait.source is not _ESTIMATED
            request.began_on_arrival = not queued
            traffic.note_start(request, began_at, queued=queued and sure)
        elif traffic.departures.count > request.departures_before or request.cold:
            return
        if timeline.outcome is not _CANCELLED and not traffic.stalls.between(sent_at, now):
            learned.learn(request, size, began_at, now)

    def _model(self, timeline: TimelineView) -> _ModelSpeed:
        name = timeline.reply.ask.model
        return self._models.get(name) or self._model_named(name)

    def _model_named(self, name: str | None) -> _ModelSpeed:
        models = self._models
        if name not in models:
            if len(models) >= self._max_models:
                # The least used, so that made-up names cannot push out what has been learned.
                del models[min(models, key=lambda each: models[each].whole_replies.times.count)]
            models[name] = _ModelSpeed(self._engine)
        return models[name]


def _note_late_handover(request: EngineRequest, first_at: float) -> None:
    """A response can stay open after its slot has gone to the next, and is seen to leave late."""
    sent_at = request.sent_at
    if first_at - sent_at <= SAME_TIME or not request.nobody_left:
        return
    if request.traffic.departures.near(first_at, sent_at + NOT_A_QUEUE, first_at + _HANDOVER, 1):
        request.uncontended = request.waited_for_nobody = False


def _includes_reasoning(timeline: TimelineView, request: EngineRequest) -> bool:
    """Whether hidden reasoning came before the first sign of a stream's work."""
    reply = timeline.reply
    hidden = reply.reasoning_hidden or (reply.usage.reasoning and not reply.reasoning_seen)
    return bool(hidden) and request.prefilled_at != reply.opened_at


def _size(timeline: TimelineView) -> RequestSize:
    reply, usage = timeline.reply, timeline.token_counts()[0]
    prompt = (usage.input or reply.ask.input_estimate or 0) - (usage.cached or 0)
    output = (usage.output or 0) // (len(reply.choices) or 1)
    return RequestSize(prompt if prompt > 0 else 0, output, bool(reply.usage.output))


def _uncached_tokens(timeline: TimelineView, request: EngineRequest) -> int | None:
    usage = timeline.reply.usage
    if usage.input is None or (usage.cached is None and request.repeats_prefix):
        return None
    return max(0, usage.input - (usage.cached or 0))
