"""Finds when most requests were client errors, which a share on time does not count."""

from collections.abc import Mapping

import msgspec

from sidecar import words


class MostlyClientErrors(msgspec.Struct, kw_only=True):
    count: int
    # Of the requests that ended, retries included.
    share: float
    # Of the commonest kind.
    cause: str | None
    status: int | None

    @property
    def phrase(self) -> str:
        kind = " ".join(str(part) for part in (self.status, self.cause) if part)
        commonest = f", most often {kind}" if kind else ""
        return f"{words.percent(self.share)} of requests were client errors{commonest}"


def error_kind(cause: str | None, status: int | None) -> str:
    """What client errors are counted by. The cause alone does not tell a 401 from a 404."""
    return f"{cause or ''}:{status or ''}"


def mostly_client_errors(kinds: Mapping[str, int], ended: int) -> MostlyClientErrors | None:
    """None unless they are more than half of the requests that ended."""
    count = sum(kinds.values())
    if not ended or 2 * count <= ended:
        return None
    cause, _, status = min(kinds, key=lambda kind: (-kinds[kind], kind)).partition(":")
    return MostlyClientErrors(
        count=count,
        share=count / ended,
        cause=cause or None,
        status=int(status) if status.isdecimal() else None,
    )
