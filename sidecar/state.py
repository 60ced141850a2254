"""The state folder, and the secret key that turns ids and prompts into keyed hashes.

The key lives apart from the journals, so that a journal can be handed over without it.
"""

import hashlib
import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from sidecar.config import ConfigError
from sidecar.logs import fields
from sidecar.record import KEY_BYTES, Hasher

log = logging.getLogger(__name__)

_SHORTEST_SHARED_KEY = 32
_KEY_FILE = Path("keys", "hash.key")


def state_dir(environ: Mapping[str, str]) -> Path:
    if given := environ.get("SIDECAR_STATE_DIR"):
        return Path(given).expanduser()
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    # Path.expanduser would raise for a container's user who has no home.
    base = environ.get("XDG_STATE_HOME") or os.path.expanduser(usual)  # noqa: PTH111
    return Path(base, "llm-slo-sidecar")


def load_hasher(folder: Path) -> Hasher:
    """With the stored key, made on first use. If that fails, with a key for this run only."""
    file = folder / _KEY_FILE
    try:
        if not file.exists():
            _create_key(file)
        if text := file.read_bytes().strip():
            return _hasher_from(text)
        reason: str | None = "the file is empty"
    except OSError as error:
        reason = error.strerror
    log.warning(
        "no stored hashing key, so hashes will not match those of other runs",
        extra=fields(file=str(file), reason=reason),
    )
    return Hasher()


def shared_hasher(environ: Mapping[str, str]) -> Hasher | None:
    """With the key that every sidecar of a fleet is given, if there is one."""
    # A secret read from a file often ends in a newline.
    text = environ.get("SIDECAR_FLEET_KEY", "").strip()
    if text and len(text) < _SHORTEST_SHARED_KEY:
        raise ConfigError(
            f"SIDECAR_FLEET_KEY is shorter than {_SHORTEST_SHARED_KEY} characters;"
            " make one with: openssl rand -hex 32"
        )
    return _hasher_from(os.fsencode(text)) if text else None


def known_hasher(environ: Mapping[str, str]) -> Hasher | None:
    """With the key that a sidecar here would use, if there is one that can be read."""
    try:
        stored = state_dir(environ) / _KEY_FILE
        return shared_hasher(environ) or _hasher_from(stored.read_bytes().strip())
    except (OSError, ConfigError):
        return None


def _hasher_from(text: bytes) -> Hasher:
    return Hasher(hashlib.blake2b(text, digest_size=KEY_BYTES).digest())


def _create_key(file: Path) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
        draft.write(secrets.token_hex(KEY_BYTES) + "\n")
        draft.flush()
        # A link appears whole or not at all, and loses to another sidecar that got there first.
        try:
            file.hardlink_to(draft.name)
        except FileExistsError:
            return
