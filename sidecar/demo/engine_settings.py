"""The simulated engine's settings and faults."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from sidecar.config.convert import SettingError, suggestion

Reasoning = Literal["off", "reasoning", "reasoning_content", "inline", "preopened"]
Count = Annotated[int, Meta(ge=1, le=10**12)]
CountOrZero = Annotated[int, Meta(ge=0, le=10**12)]
Seconds = Annotated[float, Meta(ge=0, le=86_400)]
Share = Annotated[float, Meta(ge=0, le=1)]


class EngineSettings(msgspec.Struct, frozen=True, kw_only=True):
    model: Annotated[str, Meta(min_length=1)] = "simulated"
    any_model: bool = False
    load_s: Seconds = 0.0

    slots: Count = 8
    max_queue: CountOrZero | None = None
    context_tokens: Count = 131_072
    kv_cache_tokens: Count | None = None
    prefix_cache_tokens: CountOrZero = 0

    prefill_base_s: Seconds = 0.02
    prefill_rate: Annotated[float, Meta(ge=1)] = 5000.0
    step_s: Seconds = 0.02
    step_per_request_s: Seconds = 0.0005

    answer_tokens: Count = 32
    reasoning: Reasoning = "off"
    # Inline reasoning needs two tags and a word between them.
    reasoning_tokens: Annotated[int, Meta(ge=3, le=100_000)] = 16

    request_metrics: bool = False
    prompt_tokens_details: bool = False
    old_kv_cache_name: bool = False
    history: Count = 10_000

    @property
    def kv_capacity(self) -> int:
        """By default every slot can hold a whole context, so nothing is ever preempted."""
        return self.kv_cache_tokens or self.slots * self.context_tokens


class EngineFaults(msgspec.Struct, frozen=True, kw_only=True):
    freeze_core: bool = False
    freeze_rate: Share = 0.0
    slowdown_rate: Share = 0.0
    slowdown_factor: Annotated[float, Meta(ge=1, le=10_000)] = 4.0
    error_rate: Share = 0.0
    error_next: CountOrZero = 0
    error_status: Annotated[int, Meta(ge=400, le=599)] = 500
    error_event_rate: Share = 0.0
    cut_rate: Share = 0.0
    fail_after_tokens: CountOrZero = 3
    seed: int = 0


T = TypeVar("T", EngineSettings, EngineFaults)


def changed(current: T, changes: Mapping[str, object]) -> T:
    """`current` with `changes` applied and every value checked, or a SettingError."""
    values = msgspec.structs.asdict(current)
    for key in changes:
        if key not in values:
            raise SettingError((key,), f"unknown key; {suggestion(key, values)}")
    try:
        return msgspec.convert({**values, **changes}, type(current))
    except msgspec.ValidationError as error:
        problem, _, path = str(error).rpartition(" - at `$.")
        problem = problem[0].lower() + problem[1:].replace("`", "")
        raise SettingError((path.rstrip("`"),), problem) from None
