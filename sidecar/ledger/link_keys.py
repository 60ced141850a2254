"""The keyed hashes by which another sidecar, or a reader of journals, finds a request again."""

from typing import NamedTuple

from sidecar.record import Hasher

# Of each hash. Only those of one caller and one retry window must differ.
_KEPT_DIGITS = 16
SEPARATOR = "."


class LinkKeys(NamedTuple):
    """A record's `link_keys`, in their order there. Each hash includes the caller."""

    request: str
    fingerprint: str
    idempotency: str
    retry_of: str
    task: str
    # Numbers: `RetrySignals.rank`, and 1 if its deadline counts toward `on_time`.
    position: str
    trusted: str

    def text(self) -> str:
        return SEPARATOR.join(map(shortened, self))


def shortened(key: str) -> str:
    return key[:_KEPT_DIGITS]


def request_key(hasher: Hasher, caller: str, request_id: str) -> str:
    return hasher.digest("request id", caller, request_id)


def task_key(hasher: Hasher, caller: str, name: str) -> str:
    return shortened(hasher.digest("caller's task", caller, name))
