"""What the commands that send load share: their target and their journal."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.common import fail, read_config
from sidecar.config import Config

if TYPE_CHECKING:
    from sidecar.planning.traces import Trace

TargetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="URL",
        help="An LLM server, or a sidecar in front of one. Repeat it for replicas.",
        show_default="the config's upstreams, with its admission and retries",
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="NAME", show_default="the trace's, or the target's only one"),
]
ApiKeyOption = Annotated[
    str | None,
    typer.Option("--api-key-env", metavar="VARIABLE", help="The variable that holds the API key."),
]
JournalOption = Annotated[
    Path | None,
    typer.Option(
        "--journal", metavar="FILE", help="A new file.", show_default="one in the state folder"
    ),
]
MaxLagOption = Annotated[
    str,
    typer.Option(
        "--max-lag", metavar="TIME", help="The run is invalid if its p99 send lag is longer."
    ),
]


def load_settings(file: Path | None, targets: list[str] | None, api_key_env: str | None) -> Config:
    from msgspec.structs import replace

    from sidecar.planning.replay.target import aimed_at

    config = read_config(file)
    if targets:
        return aimed_at(config, targets, api_key_env)
    # A variable left over from `serve` must not aim load at a server in production.
    if file is None or not config.upstreams:
        fail("no target: pass --target URL, or a --config with upstreams")
    keyed = [replace(u, api_key_env=api_key_env or u.api_key_env) for u in config.upstreams]
    return replace(config, upstreams=keyed)


def judged_as_recorded(trace: "Trace", config: Config, file: Path | None) -> Config:
    """A config file's classes beat the trace's, which beat the defaults."""
    from sidecar.planning.replay.from_trace import with_classes_of

    return with_classes_of(trace, config, replace=file is None)
