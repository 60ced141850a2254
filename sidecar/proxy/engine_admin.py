"""The routes that administer an engine, under any prefix and however the path is spelled."""

import functools
import re
from urllib.parse import unquote

from sidecar.stream.routes import normalise_path

# SGLang acts on a GET of these too.
_BY_ANY_METHOD = (
    r"(start|stop)_profile|flush_cache|freeze_gc|slow_down|configure_logging|set_trace_level",
    r"(release|resume)_memory_occupation|(start|stop|dump)_expert_distribution_record",
    r"get_weights_by_name|weights?_checker|clear_hicache_storage_backend",
    # llama.cpp fetches any URL for its caller.
    r"cors-proxy",
)
_BY_WRITING = (
    # Ollama
    r"api/(delete|pull|push|create|copy|signout|me)|api/(blobs|user/keys)(/.*)?",
    # vLLM and SGLang
    r"(un)?load_lora_adapter\w*|adapters(/[^/]*)?|sleep|wake_up|release_kv_cache_memory",
    r"reset_\w+_cache|collective_rpc|scale_elastic_ep|fault_tolerance/apply",
    r"pause|resume|(pause|continue)_generation|abort_requests?|checkpoint/(prepare|restore)",
    r"(update|init|send|destroy|shutdown)_weight\w*|\w+_weight_update",
    r"set_internal_state|pd_role_switch|(add|remove)_external_corpus|(dumper|hicache)/.*",
    # llama.cpp
    r"props|slots(/[^/]*)?|lora-adapters|tools|models",
    # llama.cpp's router, and Triton
    r"(un)?load|v2/logging|trace/setting|(un)?register",
)
_READING = frozenset({"GET", "HEAD"})


def _ending_in(*routes: str) -> re.Pattern[str]:
    return re.compile(f"/({'|'.join(routes)})$", re.DOTALL)


_ACTS_ON_READ = _ending_in(*_BY_ANY_METHOD)
_ACTS_ON_WRITE = _ending_in(*_BY_ANY_METHOD, *_BY_WRITING)
_ACTS_ON_DELETE = _ending_in(*_BY_ANY_METHOD, *_BY_WRITING, "models/.*")
_IGNORED_BY_SOME_SERVERS = re.compile(r";[^/]*|[\x00#].*|\s", re.DOTALL)


@functools.lru_cache(maxsize=64)
def administers(method: str, raw_path: str) -> bool:
    """Servers differ in how they decode and resolve a path, so any reading of it counts."""
    if method == "OPTIONS":
        return False
    routes = _ACTS_ON_DELETE if method == "DELETE" else _ACTS_ON_WRITE
    routes = _ACTS_ON_READ if method in _READING else routes
    decoded = unquote(unquote(raw_path)).lower().replace("\\", "/")
    readings = {decoded, _IGNORED_BY_SOME_SERVERS.sub("", decoded)}
    readings |= {normalise_path(path) for path in (raw_path.lower(), *readings)}
    return any(map(routes.search, readings))


def names_one(pattern: str) -> bool:
    """Whether a pattern spells out such a route, and does not merely cover it with a `*`."""
    return administers("DELETE", pattern) or administers("DELETE", pattern.rstrip("*"))
