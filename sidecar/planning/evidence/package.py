"""The files of a package: writes them, checks them, and compares two packages."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from sidecar import words
from sidecar.journal.destination import replacing
from sidecar.journal.lock import LOCK_SUFFIX
from sidecar.planning.errors import InputError
from sidecar.planning.evidence.results import FORMAT, Decision, Result

PLAN, TRACE, RESULT, REPORT = "plan.yaml", "trace.jsonl", "result.json", "report.html"
ENVIRONMENT, CHECKSUMS, CA_FILE = "environment.json", "SHA256SUMS", "target-ca.pem"
RECORDS, QUALITY = "records", "quality"
# In lower case, since some file systems ignore case.
RESERVED = {PLAN, TRACE, RESULT, REPORT, ENVIRONMENT, CHECKSUMS.lower(), CA_FILE, RECORDS, QUALITY}


class Verification(msgspec.Struct, kw_only=True):
    intact: bool
    checked: int
    changed: list[str]
    missing: list[str]
    # Such as a rerun made inside the folder. They are no part of the evidence.
    unlisted: list[str]


class CheckedPackage(msgspec.Struct):
    folder: str
    verification: Verification
    # None if the package is not intact, since nothing in it can then be relied on.
    result: Result | None


class Comparison(msgspec.Struct):
    packages: list[CheckedPackage]
    # What makes the two tests unlike, apart from the service under test.
    differences: list[str]


def write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as output:
        output.write(content)


def save(folder: Path, result: Result, report: bytes) -> None:
    """After each step, so that the package is whole wherever the run ends."""
    for lock in folder.glob(f"{RECORDS}/*{LOCK_SUFFIX}"):
        lock.unlink()
    environment = {"versions": result.versions} | result.environment
    for name, document in ((RESULT, result), (ENVIRONMENT, environment)):
        write(folder / name, msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    write(folder / REPORT, report)
    write_checksums(folder)


def write_checksums(folder: Path) -> None:
    """In the form that `sha256sum -c` reads."""
    lines = [f"{_sha256(folder / name)}  {name}\n" for name in sorted(_files(folder))]
    write(folder / CHECKSUMS, os.fsencode("".join(lines)))


def check_package(folder: Path) -> CheckedPackage:
    try:
        found = _verify(folder)
        return CheckedPackage(str(folder), found, _read_result(folder) if found.intact else None)
    except OSError as error:
        raise InputError(f"{folder} is not a package: {error.filename}: {error.strerror}") from None


def compare(first: Path, second: Path) -> Comparison:
    packages = [check_package(first), check_package(second)]
    a, b = (package.result for package in packages)
    return Comparison(packages, [*_differences(a, b)] if a and b else [])


def _verify(folder: Path) -> Verification:
    listed = {}
    for number, line in enumerate((folder / CHECKSUMS).read_bytes().splitlines(), 1):
        if match := re.fullmatch(rb"([0-9a-f]{64}) [ *](.+)", line):
            listed[os.fsdecode(match[2])] = match[1].decode()
        elif line.strip():
            raise InputError(f"{folder / CHECKSUMS}:{number}: not a checksum and a file's name")
    present = _files(folder)
    changed = [n for n in listed if n in present and _sha256(folder / n) != listed[n]]
    # Taking a file's line out must not hide a change to what the conclusions rest on. But samples
    # may be brought for a rerun, and reading a journal leaves SQLite's files beside it.
    for name in sorted(present - listed.keys()):
        if name.lower() in RESERVED or re.fullmatch(rf"{RECORDS}/.*\.(jsonl|db)", name):
            changed.append(name)
    missing = sorted({*listed, RESULT, PLAN, TRACE} - present)
    return Verification(
        intact=not changed and not missing,
        checked=len(listed),
        changed=changed,
        missing=missing,
        unlisted=sorted(present - {*listed, *changed}),
    )


def _files(folder: Path) -> set[str]:
    """Only these are ever opened, so a link or a listed path cannot lead outside the folder."""
    paths = (Path(place, name) for place, _, names in os.walk(folder) for name in names)
    names = {p.relative_to(folder).as_posix() for p in paths if p.is_file() and not p.is_symlink()}
    return names - {CHECKSUMS}


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _read_result(folder: Path) -> Result:
    try:
        document = msgspec.json.decode((folder / RESULT).read_bytes(), type=dict[str, Any])
        if document.get("sidecar_evidence") not in (None, FORMAT):
            raise InputError(f"{folder} was made by a newer sidecar; upgrade to read it")
        return msgspec.convert(document, Result)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{folder / RESULT}: not the result of a run: {error}") from None


def _differences(a: Result, b: Result) -> Iterator[str]:
    if a.scope.trace_sha256 != b.scope.trace_sha256:
        yield "the traces differ"
    if alone := sorted(a.task_types.keys() ^ b.task_types.keys()):
        yield f"only one of them has {words.listed(alone)}"
    for name in sorted(a.task_types.keys() & b.task_types.keys()):
        one, other = _terms(a.task_types[name]), _terms(b.task_types[name])
        if unlike := [term for term in one if one[term] != other[term]]:
            yield f"{name} differs in its {', '.join(unlike)}"


def _terms(decision: Decision) -> dict[str, object]:
    quality = decision.quality
    return {
        "goal": decision.goal,
        "targets": decision.targets,
        "samples": quality and quality.sha256,
        "checks": quality and quality.checks_sha256,
        "quality floor": quality and quality.tally.goal,
        "failure rule": (decision.on_failure, decision.permitted_interruption_s),
        "failures": [drill.failure for drill in decision.drills],
    }
