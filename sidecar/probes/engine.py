"""Reads an engine's own metrics, or Ollama's list of loaded models."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from sidecar.clock import Clock
from sidecar.config import Config, Upstream
from sidecar.observers import Sample, UpstreamStatus
from sidecar.probes.client import NoAnswerError, UpstreamClient
from sidecar.probes.engine_names import SLOTS, WANTED, Fingerprint, normalise
from sidecar.probes.inventory import ollama_models, whole_number
from sidecar.probes.lifecycle import Lifecycle
from sidecar.probes.llamacpp_router import Router
from sidecar.probes.metrics_page import MetricsPage, PageError
from sidecar.probes.model_loads import MAX_MODELS, ModelLoads
from sidecar.probes.polling import ABSENT_INTERVAL, Round
from sidecar.probes.slots import llamacpp_slots, sglang_slots
from sidecar.record import short_text

# llama.cpp notices that a client has left only after a whole second without any result of its own,
# and each scrape is such a result. So is a request for `/slots`, which is never made.
LLAMACPP_INTERVAL = 2.0
# SGLang's answer comes from its schedulers, and seldom changes.
SLOTS_INTERVAL = 30.0
# 501 is llama.cpp without --metrics.
_SWITCHED_OFF = (400, 404, 405, 501)
_ABSENT = Round(None, rest=ABSENT_INTERVAL)


class EngineProbe:
    def __init__(
        self,
        config: Config,
        upstream: Upstream,
        status: UpstreamStatus,
        clock: Clock,
        environ: Mapping[str, str],
        lifecycle: Lifecycle,
        loads: ModelLoads,
        on_restart: Callable[[], None],
    ) -> None:
        self._url = config.probes.engine_metrics_url
        self._page = MetricsPage(upstream, self._url, environ)
        self._client = UpstreamClient(upstream, environ=environ)
        self._router = Router(self._client, self._page)
        self._status = status
        self._clock = clock
        self._lifecycle = lifecycle
        self._loads = loads
        self._on_restart = on_restart
        self._has_metrics = False
        self._slots: int | None = None
        self._slots_due = -math.inf
        self._last: tuple[int, Fingerprint] | None = None

    async def read(self) -> Round:
        engine = self._status.engine
        if not self._status.ready:
            self._slots, self._slots_due = None, -math.inf
            # The health check has logged why.
            return Round(False if self._has_metrics else None)
        try:
            if engine == "ollama" and not self._url:
                result = await self._read_loaded_models()
            elif engine == "llamacpp":
                result = await self._read_llamacpp()
            elif engine == "sglang":
                result = await self._read_sglang()
            else:
                result = await self._read_metrics()
        except NoAnswerError as error:
            result = Round(False, problem=f"the engine cannot be read: {error}")
        self._has_metrics = result.ok is not None
        return result

    async def _read_llamacpp(self) -> Round:
        props = (await self._client.get("/props")).json()
        if props.get("role") == "router" and not self._url:
            result = await self._read_router()
        elif props.get("is_sleeping") is True:
            # On some builds a scrape wakes a sleeping server, which loads its model again.
            result = Round(None)
        else:
            result = await self._read_metrics()
        result = self._with_slots(result, llamacpp_slots(props))
        return replace(result, rest=max(result.rest, LLAMACPP_INTERVAL))

    async def _read_router(self) -> Round:
        try:
            values = await self._router.read()
        except PageError as error:
            return Round(False, problem=f"a model's page of metrics {error}")
        return Round(True if values.keys() - {SLOTS} else None, self._samples(values))

    async def _read_sglang(self) -> Round:
        if self._clock.now() >= self._slots_due:
            self._slots_due = self._clock.now() + SLOTS_INTERVAL
            with contextlib.suppress(NoAnswerError):
                reply = await self._client.get("/server_info")
                if reply.status == 404:
                    reply = await self._client.get("/get_server_info")
                self._slots = sglang_slots(reply.json())
        return self._with_slots(await self._read_metrics(), self._slots)

    def _with_slots(self, result: Round, slots: int | None) -> Round:
        """They are known even where the engine's metrics are off."""
        added = self._samples({SLOTS: slots} if slots else {})
        return replace(result, samples=(*result.samples, *added))

    def _samples(self, values: Mapping[str, float]) -> list[Sample]:
        labels = {"upstream": self._status.name}
        return [Sample(name, labels, value) for name, value in values.items()]

    async def _read_metrics(self) -> Round:
        outages = self._lifecycle.outages
        # A server that is not a known engine need not have metrics.
        expected = self._url or self._has_metrics or self._status.engine not in (None, "unknown")
        try:
            reply, series = await self._page.read(WANTED)
        except PageError as error:
            if not expected or (error.status in _SWITCHED_OFF and not self._url):
                return _ABSENT
            return Round(False, problem=f"the engine's page of metrics {error}")
        start_header = reply.headers.get("Process-Start-Time-Unix", "")
        self._compare(outages, Fingerprint.of(series, start_header))
        if not (values := normalise(series)):
            # A series may not exist until it is first used, so a known engine is asked again soon.
            return Round(None) if expected else _ABSENT
        return Round(True, self._samples(values))

    def _compare(self, outages: int, fingerprint: Fingerprint) -> None:
        last, self._last = self._last, (outages, fingerprint)
        unnoticed = last is not None and last[0] == self._lifecycle.outages
        if last and unnoticed and (seen_by := fingerprint.restart_since(last[1])):
            self._lifecycle.restarted(seen_by)
            self._slots_due = -math.inf
            self._on_restart()

    async def _read_loaded_models(self) -> Round:
        asked_at = self._clock.now()
        reply = await self._client.get("/api/ps")
        if reply.status in _SWITCHED_OFF:
            return _ABSENT
        if "models" not in (document := reply.json()):
            return Round(False, problem=f"/api/ps answered {reply.status} with no list of models")
        models = {short_text(m["name"]) or "": m for m in ollama_models(document)[:MAX_MODELS]}
        self._loads.listed(models, asked_at)
        samples = []
        for name, model in models.items():
            size, on_gpu = whole_number(model.get("size")), whole_number(model.get("size_vram"))
            if size is not None and on_gpu is not None:
                for memory, value in (("gpu", on_gpu), ("host", max(size - on_gpu, 0))):
                    labels = {"upstream": self._status.name, "model": name, "memory": memory}
                    samples.append(Sample("engine_loaded_model_bytes", labels, value))
        return Round(True, samples)
