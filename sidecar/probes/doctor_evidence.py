"""Gathers what `sidecar doctor` goes on: a few GETs, and at most one tiny generation."""

from dataclasses import dataclass, field
from typing import Any

from sidecar.config.schema import Engine
from sidecar.probes.client import NoAnswerError, Reply, UpstreamClient, json_object
from sidecar.probes.engine_names import WANTED, normalise
from sidecar.probes.identify import model_entries
from sidecar.probes.metrics_page import MetricsPage, PageError

GENERATED_TOKENS = 8
# Long enough for a model that was asked for by name to load.
GENERATION_TIMEOUT = 120.0
MAX_QUOTE = 200


class UnknownModelError(Exception):
    pass


@dataclass
class Sample:
    """What one streamed chat completion held."""

    has_usage: bool = False
    # Counts in a form that the engine also sends to a client that did not ask.
    counts_unasked: bool = False
    has_cached_tokens: bool = False
    has_queue_time: bool = False
    has_timings: bool = False
    has_reasoning_field: bool = False
    text: str = ""


@dataclass
class Evidence:
    engine: Engine
    models_status: int | None = None
    models: list[str] = field(default_factory=list)
    metrics_status: int | None = None
    metrics_problem: str | None = None
    # Under the sidecar's own names.
    metric_names: set[str] = field(default_factory=set)
    lists_loaded_models: bool = False
    # SGLang lists its own flags; other engines leave this empty.
    flags: dict[str, Any] = field(default_factory=dict)
    model: str | None = None
    generation: str = "skipped, as asked"
    generation_status: int | None = None
    generation_broke: bool = False
    sample: Sample | None = None


async def gather(
    client: UpstreamClient, page: MetricsPage, engine: Engine, model: str | None, generate: bool
) -> Evidence:
    evidence = Evidence(engine)
    if models := await _try(client, "/v1/models"):
        evidence.models_status = models.status
        evidence.models = [entry["id"] for entry in model_entries(models)]
    try:
        metrics, series = await page.read(WANTED)
        evidence.metrics_status, evidence.metric_names = metrics.status, set(normalise(series))
    except PageError as error:
        evidence.metrics_status, evidence.metrics_problem = error.status, str(error)
    if engine == "ollama":
        evidence.lists_loaded_models = "models" in await _json(client, "/api/ps")
    if engine == "sglang":
        evidence.flags = await _json(client, "/server_info")
        evidence.flags = evidence.flags or await _json(client, "/get_server_info")
    evidence.model = model or await _loaded_model(client, evidence)
    if generate and evidence.model:
        await _generate(client, evidence)
    elif generate:
        evidence.generation = "skipped: no model is known to be loaded; name one with --model"
    if model and evidence.generation_status == 404 and _is_unlisted(model, evidence.models):
        listed = ", ".join(name[:MAX_QUOTE] for name in evidence.models[:10])
        raise UnknownModelError(f"the upstream has no model {model!r}; it lists {listed}")
    return evidence


def _is_unlisted(model: str, listed: list[str]) -> bool:
    return bool(listed) and not {model, f"{model}:latest"} & set(listed)


async def _try(client: UpstreamClient, path: str) -> Reply | None:
    try:
        return await client.get(path)
    except NoAnswerError:
        return None


async def _json(client: UpstreamClient, path: str) -> dict[str, Any]:
    reply = await _try(client, path)
    return reply.json() if reply else {}


async def _loaded_model(client: UpstreamClient, evidence: Evidence) -> str | None:
    """Never one that would have to be loaded, which could evict a model that is in use."""
    if evidence.engine == "ollama":
        name = _dig(await _json(client, "/api/ps"), "models", 0, "name")
        return name if isinstance(name, str) else None
    may_load_on_demand = evidence.engine in ("llamacpp", "unknown") and len(evidence.models) > 1
    return None if may_load_on_demand else next(iter(evidence.models), None)


async def _generate(client: UpstreamClient, evidence: Evidence) -> None:
    request = {
        "model": evidence.model,
        "messages": [{"role": "user", "content": "Say hello."}],
        "max_tokens": GENERATED_TOKENS,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    what = f"one chat completion of up to {GENERATED_TOKENS} tokens"
    try:
        reply = await client.post("/v1/chat/completions", request, GENERATION_TIMEOUT)
    except NoAnswerError as error:
        evidence.generation = f"{what} failed: {error}"
        evidence.generation_broke = True
        return
    evidence.generation_status = reply.status
    lines = reply.body.splitlines()
    events = [json_object(line[5:]) for line in lines if line.startswith(b"data:")]
    failure = next((event for event in events if event.get("error")), None)
    if not reply.ok:
        # The text of a refusal can repeat the key that was sent.
        refusal = {} if reply.status in (401, 403) else json_object(reply.body)
        evidence.generation = f"{what} got {reply.status}{_quoted(refusal)}"
        evidence.generation_broke = reply.unavailable
    elif failure:
        evidence.generation = f"{what} ended in an error{_quoted(failure)}"
        evidence.generation_broke = True
    elif not any("choices" in event for event in events):
        evidence.generation = f"{what} was not answered with a chat stream"
    else:
        evidence.generation = f"ran {what}"
        evidence.sample = _sample(events)


def _quoted(body: dict[str, Any]) -> str:
    places = (_dig(body, "error", "message"), body.get("error"), body.get("message"))
    return next((f": {text[:MAX_QUOTE]}" for text in places if isinstance(text, str)), "")


def _sample(events: list[dict[str, Any]]) -> Sample:
    sample = Sample()
    for event in events:
        has_usage = _has_count(event, "usage", "completion_tokens")
        sample.has_usage |= has_usage
        # vLLM puts running totals on every event once it is told to always send usage.
        is_unfinished = event.get("choices") and not _dig(event, "choices", 0, "finish_reason")
        sample.counts_unasked |= bool(has_usage and is_unfinished)
        sample.counts_unasked |= _has_count(event, "timings", "predicted_n")
        cached = _dig(event, "usage", "prompt_tokens_details", "cached_tokens")
        sample.has_cached_tokens |= (cached, _dig(event, "timings", "cache_n")) != (None, None)
        sample.has_queue_time |= _dig(event, "metrics", "queue_time_ms") is not None
        sample.has_timings |= _dig(event, "timings", "prompt_ms") is not None
        delta = _dig(event, "choices", 0, "delta")
        sample.has_reasoning_field |= any(
            _dig(delta, k) for k in ("reasoning", "reasoning_content")
        )
        if isinstance(content := _dig(delta, "content"), str):
            sample.text += content
    return sample


def _has_count(event: dict[str, Any], *keys: str) -> bool:
    count = _dig(event, *keys)
    return isinstance(count, int) and count > 0


def _dig(value: Any, *keys: str | int) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value
