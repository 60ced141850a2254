"""Checks of one model output. A failure is reported as a word that quotes none of the output."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec
from jsonschema import Draft202012Validator, SchemaError, validators
from jsonschema.protocols import Validator
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from sidecar.planning.evidence.commands import run_command

# The check gave no answer, which says nothing about the output.
BROKEN = "check_broke"
# From here up, a shell says that it could not run the command, or that a signal ended it.
_SHELL_STATUS = 126


class Check(Protocol):
    def failure(self, output: str) -> str | None: ...


@dataclass(frozen=True)
class Match:
    text: str

    def failure(self, output: str) -> str | None:
        return None if output.strip() == self.text.strip() else "match"


@dataclass(frozen=True)
class Regex:
    pattern: re.Pattern[str]

    def failure(self, output: str) -> str | None:
        return None if self.pattern.search(output) else "regex"


@dataclass(frozen=True)
class JsonSchema:
    schema: dict[str, Any]
    validator: Validator = field(compare=False)

    @classmethod
    def of(cls, schema: object) -> Self:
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
        except RecursionError:
            raise ValueError("the schema is nested too deeply") from None
        # With a registry of our own, the library fetches nothing either.
        return cls(schema, kind(schema, registry=Registry()))

    def failure(self, output: str) -> str | None:
        try:
            document = msgspec.json.decode(output)
        except (ValueError, RecursionError):
            return "not_json"
        try:
            return None if self.validator.is_valid(document) else "json_schema"
        except (Unresolvable, RecursionError, re.error, OverflowError):
            return BROKEN


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for key in ("$ref", "$dynamicRef"):
            if isinstance(reference := resource.contents.get(key), str):
                resolver.lookup(reference)
    for part in resource.subresources():
        _follow_references(part, resolver.in_subresource(part))


@dataclass(frozen=True)
class Command:
    command: Sequence[str]
    home: Path
    timeout: float
    expected: str

    def failure(self, output: str) -> str | None:
        status = run_command(
            self.command,
            self.home,
            self.timeout,
            given=output.encode(errors="replace"),
            variables={"EVIDENCE_EXPECTED": self.expected},
        ).status
        if status is None or not 0 <= status < _SHELL_STATUS:
            return BROKEN
        return "command" if status else None


def first_failure(checks: Sequence[Check], output: str) -> str | None:
    return next(filter(None, (check.failure(output) for check in checks)), None)
