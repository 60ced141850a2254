"""Reads a task type's samples, and checks an output. No message quotes either: they are content."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError, validators
from jsonschema.protocols import Validator
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from sidecar.planning.errors import InputError
from sidecar.planning.evidence.commands import Shell
from sidecar.planning.evidence.plan import QualitySpec, is_regex

# The check gave no answer, which says nothing about the output.
BROKEN = "check_broke"
# From here up, a shell says that it could not run the command, or that a signal ended it.
_SHELL_STATUS = 126
# Linux refuses a larger variable at 128 KiB.
_MAX_EXPECTED_BYTES = 100_000


class Line(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    id: Any = None
    prompt: str | None = None
    messages: list[dict[str, Any]] = []
    match: str | int | None = None
    regex: str | None = None
    json_schema: dict[str, Any] | None = None
    # For the user's command, which gets it as text.
    expected: Any = ""

    def __post_init__(self) -> None:
        if bool(self.prompt) == bool(self.messages):
            raise ValueError("needs either prompt or messages")
        self.messages = self.messages or [{"role": "user", "content": self.prompt}]
        if not isinstance(self.expected, str):
            self.expected = "" if self.expected is None else json.dumps(self.expected)
        if "\0" in self.expected or len(self.expected.encode()) > _MAX_EXPECTED_BYTES:
            raise ValueError("`expected` must fit in a variable: up to 100 kB, with no NUL")
        if not is_regex(self.regex):
            raise ValueError("its regex is not valid")
        if self.json_schema is not None:
            _validator(self.json_schema)


class SampleSet:
    def __init__(self, spec: QualitySpec, shell: Shell) -> None:
        self.spec, self._shell = spec, shell
        self._schema = _read_schema(shell.home / spec.json_schema) if spec.json_schema else None
        settings = [spec.max_tokens, spec.temperature, spec.regex, spec.command, self._schema]
        self.checks_sha256 = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
        # A sample is all the lines with one prompt, by the number of the first.
        self.samples: dict[int, list[Line]] = {}
        self.content, self.sha256 = b"", spec.sha256
        file = shell.home / spec.samples
        # A package that was made without its samples has only their digest.
        if file.exists() or not spec.sha256:
            self._read(file)

    def _read(self, file: Path) -> None:
        self.content, text = _read_text(file)
        self.sha256 = hashlib.sha256(self.content).hexdigest()
        if self.spec.sha256 and self.spec.sha256.lower() != self.sha256:
            raise InputError(f"{file} is not the file whose sha256 the plan gives")
        checks_all = self.spec.regex or self.spec.command or self.spec.json_schema
        first_lines: dict[str, int] = {}
        for number, written in enumerate(re.split(r"\r\n?|\n", text), 1):
            if not written.strip():
                continue
            try:
                line = msgspec.json.decode(written, type=Line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{file}:{number}: {error}; each line is one sample") from None
            if not (checks_all or line.regex) and line.match is None and line.json_schema is None:
                raise InputError(f"{file}:{number}: has no check: add match, regex or json_schema")
            first = first_lines.setdefault(_identity(line.messages), number)
            self.samples.setdefault(first, []).append(line)
        if not self.samples:
            raise InputError(f"{file} holds no sample")

    def failure(self, lines: list[Line], output: str) -> str | None:
        """The name of the first check that the output fails."""
        return next(filter(None, (self._failure(line, output) for line in lines)), None)

    def _failure(self, line: Line, output: str) -> str | None:
        if line.match is not None and output.strip() != str(line.match).strip():
            return "match"
        if not all(re.search(regex, output) for regex in (line.regex, self.spec.regex) if regex):
            return "regex"
        for schema in (line.json_schema, self._schema):
            try:
                if schema is not None and not _validator(schema).is_valid(_decode(output)):
                    return "json_schema"
            except msgspec.DecodeError:
                return "not_json"
            except (Unresolvable, RecursionError, re.error, OverflowError):
                return BROKEN
        if not self.spec.command:
            return None
        status = self._shell.run(self.spec.command, output, EVIDENCE_EXPECTED=line.expected).status
        if status is None or not 0 <= status < _SHELL_STATUS:
            return BROKEN
        return "command" if status else None


def _decode(text: str) -> Any:
    return msgspec.json.decode(text.encode(errors="replace"))


def _read_text(file: Path) -> tuple[bytes, str]:
    try:
        content = file.read_bytes()
        return content, content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 or UTF-16 text; save it as UTF-8") from None


def _read_schema(file: Path) -> Any:
    try:
        return _validator(_decode(_read_text(file)[1])).schema
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: {error}") from None


def _validator(schema: object) -> Validator:
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise ValueError("not a JSON schema")
    kind = validators.validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(schema)
        resource = Resource.from_contents(schema, DRAFT202012)
        _follow_references(resource, Registry().resolver_with_root(resource))
    except SchemaError as error:
        raise ValueError(f"not a valid JSON schema, at {error.json_path}") from None
    except Unresolvable:
        raise ValueError("a $ref points outside the schema, and nothing is fetched") from None
    # With a registry of our own, the library fetches nothing either.
    return kind(schema, registry=Registry())


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    for key in ("$ref", "$dynamicRef") if isinstance(resource.contents, dict) else ():
        if isinstance(reference := resource.contents.get(key), str):
            resolver.lookup(reference)
    for part in resource.subresources():
        _follow_references(part, resolver.in_subresource(part))


def _identity(messages: list[dict[str, Any]]) -> str:
    """Spacing and letter case do not make a new sample."""
    plain = [{key: str(value).casefold().split() for key, value in m.items()} for m in messages]
    return json.dumps(plain, sort_keys=True)
