"""How fast one replica works."""

import math
from typing import Self

import msgspec


def length_band(uncached_tokens: float) -> int:
    """The place of a prompt among `prefill_factors`."""
    return int(2 * math.log2(max(uncached_tokens, 1)))


class EngineModel(msgspec.Struct, frozen=True, kw_only=True):
    """A request takes a slot, is prefilled, and then gets one token with each step of the batch.

    Its first token comes when its prefill ends. Those without a slot wait in order of arrival.
    """

    slots: int = 1
    # A request starts only if its prompt and its whole output fit beside those running.
    kv_tokens: int | None = None
    cold_start_s: float | None = None

    # Every request holds its slot for this long, whatever its size, and its output flows from
    # the start. The prefill and step times are then not used.
    service_s: float | None = None

    prefill_base_s: float = 0.0
    # For each uncached token; and for each pair of an uncached token and a token before it.
    prefill_per_token_s: float = 0.0
    prefill_per_pair_s: float = 0.0
    # Engines change kernels at some lengths, often a power of two. These multiply the time of a
    # prompt with 1, 1.4, 2, 2.8 and so on uncached tokens, each up to the next.
    prefill_factors: tuple[float, ...] = ()
    # As in llama-server and vLLM: prompts that wait together are prefilled in one pass, this many
    # tokens to a step, and the batch gets only one token with each of those steps.
    # None: each prefill runs beside the others, and slows nothing.
    prefill_batch_tokens: int | None = None
    # What each prompt after the first of a pass takes beyond its own time. It is negative where
    # they share a fixed cost. And the share of a step's time that the batch adds to a pass.
    prefill_joined_s: float = 0.0
    step_share: float = 1.0
    # Where the demand does not say how much was cached: the tokens that always are, as a chat
    # template's, and the share of a prefix that came before.
    cached_base_tokens: float = 0.0
    prefix_hit_ratio: float = 0.0

    # A step's time with a batch of 1, 2 and so on. Each request beyond those adds the same.
    step_s: tuple[float, ...] = (0.0,)
    step_per_request_s: float = 0.0
    # For each token of context in the whole batch.
    step_per_context_token_s: float = 0.0

    # Standard deviation over mean, from one request to the next. 1 is exponential.
    prefill_noise: float = 0.0
    decode_noise: float = 0.0
    # The true times may be this share longer or shorter. Intervals are simulated at both ends.
    speed_error: float = 0.0

    def prefill_time(self, input_tokens: float, cached_tokens: float = 0) -> float:
        uncached = input_tokens - cached_tokens
        pairs = cached_tokens + uncached / 2
        seconds = self.prefill_base_s + uncached * (
            self.prefill_per_token_s + pairs * self.prefill_per_pair_s
        )
        if self.prefill_factors and (band := length_band(uncached)) < len(self.prefill_factors):
            return seconds * self.prefill_factors[band]
        return seconds

    def step_time(self, batch: int, context_tokens: float = 0) -> float:
        beyond = batch - len(self.step_s)
        if beyond > 0:
            base = self.step_s[-1] + beyond * self.step_per_request_s
        else:
            base = self.step_s[batch - 1]
        return base + context_tokens * self.step_per_context_token_s

    def slowed(self, factor: float) -> Self:
        """With every time of work multiplied."""
        return msgspec.structs.replace(
            self,
            service_s=self.service_s and self.service_s * factor,
            prefill_base_s=self.prefill_base_s * factor,
            prefill_per_token_s=self.prefill_per_token_s * factor,
            prefill_per_pair_s=self.prefill_per_pair_s * factor,
            prefill_joined_s=self.prefill_joined_s * factor,
            step_s=tuple(seconds * factor for seconds in self.step_s),
            step_per_request_s=self.step_per_request_s * factor,
            step_per_context_token_s=self.step_per_context_token_s * factor,
        )
