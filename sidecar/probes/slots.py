"""Reads how many requests an engine serves at once from its info routes. No I/O.

vLLM and Ollama do not say. TGI's `max_concurrent_requests` includes its queue, so it is not this.
"""

from typing import Any

from sidecar.probes.inventory import whole_number


def llamacpp_slots(props: dict[str, Any]) -> int | None:
    return whole_number(props.get("total_slots")) or None


def sglang_slots(server_info: dict[str, Any]) -> int | None:
    """The sum over its data-parallel schedulers."""
    states = server_info.get("internal_states")
    each = [_scheduler_slots(state) for state in states] if isinstance(states, list) else []
    return sum(each) if each and all(each) else None


def _scheduler_slots(state: object) -> int:
    if not isinstance(state, dict):
        return 0
    slots = whole_number(state.get("effective_max_running_requests_per_dp")) or 0
    if cap := whole_number(state.get("max_running_requests_cap")):
        # Schedulers that run attention in parallel share the cap.
        return min(slots, max(1, cap // (whole_number(state.get("attn_dp_size")) or 1)))
    return slots
