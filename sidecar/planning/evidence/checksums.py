"""A package's checksums, in the form that `sha256sum -c` reads."""

import hashlib
import os
import re
from pathlib import Path, PurePosixPath

from msgspec import Struct

from sidecar.planning.evidence import layout
from sidecar.planning.evidence.plan import EvidenceError


class Verification(Struct, kw_only=True):
    intact: bool
    checked: int
    changed: list[str]
    missing: list[str]
    # Such as a rerun made inside the folder. They are no part of the evidence.
    unlisted: list[str]


def sha256_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def write_checksums(folder: Path) -> None:
    lines = [f"{sha256_of(folder / name)}  {name}\n" for name in _files(folder)]
    (folder / layout.CHECKSUMS).write_bytes(os.fsencode("".join(lines)))


def verify(folder: Path) -> Verification:
    listed = _listed(folder)
    try:
        present = set(_files(folder))
        changed = [n for n in listed if n in present and sha256_of(folder / n) != listed[n]]
    except OSError as error:
        raise EvidenceError(f"{error.filename}: {error.strerror}") from None
    missing = [name for name in listed if name not in present]
    # Taking a file's line out must not hide a change to what the conclusions rest on.
    changed += sorted(name for name in present - listed.keys() if _is_evidence(name))
    needed = (layout.RESULT, layout.PLAN, layout.TRACE)
    missing += [name for name in needed if name not in present and name not in listed]
    return Verification(
        intact=not changed and not missing,
        checked=len(listed),
        changed=changed,
        missing=missing,
        unlisted=sorted(present - listed.keys() - set(changed)),
    )


def _is_evidence(name: str) -> bool:
    path = PurePosixPath(name)
    # Samples may be brought for a rerun, and reading a journal leaves SQLite's files beside it.
    if path.parts[0] == layout.RECORDS:
        return path.suffix in (".jsonl", ".db")
    return name.lower() in layout.RESERVED


def _listed(folder: Path) -> dict[str, str]:
    file = folder / layout.CHECKSUMS
    try:
        lines = file.read_bytes().splitlines()
    except OSError as error:
        raise EvidenceError(f"{folder} is not a package: {file}: {error.strerror}") from None
    listed = {}
    for number, line in enumerate(lines, 1):
        if match := re.fullmatch(rb"([0-9a-f]{64}) [ *](.+)", line):
            listed[os.fsdecode(match[2])] = match[1].decode()
        elif line.strip():
            raise EvidenceError(f"{file}:{number}: not a checksum and a file's name")
    return listed


def _files(folder: Path) -> list[str]:
    """Only these are ever opened, so a link or a listed path cannot lead outside the folder."""
    paths = (Path(place, name) for place, _, names in os.walk(folder) for name in names)
    names = (p.relative_to(folder).as_posix() for p in paths if p.is_file() and not p.is_symlink())
    return sorted(name for name in names if name != layout.CHECKSUMS)
