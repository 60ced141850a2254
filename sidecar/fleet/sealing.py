"""Encrypts the few values that another replica must be able to read back, such as a root's id.

Nothing can be read or forged without the shared key. AES-SIV needs no nonce, so replicas need not
agree on one.
"""

import base64
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

import msgspec

from sidecar.record import Hasher

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

T = TypeVar("T")


class JunkError(Exception):
    """The store holds something that no sidecar with this key put there."""


@lru_cache(maxsize=1)
def cipher_of(hasher: Hasher) -> "AESSIV":
    """Raises ImportError without the fleet extra."""
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(bytes.fromhex(hasher.digest("seal", "sign") + hasher.digest("seal", "encrypt")))


def seal(hasher: Hasher, place: str, value: object) -> str:
    """`place` is where it is kept. Moved anywhere else, it will not open."""
    sealed = cipher_of(hasher).encrypt(msgspec.msgpack.encode(value), [place.encode()])
    return base64.b64encode(sealed).decode()


def unseal(hasher: Hasher, place: str, text: str, kind: type[T]) -> T:
    from cryptography.exceptions import InvalidTag

    try:
        plain = cipher_of(hasher).decrypt(base64.b64decode(text), [place.encode()])
        return msgspec.msgpack.decode(plain, type=kind)
    except (ValueError, InvalidTag, msgspec.DecodeError):
        raise JunkError from None
