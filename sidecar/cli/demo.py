from typing import Annotated

import typer

from sidecar import logs
from sidecar.cli.common import JsonOption, print_json, seconds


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
    """Watch the sidecar find a flood and a freeze on a simulated engine, in two minutes."""
    import uvloop
    from rich.console import Console

    from sidecar.demo.run import run_demo

    limit = None if duration is None else seconds("--duration", duration)
    logs.configure("error", "text")
    summary = uvloop.run(run_demo(limit, seed, Console(stderr=as_json, highlight=False)))
    if as_json:
        print_json(summary)
