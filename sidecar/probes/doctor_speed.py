"""Times a few streamed replies, for the targets that `sidecar doctor --write-config` writes."""

import secrets
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from sidecar.config import Duration, Upstream
from sidecar.probes.client import MAX_BODY_BYTES, UpstreamClient
from sidecar.probes.doctor_evidence import GENERATION_TIMEOUT, dig, events_in

_RUNS = 3
_REPLY_TOKENS = 32
# Long enough for reading it to show in the first token's time, and short enough for any context.
_PROMPT_WORDS = 400
_SENTENCE = "The old ferry crossed the river at dawn every day. "
_OUTPUT_FIELDS = ("content", "reasoning", "reasoning_content", "tool_calls")
# With fewer, the reply was too short to time, or something on the way held it back.
_FEWEST_ARRIVALS = 4

# Seconds since the request was sent, and the events that had then come.
_Arrival = tuple[float, list[dict[str, Any]]]


@dataclass(frozen=True)
class Speed:
    """Medians over the replies."""

    replies: int
    first_token_s: float
    tpot_s: float | None

    def __str__(self) -> str:
        each = f"{_rough(self.tpot_s)} a token" if self.tpot_s else "too few tokens came to time"
        return (
            f"first token in {_rough(self.first_token_s)}, then {each} (warm model, prompt of"
            f" {_PROMPT_WORDS} words, median of {self.replies})"
        )


def _rough(seconds: float) -> str:
    return str(Duration(float(f"{seconds:.3g}")))


async def measure_speed(upstream: Upstream, model: str) -> Speed | None:
    """One reply at a time, until one fails. None if the first does."""
    client = _TimingClient(upstream)
    runs: list[Speed] = []
    while len(runs) < _RUNS and (run := _speed_of(await client.stream(_request(model)))):
        runs.append(run)
    if not runs:
        return None
    tpots = [run.tpot_s for run in runs if run.tpot_s]
    first_token = statistics.median(run.first_token_s for run in runs)
    return Speed(len(runs), first_token, statistics.median(tpots) if tpots else None)


def _request(model: str) -> dict[str, object]:
    story = _SENTENCE * (_PROMPT_WORDS // len(_SENTENCE.split()))
    # It begins differently each time, so that a prefix cache cannot flatter the engine.
    prompt = f"{secrets.token_hex(4)}. {story}Now write a long story about that ferry."
    return {
        "model": model,
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": _REPLY_TOKENS,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _speed_of(arrivals: list[_Arrival]) -> Speed | None:
    events = [event for _, together in arrivals for event in together]
    outputs = [at for at, together in arrivals for event in together if _has_output(event)]
    if not outputs or any(event.get("error") for event in events):
        return None
    if len(set(outputs)) < _FEWEST_ARRIVALS:
        return Speed(1, outputs[0], None)
    # An event can hold several tokens, so the engine's own count is better, if it is believable.
    counts = [dig(event, "usage", "completion_tokens") for event in events]
    tokens = max([len(outputs), *(n for n in counts if isinstance(n, int) and n <= _REPLY_TOKENS)])
    return Speed(1, outputs[0], (outputs[-1] - outputs[0]) / (tokens - 1))


def _has_output(event: dict[str, Any]) -> bool:
    return any(dig(event, "choices", 0, "delta", name) for name in _OUTPUT_FIELDS)


class _TimingClient(UpstreamClient):
    async def stream(self, body: Mapping[str, object]) -> list[_Arrival]:
        """Empty if the chat completion failed."""
        url = URL(f"{self._root}/v1/chat/completions", encoded=True)
        timeout, session = aiohttp.ClientTimeout(total=GENERATION_TIMEOUT), self._open()
        request = session.post(url, json=body, allow_redirects=False, timeout=timeout)
        arrivals: list[_Arrival] = []
        rest, sent = b"", time.monotonic()
        try:
            async with session, request as response:
                async for chunk in response.content.iter_any():
                    if response.status != 200 or response.content.total_bytes > MAX_BODY_BYTES:
                        return []
                    lines, _, rest = (rest + chunk).rpartition(b"\n")
                    arrivals.append((time.monotonic() - sent, events_in(lines)))
        except (aiohttp.ClientError, OSError):
            return []
        return arrivals
