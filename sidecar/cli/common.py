"""What the commands share: exit codes, `--json`, and reading flags and settings."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, NoReturn, TypeVar

import msgspec
import typer

from sidecar.config import Config, ConfigError, Duration, load_config
from sidecar.config.moments import parse_moment

FAILED = 1
BAD_INPUT = 2
_T = TypeVar("_T")

TeamOption = Annotated[
    list[str] | None,
    typer.Option("--team", metavar="NAME", help="Only this team. Repeat it for several."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
UpstreamOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The LLM server: http://host:port or unix:/path.sock."),
]
ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", envvar="SIDECAR_CONFIG", help="A YAML config."),
]


def fail(message: str, code: int = BAD_INPUT) -> NoReturn:
    print(f"error: {inert(message)}", file=sys.stderr)
    raise typer.Exit(code)


def inert(text: str) -> str:
    """Escapes control characters, so outside text cannot start a line or drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_json(report: object) -> None:
    print(json.dumps(msgspec.to_builtins(report, enc_hook=_plain), indent=2))


def _plain(value: object) -> object:
    """Durations are printed as seconds, sizes as bytes, and other settings as their text."""
    return next((kind(value) for kind in (float, int) if isinstance(value, kind)), str(value))


def parse_flag(flag: str, parse: Callable[[str], _T], text: str) -> _T:
    try:
        return parse(text)
    except ValueError as error:
        fail(f"{flag}: {error}")


def seconds(flag: str, text: str, kind: type[Duration] = Duration) -> float:
    return float(parse_flag(flag, kind.parse, text))


def moment(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    return parse_flag(flag, lambda said: parse_moment(said, time.time()), text)


def read_config(path: Path | None, flags: Mapping[str, object] | None = None) -> Config:
    try:
        return load_config(path, os.environ, flags)
    except ConfigError as error:
        fail(str(error))


def config_with_upstream(path: Path | None, flags: Mapping[str, object]) -> Config:
    config = read_config(path, flags)
    if not config.upstreams:
        fail(
            "no upstream: pass --upstream URL, set SIDECAR_UPSTREAM, or add upstreams to the config"
        )
    return config
