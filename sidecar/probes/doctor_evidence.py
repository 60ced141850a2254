"""Gathers the evidence for `sidecar doctor`: a few GETs, and at most one tiny generation."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import Any

from sidecar.config.schema import Engine
from sidecar.probes.client import NoAnswerError, ProbeResponse, UpstreamClient, json_object
from sidecar.probes.engine_names import WANTED, normalise
from sidecar.probes.identify import model_entries
from sidecar.probes.metrics_page import MetricsPage, PageError

GENERATED_TOKENS = 8
# Long enough for a model that was asked for by name to load, or for a queue to move.
GENERATION_TIMEOUT = 120.0
# An engine is given up on when it has neither answered nor changed its metrics for this long.
STALL_S = 15.0
# With no generation of its own, the doctor looks for this long for others' tokens.
WATCH_S = 1.0
_WHAT = f"one chat completion of up to {GENERATED_TOKENS} tokens"
_POLLS = 5
_LOAD_ON_DEMAND = ("ollama", "llamacpp", "unknown")
_OUTPUT_TOKENS = "engine_output_tokens_total"
MAX_QUOTE = 200


class UnknownModelError(Exception):
    pass


@dataclass
class StreamFeatures:
    """Which fields one streamed chat completion included."""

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
    sample: StreamFeatures | None = None
    # Its count of output tokens rose while the doctor looked.
    serves_others: bool = False


async def gather(
    client: UpstreamClient, page: MetricsPage, engine: Engine, model: str | None, generate: bool
) -> Evidence:
    evidence = Evidence(engine)
    if models := await _try(client, "/v1/models"):
        evidence.models_status = models.status
        evidence.models = [entry["id"] for entry in model_entries(models)]
    readings: dict[str, float] = {}
    try:
        metrics, series = await page.read(WANTED)
        readings = normalise(series)
        evidence.metrics_status, evidence.metric_names = metrics.status, set(readings)
    except PageError as error:
        evidence.metrics_status, evidence.metrics_problem = error.status, str(error)
    if engine == "ollama":
        evidence.lists_loaded_models = "models" in await _json(client, "/api/ps")
    if engine == "sglang":
        evidence.flags = await _json(client, "/server_info")
        evidence.flags = evidence.flags or await _json(client, "/get_server_info")
    loaded = await _loaded_model(client, evidence)
    evidence.model = model or loaded
    if generate and evidence.model:
        may_load = engine in _LOAD_ON_DEMAND and loaded not in _spellings(evidence.model)
        work = [asyncio.create_task(_generate(client, evidence))]
        if not may_load:
            work.append(asyncio.create_task(_give_up_on_stall(page, readings, evidence)))
        await _first(work)
    elif generate:
        evidence.generation = "skipped: no model is known to be loaded; name one with --model"
    if model and evidence.generation_status == 404 and _is_unlisted(model, evidence.models):
        listed = ", ".join(name[:MAX_QUOTE] for name in evidence.models[:10])
        raise UnknownModelError(f"the upstream has no model {model!r}; it lists {listed}")
    if _OUTPUT_TOKENS in readings and not (evidence.sample or evidence.generation_broke):
        await asyncio.sleep(WATCH_S)
        later = await _readings(page)
        evidence.serves_others = later.get(_OUTPUT_TOKENS, 0) > readings[_OUTPUT_TOKENS]
    return evidence


async def _readings(page: MetricsPage) -> dict[str, float]:
    try:
        return normalise((await page.read(WANTED))[1])
    except PageError:
        return {}


async def _first(tasks: list[asyncio.Task[None]]) -> None:
    done, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in rest:
        task.cancel()
    await asyncio.gather(*done)


async def _give_up_on_stall(page: MetricsPage, last: dict[str, float], evidence: Evidence) -> None:
    """Returns once the engine's metrics have stood still, or been unreadable, for `STALL_S`."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(STALL_S) as limit:
            while True:
                await asyncio.sleep(STALL_S / _POLLS)
                if (readings := await _readings(page)) and readings != last:
                    last = readings
                    limit.reschedule(loop.time() + STALL_S)
    evidence.generation_broke = True
    evidence.generation = (
        f"{_WHAT} got no answer, and the engine showed no other work for {STALL_S:g} s: "
        "it is frozen, or long requests hold all its slots"
    )


def _spellings(model: str) -> set[str]:
    return {model, f"{model}:latest"}


def _is_unlisted(model: str, listed: list[str]) -> bool:
    return bool(listed) and not _spellings(model) & set(listed)


async def _try(client: UpstreamClient, path: str) -> ProbeResponse | None:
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
        name = dig(await _json(client, "/api/ps"), "models", 0, "name")
        return name if isinstance(name, str) else None
    may_load_on_demand = evidence.engine in _LOAD_ON_DEMAND and len(evidence.models) > 1
    return None if may_load_on_demand else next(iter(evidence.models), None)


async def _generate(client: UpstreamClient, evidence: Evidence) -> None:
    request = {
        "model": evidence.model,
        "messages": [{"role": "user", "content": "Say hello."}],
        "max_tokens": GENERATED_TOKENS,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    try:
        reply = await client.post("/v1/chat/completions", request, GENERATION_TIMEOUT)
    except NoAnswerError as error:
        evidence.generation = f"{_WHAT} failed: {error}"
        evidence.generation_broke = True
        return
    evidence.generation_status = reply.status
    events = events_in(reply.body)
    failure = next((event for event in events if event.get("error")), None)
    if not reply.ok:
        # The text of a refusal can repeat the key that was sent.
        refusal = {} if reply.status in (401, 403) else json_object(reply.body)
        evidence.generation = f"{_WHAT} got {reply.status}{_quoted(refusal)}"
        evidence.generation_broke = reply.unavailable
    elif failure:
        evidence.generation = f"{_WHAT} ended in an error{_quoted(failure)}"
        evidence.generation_broke = True
    elif not any("choices" in event for event in events):
        evidence.generation = f"{_WHAT} was not answered with a chat stream"
    else:
        evidence.generation = f"ran {_WHAT}"
        evidence.sample = _sample(events)


def events_in(stream: bytes) -> list[dict[str, Any]]:
    return [json_object(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]


def _quoted(body: dict[str, Any]) -> str:
    places = (dig(body, "error", "message"), body.get("error"), body.get("message"))
    return next((f": {text[:MAX_QUOTE]}" for text in places if isinstance(text, str)), "")


def _sample(events: list[dict[str, Any]]) -> StreamFeatures:
    sample = StreamFeatures()
    for event in events:
        has_usage = _has_count(event, "usage", "completion_tokens")
        sample.has_usage |= has_usage
        # vLLM puts running totals on every event once it is told to always send usage.
        is_unfinished = event.get("choices") and not dig(event, "choices", 0, "finish_reason")
        sample.counts_unasked |= bool(has_usage and is_unfinished)
        sample.counts_unasked |= _has_count(event, "timings", "predicted_n")
        cached = dig(event, "usage", "prompt_tokens_details", "cached_tokens")
        sample.has_cached_tokens |= (cached, dig(event, "timings", "cache_n")) != (None, None)
        sample.has_queue_time |= dig(event, "metrics", "queue_time_ms") is not None
        sample.has_timings |= dig(event, "timings", "prompt_ms") is not None
        delta = dig(event, "choices", 0, "delta")
        sample.has_reasoning_field |= any(dig(delta, k) for k in ("reasoning", "reasoning_content"))
        if isinstance(content := dig(delta, "content"), str):
            sample.text += content
    return sample


def _has_count(event: dict[str, Any], *keys: str) -> bool:
    count = dig(event, *keys)
    return isinstance(count, int) and count > 0


def dig(value: Any, *keys: str | int) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value
