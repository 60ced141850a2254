from typing import Annotated

import typer

from sidecar import logs
from sidecar.cli.common import JsonOption, fail, print_json
from sidecar.config import Duration


def demo(
    duration: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Stop after this long, such as 30s.", show_default="Ctrl-C"
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Chooses the traffic.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Watch the sidecar measure bursty traffic to a simulated engine."""
    import uvloop
    from rich.console import Console

    from sidecar.demo.run import run_demo

    try:
        seconds = None if duration is None else Duration.parse(duration)
    except ValueError as error:
        fail(f"--duration: {error}")
    logs.configure("error", "text")
    summary = uvloop.run(run_demo(seconds, seed, Console(stderr=as_json, highlight=False)))
    if as_json:
        print_json(summary)
