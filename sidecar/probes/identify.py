"""Names the engine behind an upstream, with GETs that never make it generate.

The order matters. `/health` is never asked, because SGLang generates for it, and `/` comes after
TGI's `/info`, because TGI may do the same. An API key closes different routes on each engine, so
most engines have a second mark.
"""

import re
from dataclasses import dataclass
from typing import Any

from sidecar.config.schema import Engine
from sidecar.probes.client import NoAnswerError, ProbeResponse, UpstreamClient

_OWNERS: dict[str, Engine] = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llamacpp"}
_METRIC_PREFIXES: dict[Engine, bytes] = {
    "vllm": rb"vllm:",
    "sglang": rb"sglang[:_]",
    "llamacpp": rb"llamacpp:",
    "tgi": rb"tgi_",
}
# Routes to try in turn, and the key that holds the version.
_VERSIONS: dict[Engine, tuple[tuple[str, ...], str]] = {
    "vllm": (("/version",), "version"),
    "sglang": (("/server_info", "/get_server_info"), "version"),
    "llamacpp": (("/props",), "build_info"),
    "ollama": (("/api/version",), "version"),
    "tgi": (("/info",), "version"),
    "triton": (("/v2",), "version"),
    "simulated": (("/version",), "version"),
}


@dataclass(frozen=True)
class Identity:
    engine: Engine
    version: str | None


async def identify(client: UpstreamClient, configured: Engine | None = None) -> Identity | None:
    """None when the answers prove nothing yet, as from a gateway whose engine is down.

    "unknown" needs a real answer to every question, so silence raises NoAnswerError instead.
    """
    engine = configured or await _engine(client)
    return Identity(engine, await _version(client, engine)) if engine else None


def model_entries(reply: ProbeResponse) -> list[dict[str, Any]]:
    """The well-formed entries of an answer to `/v1/models`."""
    data = reply.json().get("data")
    entries = data if isinstance(data, list) else []
    return [e for e in entries if isinstance(e, dict) and isinstance(e.get("id"), str)]


async def _engine(client: UpstreamClient) -> Engine | None:
    models = await client.get("/v1/models")
    if models.headers.get("X-Simulated-Engine") == "true":
        return "simulated"
    if models.headers.get("Server") == "llama.cpp":
        return "llamacpp"
    for entry in model_entries(models):
        if engine := _OWNERS.get(str(entry.get("owned_by"))):
            return engine
    api_version = await client.get("/api/version")
    if api_version.json().keys() == {"version"}:
        return "ollama"
    if any(reply.unavailable or reply.status in (408, 429) for reply in (models, api_version)):
        return None
    if (await client.get("/info")).json().get("router") == "text-generation-router":
        return "tgi"
    if (await client.get("/v2")).json().get("name") == "triton":
        return "triton"
    if (await client.get("/")).body == b"Ollama is running":
        return "ollama"
    return await _engine_behind_key(client)


async def _engine_behind_key(client: UpstreamClient) -> Engine:
    metrics = await client.get("/metrics")
    for engine, prefix in _METRIC_PREFIXES.items():
        if metrics.ok and re.search(rb"(?m)^(?:# HELP )?" + prefix, metrics.body):
            return engine
    # Many servers have a /version, so this also needs a route that is vLLM's own.
    has_version = (await client.get("/version")).json().keys() == {"version"}
    if has_version and "server_load" in (await client.get("/load")).json():
        return "vllm"
    return "unknown"


async def _version(client: UpstreamClient, engine: Engine) -> str | None:
    paths, key = _VERSIONS.get(engine, ((), ""))
    for path in paths:
        try:
            version = (await client.get(path)).json().get(key)
        except NoAnswerError:
            return None
        # It goes into logs and labels, so anything that does not look like a version is dropped.
        if isinstance(version, str) and re.fullmatch(r"[\w.+-]{1,64}", version, re.ASCII):
            return version
    return None
