"""Decides which changed settings can be reloaded, and which need a restart."""

from collections.abc import Iterator
from typing import Any

import msgspec

from sidecar.config.schema import Config, SecretUrl
from sidecar.config.values import UpstreamUrl

RELOADABLE = frozenset(
    {
        *("default_class", "classes", "class_rules", "admission", "retries", "overflow"),
        *("upstreams", "probes.engine_metrics_url", "trusted_proxies", "allowed_paths", "shutdown"),
        *("autoscaling", "prices", "teams"),
        *("timeouts.connect", "timeouts.first_token", "timeouts.silence"),
        *("timeouts.non_streaming", "limits.max_request_bytes", "limits.max_parse_bytes"),
        *("limits.max_buffered_bytes", "limits.max_connections", "limits.max_json_depth"),
        "limits.max_requests_per_second",
    }
)


def needing_restart(old: Config, new: Config) -> list[str]:
    """The keys that differ and cannot be reloaded."""
    plain = (msgspec.to_builtins(config, enc_hook=_comparable) for config in (old, new))
    return sorted(set(_differences("", *plain)))


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if key in RELOADABLE or old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old.keys() | new.keys():
            yield from _differences(f"{key}.{name}".lstrip("."), old.get(name), new.get(name))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _differences(key, *pair)
    else:
        yield key


def _comparable(value: object) -> object:
    """With the secrets that their text forms leave out."""
    if isinstance(value, UpstreamUrl):
        return f"{value} {value.authorization}"
    return value.secret if isinstance(value, SecretUrl) else str(value)
