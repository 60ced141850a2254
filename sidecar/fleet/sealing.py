"""Hides the few values that another replica must be able to read back, such as a root's id.

A keyed hash of the value is both its signature and the seed of the keyed hash that masks it, as in
SIV. So nothing can be read or forged without the shared key, and junk is told from a value.
"""

import base64
import hashlib
import hmac
from typing import TypeVar

import msgspec

from sidecar.state import Hasher

T = TypeVar("T")
_TAG_BYTES = 16


class JunkError(Exception):
    """The store holds something that no sidecar with this key put there."""


def seal(hasher: Hasher, place: str, value: object) -> str:
    """`place` is where it is kept. Moved anywhere else, it will not open."""
    plain = msgspec.msgpack.encode(value)
    tag = bytes.fromhex(hasher.digest("seal", place, plain))
    return base64.b64encode(tag + _masked(hasher, tag, plain)).decode()


def unseal(hasher: Hasher, place: str, text: str, kind: type[T]) -> T:
    try:
        sealed = base64.b64decode(text)
        tag = sealed[:_TAG_BYTES]
        plain = _masked(hasher, tag, sealed[_TAG_BYTES:])
        if hmac.compare_digest(tag.hex(), hasher.digest("seal", place, plain)):
            return msgspec.msgpack.decode(plain, type=kind)
    except (ValueError, msgspec.DecodeError):
        pass
    raise JunkError


def _masked(hasher: Hasher, tag: bytes, data: bytes) -> bytes:
    mask = hashlib.shake_256(hasher.digest("mask", tag).encode()).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))
