"""The `sidecar` command. Each subcommand is one file that parses, calls and prints.

Subcommands import their machinery when they run, so that none pays for another's imports.
"""

# Before the imports that take time.
from sidecar.cli import hangup  # noqa: F401

# isort: split
import io
import sys
from typing import Annotated

import typer

from sidecar import __version__
from sidecar.cli.check import check
from sidecar.cli.demo import demo
from sidecar.cli.doctor import doctor
from sidecar.cli.evidence import evidence
from sidecar.cli.explain import explain
from sidecar.cli.export import export
from sidecar.cli.fake_engine import fake_engine
from sidecar.cli.forecast import forecast
from sidecar.cli.plan import plan
from sidecar.cli.queue import queue
from sidecar.cli.ramp import ramp
from sidecar.cli.replay import replay
from sidecar.cli.report import report
from sidecar.cli.serve import serve
from sidecar.cli.teams import teams

app = typer.Typer(
    help="Measure how long people really wait for an LLM server.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback prints local variables, and those can hold prompts and credentials.
    pretty_exceptions_enable=False,
)
_RUNNING = (serve, demo, doctor, check, teams, explain, export, fake_engine)
_PLANNING = (report, replay, ramp, evidence, plan, forecast)
for command in (*_RUNNING, *_PLANNING):
    app.command()(command)
app.add_typer(queue)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sidecar {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    # A name from a file must not fail a finished run because the terminal cannot show it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="sidecar")
