"""Turns evidence into findings: what can be measured, and what would fix the rest. No I/O."""

import os
from dataclasses import dataclass
from typing import Any, Literal

from sidecar.config import Config, Model, Upstream
from sidecar.config.schema import Engine
from sidecar.probes.doctor_evidence import Evidence
from sidecar.probes.gpu import FAULT
from sidecar.probes.polling import Round

Available = Literal["yes", "partly", "no", "unknown"]

_USAGE_FLAGS: dict[Engine, str] = {
    "vllm": "--enable-force-include-usage",
    "sglang": "--stream-response-default-include-usage",
}
_CACHE_FLAGS: dict[Engine, str] = {
    "vllm": "--enable-prompt-tokens-details",
    "sglang": "--enable-cache-report",
}
_REASONING_FLAGS: dict[Engine, str] = dict.fromkeys(("vllm", "sglang"), "--reasoning-parser NAME")
_METRICS_FIXES: dict[Engine, str] = {
    "vllm": "start the engine without --disable-log-stats",
    "sglang": "start the engine with --enable-metrics",
    "llamacpp": "start the engine with --metrics",
}
_REFUSED = (401, 403)
_ESTIMATED = "the sidecar estimates it from the engine's speed and what else was running"
_ASK_FOR_USAGE = "remove request_usage: false from the sidecar's settings"


@dataclass(frozen=True)
class Finding:
    available: Available
    detail: str
    fixes: tuple[str, ...] = ()
    # True when this is what such an engine is known to do, rather than what this one answered.
    inferred: bool = False


def findings(evidence: Evidence, config: Config, upstream: Upstream) -> dict[str, Finding]:
    name = evidence.model or "NAME"
    model = config.models.get(name) or config.models.get(name.removesuffix(":latest")) or Model()
    name = name.removesuffix(":latest")
    return {
        "latency": _latency(evidence),
        "stream_tokens": _stream_tokens(evidence, config.request_usage, name, model),
        "cached_tokens": _cached_tokens(evidence),
        "reasoning_split": _reasoning_split(evidence, name, model),
        "queue_time": _queue_time(evidence, config.request_usage),
        "model_loading": _model_loading(evidence.engine),
        "engine_metrics": _engine_metrics(evidence, config),
        "access": _access(evidence, upstream, config.upstreams.index(upstream)),
    }


def _flag(flags: dict[Engine, str], engine: Engine) -> tuple[str, ...]:
    return (f"start the engine with {flags[engine]}",) if engine in flags else ()


def _latency(evidence: Evidence) -> Finding:
    if evidence.sample or evidence.engine not in ("triton", "unknown"):
        detail = "the sidecar times first token, first usable output, gaps and final output"
        return Finding("yes", detail, inferred=not evidence.sample)
    return Finding(
        "partly" if evidence.engine == "triton" else "unknown",
        "no chat stream was seen, and a route in no known dialect passes through untimed",
        ("list such a route under routes, with dialect: opaque, to time its first and last byte",),
        inferred=True,
    )


def _stream_tokens(evidence: Evidence, request_usage: bool, name: str, model: Model) -> Finding:
    sample, engine = evidence.sample, evidence.engine
    seen = evidence.flags.get("stream_response_default_include_usage") is True
    seen = seen or bool(sample and sample.counts_unasked)
    if seen or (engine == "llamacpp" and not sample):
        return Finding("yes", "the engine puts its counts in every stream", inferred=not seen)
    on_request = sample.has_usage if sample else engine not in ("triton", "unknown")
    if on_request and request_usage:
        return Finding("yes", "the sidecar asks the engine for its counts", inferred=not sample)
    fallback = "counted by the tokenizer" if model.tokenizer else "estimated"
    tokenizer = () if model.tokenizer else (f"set models.{name}.tokenizer to its tokenizer.json",)
    if on_request:
        return Finding(
            "partly",
            f"an OpenAI stream has counts if its client asks; otherwise they are {fallback}",
            (_ASK_FOR_USAGE, *_flag(_USAGE_FLAGS, engine), *tokenizer),
            inferred=not sample,
        )
    if sample or engine == "triton":
        detail = f"the engine sends no counts, so they are {fallback}"
        return Finding("partly" if model.tokenizer else "no", detail, tokenizer, not sample)
    detail = f"no stream was seen; without the engine's counts they are {fallback}"
    return Finding("unknown", detail, tokenizer if request_usage else (_ASK_FOR_USAGE, *tokenizer))


def _cached_tokens(evidence: Evidence) -> Finding:
    sample, engine = evidence.sample, evidence.engine
    reports = evidence.flags.get("enable_cache_report")
    seen = reports is True or bool(sample and sample.has_cached_tokens)
    if seen or (engine == "llamacpp" and not sample):
        return Finding("yes", "the engine reports them with its counts", inferred=not seen)
    if engine in _CACHE_FLAGS and reports is None:
        detail = "none were seen, but the engine may leave the field out when nothing was cached"
        return Finding("unknown", detail, _flag(_CACHE_FLAGS, engine))
    if sample or reports is False or engine in ("ollama", "tgi", "triton"):
        detail = "the engine does not report them"
        return Finding("no", detail, _flag(_CACHE_FLAGS, engine), not sample and reports is None)
    return Finding("unknown", "no stream was seen")


def _reasoning_split(evidence: Evidence, name: str, model: Model) -> Finding:
    sample = evidence.sample
    if evidence.flags.get("reasoning_parser") or (sample and sample.has_reasoning_field):
        return Finding("yes", "reasoning comes in a field of its own")
    if model.reasoning != "auto":
        return Finding("yes", f"the config says reasoning: {model.reasoning}", inferred=True)
    if sample and "<think>" in sample.text:
        return Finding("yes", "reasoning comes inside <think> tags, which the sidecar reads")
    if evidence.engine in ("llamacpp", "ollama"):
        detail = "none was seen, but this engine gives it a field of its own by default"
        return Finding("yes", detail, inferred=True)
    preopened = f"if its template opens <think>, set models.{name}.reasoning: preopened"
    return Finding(
        "unknown",
        "none was seen; a model that does not reason needs no fix",
        (*_flag(_REASONING_FLAGS, evidence.engine), preopened),
    )


def _queue_time(evidence: Evidence, request_usage: bool) -> Finding:
    sample = evidence.sample
    if sample and sample.has_queue_time:
        unasked = not (request_usage or sample.counts_unasked)
        detail = (
            "read from the engine's per-request metrics on chat, completions and Responses. It "
            f"sends none {'in a stream that does not ask for usage, ' if unasked else ''}"
            f"on /v1/messages, with n above 1 or with several prompts; there {_ESTIMATED}"
        )
        return Finding("partly", detail, (_ASK_FOR_USAGE,) if unasked else ())
    if (sample and sample.has_timings) or (evidence.engine == "llamacpp" and not sample):
        detail = "the sidecar takes the engine's timings from the time that it measured itself"
        return Finding("yes", detail, inferred=not sample)
    match evidence.engine:
        case "vllm":
            fix = ("start the engine with --enable-per-request-metrics",)
            return Finding("partly", f"no report was seen, so {_ESTIMATED}", fix, not sample)
        case "ollama":
            where = "its durations on /api/chat and /api/generate"
        case "tgi":
            where = "its headers on responses that are not streamed"
        case "sglang":
            where = "its meta_info on /generate, with --enable-metrics"
        case "unknown" | "simulated" if not sample:
            return Finding("unknown", f"no stream was seen; without a report {_ESTIMATED}")
        case _:
            return Finding("partly", f"not reported, so {_ESTIMATED}", inferred=not sample)
    return Finding("partly", f"read from {where}; elsewhere {_ESTIMATED}", inferred=True)


def _model_loading(engine: Engine) -> Finding:
    if engine == "ollama":
        return Finding(
            "partly",
            "a model loads inside a request, which waits for it; every load is recorded, and "
            "timed on /api/chat and /api/generate",
            ("set OLLAMA_KEEP_ALIVE=-1 for the engine, to keep models loaded",),
            inferred=True,
        )
    if engine == "unknown":
        return Finding("unknown", "a load inside a request would count in its time to first token")
    detail = "the upstream shows as not ready while it loads, and the cold start is timed"
    return Finding("yes", detail, inferred=True)


def _engine_metrics(evidence: Evidence, config: Config) -> Finding:
    url, status = config.probes.engine_metrics_url, evidence.metrics_status
    page = "probes.engine_metrics_url" if url else "its /metrics"
    if not config.probes.engine:
        return Finding("no", "the probe is switched off", ("set probes.engine: true",))
    if "engine_waiting_requests" in evidence.metric_names:
        return Finding("yes", f"the sidecar reads its queue from {page}")
    if evidence.lists_loaded_models:
        return Finding("partly", "the sidecar reads its loaded models; it shows no queue")
    if evidence.engine == "triton" and not url:
        fixes: tuple[str, ...] = ("set probes.engine_metrics_url",)
        return Finding("no", "Triton serves them on another port, 8002 by default", fixes, True)
    if status is None or status in _REFUSED:
        return Finding("unknown", f"{page} {evidence.metrics_problem}")
    fixes = (_METRICS_FIXES[evidence.engine],) if evidence.engine in _METRICS_FIXES else ()
    if evidence.metrics_problem:
        return Finding("no", f"{page} {evidence.metrics_problem}", fixes)
    return Finding("partly", f"{page} has no gauge of waiting requests yet", fixes)


def gpu_finding(config: Config, reading: Round | None, gpus: list[dict[str, Any]]) -> Finding:
    if reading is None:
        return Finding("no", "the probe is switched off", ("set probes.gpu: true",))
    if reading.ok is None:
        fixes = ("run the sidecar where it can see the engine's GPU", "set probes.dcgm_url")
        return Finding("no", "no NVIDIA GPU can be seen from here", fixes)
    if not reading.ok:
        return Finding("partly" if reading.samples else "no", reading.problem or "")
    if faulty := [s.labels["gpu"] for s in reading.samples if s.name == FAULT and s.value]:
        return Finding("partly", f"GPU {', '.join(faulty)} is lost or needs a reset")
    source = "the DCGM exporter" if config.probes.dcgm_url else "NVML"
    listed = ", ".join(f"{gpu['name'] or 'GPU'} ({gpu['uuid']})" for gpu in gpus)
    shared = len(gpus) > 1 and not config.probes.gpus
    fix = ("if the engine uses only some of them, list those in probes.gpus",) if shared else ()
    return Finding("yes", f"read through {source}: {listed}", fix)


def _access(evidence: Evidence, upstream: Upstream, position: int) -> Finding:
    statuses = (evidence.generation_status, evidence.models_status, evidence.metrics_status)
    refusal = next((status for status in statuses if status in _REFUSED), None)
    sent = upstream.api_key(os.environ) or upstream.url.authorization
    if refusal is None:
        detail = "the credentials were not refused" if sent else "no credentials were asked for"
        return Finding("yes", detail, inferred=evidence.generation_status is None)
    if sent:
        return Finding("no", f"the credentials were refused with {refusal}", ("correct them",))
    fix = f"set upstreams[{position}].api_key_env to the name of a variable that holds the key"
    if upstream.api_key_env:
        fix = f"put the key in {upstream.api_key_env}, which holds none now"
    detail = f"the sidecar's own checks got {refusal}; clients' keys pass through unchanged"
    return Finding("partly", detail, (fix,))
