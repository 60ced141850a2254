"""Reads llama.cpp's router, which has metrics only for each model that it has loaded."""

from urllib.parse import quote

from sidecar.probes.client import UpstreamClient
from sidecar.probes.engine_names import SLOTS, WANTED, normalise
from sidecar.probes.identify import model_entries
from sidecar.probes.metrics_page import MetricsPage, PageError
from sidecar.probes.model_loads import MAX_MODELS
from sidecar.probes.slots import llamacpp_slots

# The model has been unloaded since it was listed, or runs without --metrics.
_NO_METRICS = (400, 404, 501)


class Router:
    def __init__(self, client: UpstreamClient, page: MetricsPage) -> None:
        self._client = client
        self._page = page
        self._last: dict[str, dict[str, float]] = {}
        # They go on rising when a model is unloaded and takes its own counters with it.
        self._totals: dict[str, float] = {}

    async def read(self) -> dict[str, float]:
        """The sums over the models that are awake. Raises NoAnswerError or PageError."""
        states = {
            entry["id"]: entry["status"].get("value")
            for entry in model_entries(await self._client.get("/v1/models"))
            if isinstance(entry.get("status"), dict)
        }
        running = [name for name in states if states[name] in ("loaded", "sleeping")][:MAX_MODELS]
        self._last = {name: self._last.get(name, {}) for name in running}
        sums: dict[str, float] = {}
        for model in running:
            # Without `autoload=false`, a model that was unloaded just now would be loaded again.
            query = f"?model={quote(model, safe='')}&autoload=false"
            props = (await self._client.get("/props" + query)).json()
            # One model's slots are of no use to another's requests, so they are never added.
            if len(running) == 1 and (slots := llamacpp_slots(props)):
                sums[SLOTS] = slots
            if states[model] == "loaded" and props.get("is_sleeping") is not True:
                self._add(sums, model, await self._values(query))
        return sums

    async def _values(self, query: str) -> dict[str, float]:
        try:
            _, series = await self._page.read(WANTED, query)
        except PageError as error:
            if error.status in _NO_METRICS:
                return {}
            raise
        return normalise(series)

    def _add(self, sums: dict[str, float], model: str, values: dict[str, float]) -> None:
        for name, value in values.items():
            if name.endswith("_total"):
                before, self._last[model][name] = self._last[model].get(name, 0), value
                rise = value - before if value >= before else value
                sums[name] = self._totals[name] = self._totals.get(name, 0) + rise
            else:
                sums[name] = sums.get(name, 0) + value
