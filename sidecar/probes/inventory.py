"""The models that an upstream offers, with a digest and a size where it gives them."""

from typing import Any

from sidecar.record import short_text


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
