"""Reads the engine's own account of itself: its metrics, or Ollama's loaded models."""

from collections.abc import Callable, Mapping

from sidecar.clock import Clock
from sidecar.config import Config, Upstream
from sidecar.observers import Sample, UpstreamStatus
from sidecar.probes.client import NoAnswerError, UpstreamClient
from sidecar.probes.engine_names import WANTED, Fingerprint, normalise
from sidecar.probes.inventory import byte_count, ollama_models
from sidecar.probes.lifecycle import Lifecycle
from sidecar.probes.metrics_page import MetricsPage, PageError
from sidecar.probes.model_loads import MAX_MODELS, ModelLoads
from sidecar.probes.polling import ABSENT_INTERVAL, Round
from sidecar.record import short_text

# llama.cpp notices that a client has left only after a whole second without any result of its own,
# and each scrape is such a result.
LLAMACPP_INTERVAL = 2.0
# 501 is llama.cpp without --metrics, and 400 its router mode, where naming a model could load it.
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
        self._status = status
        self._clock = clock
        self._lifecycle = lifecycle
        self._loads = loads
        self._on_restart = on_restart
        self._has_metrics = False
        self._last: tuple[int, Fingerprint] | None = None

    async def read(self) -> Round:
        engine = self._status.engine
        if not self._status.ready:
            # The health check has logged why.
            return Round(False if self._has_metrics else None)
        try:
            if engine == "ollama" and not self._url:
                result = await self._read_loaded_models()
            elif engine == "llamacpp":
                result = await self._read_llamacpp()
            else:
                result = await self._read_metrics()
        except NoAnswerError as error:
            result = Round(False, problem=f"the engine cannot be read: {error}")
        self._has_metrics = result.ok is not None
        return result

    async def close(self) -> None:
        await self._page.close()
        await self._client.close()

    async def _read_llamacpp(self) -> Round:
        # On some builds a scrape wakes a sleeping server, which loads its model again.
        if (await self._client.get("/props")).json().get("is_sleeping") is True:
            return Round(None, rest=LLAMACPP_INTERVAL)
        result = await self._read_metrics()
        return Round(result.ok, result.samples, result.problem, max(result.rest, LLAMACPP_INTERVAL))

    async def _read_metrics(self) -> Round:
        outages = self._lifecycle.outages
        # An upstream that is no engine of ours owes us no metrics.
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
        labels = {"upstream": self._status.name}
        return Round(True, [Sample(name, labels, value) for name, value in values.items()])

    def _compare(self, outages: int, fingerprint: Fingerprint) -> None:
        last, self._last = self._last, (outages, fingerprint)
        unnoticed = last is not None and last[0] == self._lifecycle.outages
        if last and unnoticed and (seen_by := fingerprint.restart_since(last[1])):
            self._lifecycle.restarted(seen_by)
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
            size, on_gpu = byte_count(model.get("size")), byte_count(model.get("size_vram"))
            if size is not None and on_gpu is not None:
                for memory, value in (("gpu", on_gpu), ("host", max(size - on_gpu, 0))):
                    labels = {"upstream": self._status.name, "model": name, "memory": memory}
                    samples.append(Sample("engine_loaded_model_bytes", labels, value))
        return Round(True, samples)
