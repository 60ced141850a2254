"""What an old and a new sidecar say to each other.

The two may be of different releases. So add fields only with defaults, and raise `VERSION` for any
other change. An upstream is named by its URL, and a time is on the machine's monotonic clock.
"""

from typing import Literal

import msgspec

from sidecar.record import Cause

VERSION = 1
PortName = Literal["listen", "admin_listen"]


class _Message(msgspec.Struct, tag=True):
    pass


# From the old one.


class Offer(_Message):
    """It comes with the listening sockets. Nothing has changed yet."""

    version: int
    # The setting that each socket is for, and each setting's address.
    ports: list[PortName]
    addresses: dict[PortName, str]
    activated: bool
    # Those that are ready have their models.
    upstreams: dict[str, list[str] | None]
    journal: str | None


class Refusal(_Message):
    reason: str


class HandedOver(_Message):
    """It has stopped accepting, and has sent its state and its claims."""


class JournalFree(_Message):
    pass


class Runs(_Message):
    """Those whose rows it may still send."""

    names: list[str]


class Row(_Message):
    table: str
    at: str
    id: str
    body: bytes
    run: str


class Saved(_Message):
    part: str
    key: str
    body: bytes | None


class IdleConnection(_Message):
    """It comes with the socket."""

    port: PortName


class Claim(_Message):
    """A request that holds a slot, or waits for one."""

    number: int
    class_name: str
    arrived_at: float
    queued_at: float
    size: int
    input_tokens: int
    team: str | None
    tenant: str | None
    deadline_at: float | None
    model: str | None
    avoid: str | None
    running_on: str | None


class Release(_Message):
    number: int


# From the new one.


class TakeOver(_Message):
    # Those whose idle connections it can serve.
    ports: list[PortName]
    shares_journal: bool


class GivenUpstream(msgspec.Struct):
    """Enough to reach one that the old sidecar may not have."""

    name: str
    url: str
    authorization: str | None
    ca_file: str | None


class Answer(_Message):
    """To a claim that waited."""

    number: int
    upstream: GivenUpstream | None
    refusal: Cause | None
    retry_after: int | None


Message = (
    Offer
    | Refusal
    | HandedOver
    | JournalFree
    | Runs
    | Row
    | Saved
    | IdleConnection
    | Claim
    | Release
    | TakeOver
    | Answer
)
