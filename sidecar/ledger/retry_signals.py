"""What a request's headers and body say about being a retry."""

import re
from collections.abc import Mapping

import msgspec

from sidecar.state import Hasher

# Hashing more would stall the event loop. A body's length and both its ends tell it apart.
_HASHED_END_BYTES = 512 * 1024
# Begins the fingerprint of a request whose body was never read, and so could have been any.
NO_BODY = "-"
_RANK_BASE = 100_000
_AMZ_ATTEMPT = re.compile(r"\battempt=(\d+)")


class RetrySignals(msgspec.Struct, gc=False):
    retry_of: str | None
    # Keyed hashes that include the caller, so that two callers never match.
    idempotency_key: str | None
    fingerprint: str
    # Attempts before this one, by the SDK's count and then by a gateway's.
    position: tuple[int, int]

    @property
    def claims_retry(self) -> bool:
        return self.retry_of is not None or self.position > (0, 0)

    @property
    def says_nothing(self) -> bool:
        """Only its body could show that it is a retry."""
        return not (self.claims_retry or self.idempotency_key)

    @property
    def rank(self) -> int:
        """`position` as one number, in the same order."""
        return self.position[0] * _RANK_BASE + self.position[1]


def position_of(rank: int) -> tuple[int, int]:
    return divmod(rank, _RANK_BASE)


def read_retry_signals(
    headers: Mapping[str, str], caller: str, path: str, body: bytes, hasher: Hasher
) -> RetrySignals:
    key = headers.get("idempotency-key") or headers.get("amz-sdk-invocation-id")
    by_sdk = _number(headers.get("x-stainless-retry-count"))
    if (amz := headers.get("amz-sdk-request")) and (attempt := _AMZ_ATTEMPT.search(amz)):
        by_sdk = max(by_sdk, _number(attempt[1]) - 1)
    by_gateway = max(0, _number(headers.get("x-envoy-attempt-count")) - 1)
    size = len(body)
    if size > 2 * _HASHED_END_BYTES:
        body = body[:_HASHED_END_BYTES] + body[-_HASHED_END_BYTES:]
    digest = hasher.digest("request", f"{caller} {size} {path}", body)
    return RetrySignals(
        retry_of=headers.get("x-sidecar-retry-of") or None,
        idempotency_key=hasher.digest("idempotency", caller, path, key) if key else None,
        fingerprint=digest if size else NO_BODY + digest,
        position=(by_sdk, by_gateway),
    )


def _number(text: str | None) -> int:
    return int(text) if text and len(text) < 6 and text.isascii() and text.isdigit() else 0
