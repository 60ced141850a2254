"""Reads a task type's sample tasks. No message quotes one, since they are content."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from sidecar.config.convert import suggestion
from sidecar.planning.evidence.checks import Check, Command, JsonSchema, Match, Regex
from sidecar.planning.evidence.plan import EvidenceError, QualitySpec

# Linux refuses a larger variable at 128 KiB.
_MAX_EXPECTED_BYTES = 100_000


class _Line(msgspec.Struct, kw_only=True):
    id: str | int | None = None
    prompt: str | None = None
    messages: list[dict[str, Any]] | None = None
    match: str | int | None = None
    regex: str | None = None
    json_schema: dict[str, Any] | None = None
    # For the user's command.
    expected: Any = None


@dataclass
class QualitySample:
    """One distinct prompt, with the checks of every line that has it."""

    line: int
    messages: list[dict[str, Any]]
    checks: list[Check] = field(default_factory=list)


@dataclass(frozen=True)
class SampleSet:
    samples: list[QualitySample]
    repeats: int
    content: bytes
    sha256: str
    checks_sha256: str


def read_samples(quality: QualitySpec, home: Path, command_timeout: float) -> SampleSet | None:
    """None if the plan came in a package that was made without its samples."""
    file = home / quality.samples
    schema = _read_schema(home / quality.json_schema) if quality.json_schema else None
    if quality.sha256 and not file.exists():
        return None
    content, text = _read(file)
    digest = hashlib.sha256(content).hexdigest()
    if quality.sha256 and quality.sha256.lower() != digest:
        raise EvidenceError(f"{file} is not the file whose sha256 the plan gives")
    shared = [Regex(re.compile(quality.regex))] if quality.regex else []
    distinct: dict[str, QualitySample] = {}
    lines = [(n, line) for n, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    for number, line in lines:
        try:
            given = _parse(line)
            messages = given.messages or [{"role": "user", "content": given.prompt}]
            found = [*_own_checks(given), *shared, *([schema] if schema else [])]
            if quality.command:
                expected = _expected(given)
                found.append(Command(quality.command, home, command_timeout, expected))
            if not found:
                raise ValueError("has no check: give it match, regex or json_schema")
        except ValueError as error:
            raise EvidenceError(f"{file}:{number}: {error}") from None
        sample = distinct.setdefault(_identity(messages), QualitySample(number, messages))
        sample.checks += [check for check in found if check not in sample.checks]
    if not distinct:
        raise EvidenceError(f"{file} holds no sample")
    settings = (quality.max_tokens, quality.temperature, quality.regex, quality.command)
    of_checks = hashlib.sha256(json.dumps([*settings, schema and schema.schema]).encode())
    repeats = len(lines) - len(distinct)
    return SampleSet([*distinct.values()], repeats, content, digest, of_checks.hexdigest())


def _read(file: Path) -> tuple[bytes, str]:
    try:
        content = file.read_bytes()
        return content, content.decode(json.detect_encoding(content))
    except OSError as error:
        raise EvidenceError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise EvidenceError(f"{file}: not UTF-8 or UTF-16 text; save it as UTF-8") from None


def _read_schema(file: Path) -> JsonSchema:
    try:
        return JsonSchema.of(msgspec.json.decode(_read(file)[1]))
    except (ValueError, RecursionError) as error:
        raise EvidenceError(f"{file}: {error}") from None


def _parse(line: str) -> _Line:
    try:
        document = msgspec.json.decode(line, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a JSON object; write one whole sample on each line") from None
    for key in document:
        if key not in _Line.__struct_fields__:
            raise ValueError(
                f"unknown key {key[:40]!r}; {suggestion(key, _Line.__struct_fields__)}"
            )
    given = msgspec.convert(document, _Line)
    if bool(given.prompt) == bool(given.messages):
        raise ValueError("needs either prompt or messages")
    return given


def _own_checks(given: _Line) -> list[Check]:
    found: list[Check] = []
    if given.match is not None:
        found.append(Match(str(given.match)))
    if given.regex:
        try:
            found.append(Regex(re.compile(given.regex)))
        except (re.error, OverflowError, RecursionError):
            raise ValueError("its regex is not valid") from None
    if given.json_schema is not None:
        found.append(JsonSchema.of(given.json_schema))
    return found


def _expected(given: _Line) -> str:
    value = "" if given.expected is None else given.expected
    text = value if isinstance(value, str) else json.dumps(value)
    if "\0" in text or len(text.encode()) > _MAX_EXPECTED_BYTES:
        raise ValueError("`expected` must fit in a variable: up to 100 kB, with no NUL")
    return text


def _identity(messages: list[dict[str, Any]]) -> str:
    """Spacing and letter case do not make a new sample."""
    plain = [
        {key: " ".join(v.casefold().split()) if isinstance(v, str) else v for key, v in m.items()}
        for m in messages
    ]
    return json.dumps(plain, sort_keys=True)
