"""The models that an upstream offers, with a digest and a size where it gives them."""

from typing import Any

from sidecar.config.schema import Engine
from sidecar.observers import ModelList
from sidecar.record import short_text
from sidecar.scheduling.models import ANY_OTHER_MODEL

_MAX_ALIASES = 16


def model_list(engine: Engine | None, entries: list[dict[str, Any]] | None, most: int) -> ModelList:
    """From the entries of `/v1/models`, of which there were perhaps more than `most`."""
    # Only from Ollama does an empty list mean that there is no model.
    if entries is None or not (entries or engine == "ollama"):
        return ModelList(engine, None)
    names = [entry["id"] for entry in entries] + [ANY_OTHER_MODEL] * (len(entries) >= most)
    for entry in entries:
        if isinstance(aliases := entry.get("aliases"), list):  # llama.cpp's.
            names += aliases[:_MAX_ALIASES]
    return ModelList(engine, frozenset(filter(None, map(short_text, names))))


def describe(entries: list[dict[str, Any]], tags: dict[str, Any]) -> list[dict[str, Any]]:
    """From the entries of `/v1/models`, and Ollama's `/api/tags`. Nothing in it varies by call."""
    tagged = {model["name"]: model for model in ollama_models(tags)}
    models = {}
    for entry in entries:
        # llama.cpp has its size under `meta`.
        facts = tagged.get(entry["id"]) or entry.get("meta")
        facts = facts if isinstance(facts, dict) else {}
        models[entry["id"]] = {
            "name": short_text(entry["id"]),
            "digest": short_text(facts.get("digest")),
            "size_bytes": whole_number(facts.get("size")),
        }
    return [models[name] for name in sorted(models)]


def ollama_models(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The well-formed entries of an answer to `/api/tags` or `/api/ps`."""
    models = document.get("models")
    entries = models if isinstance(models, list) else []
    return [e for e in entries if isinstance(e, dict) and short_text(e.get("name"))]


def whole_number(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None
