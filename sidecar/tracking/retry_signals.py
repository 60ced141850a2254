"""What a request's headers and body say about being a retry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from sidecar.state import Hasher

# Hashing more would stall the event loop. A body's length and both its ends tell it apart.
_HASHED_END_BYTES = 512 * 1024
_AMZ_ATTEMPT = re.compile(r"\battempt=(\d+)")


@dataclass(slots=True)
class RetrySignals:
    retry_of: str | None
    # Keyed hashes that include the caller, so that two callers never match.
    idempotency_key: str | None
    fingerprint: str
    # Attempts before this one, by the SDK's count and then by a gateway's.
    position: tuple[int, int]

    @property
    def claims_retry(self) -> bool:
        return self.retry_of is not None or self.position > (0, 0)


def read_retry_signals(
    headers: Mapping[str, str], caller: str, path: str, body: bytes, hasher: Hasher
) -> RetrySignals:
    key = headers.get("idempotency-key") or headers.get("amz-sdk-invocation-id")
    amz = _AMZ_ATTEMPT.search(headers.get("amz-sdk-request", ""))
    by_sdk = max(
        _number(headers.get("x-stainless-retry-count")), _number(amz[1] if amz else "") - 1
    )
    by_gateway = max(0, _number(headers.get("x-envoy-attempt-count")) - 1)
    ends = body[:_HASHED_END_BYTES], body[max(_HASHED_END_BYTES, len(body) - _HASHED_END_BYTES) :]
    return RetrySignals(
        retry_of=headers.get("x-sidecar-retry-of") or None,
        idempotency_key=hasher.digest("idempotency", caller, path, key) if key else None,
        fingerprint=hasher.digest("request", caller, path, str(len(body)), *ends),
        position=(by_sdk, by_gateway),
    )


def _number(text: str | None) -> int:
    return int(text) if text and len(text) < 6 and text.isascii() and text.isdigit() else 0
