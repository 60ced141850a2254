"""The `sidecar` command. Each subcommand is one file that parses, calls and prints.

Subcommands import their machinery when they run, so that none pays for another's imports.
"""

# Before the imports that take time.
from sidecar.cli import hangup  # noqa: F401

# isort: split
import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from sidecar import __version__

app = typer.Typer(
    help="Measure how long people really wait for an LLM server.",
    epilog="Begin with `sidecar doctor --upstream URL`. `sidecar COMMAND --help` has examples.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback prints local variables, and those can hold prompts and credentials.
    pretty_exceptions_enable=False,
)
# A server would keep the other commands, and all their help, in memory for as long as it runs.
if sys.argv[1:2] == ["serve"] and "--help" not in sys.argv:
    app.command()(import_module("sidecar.cli.serve").serve)
else:
    import_module("sidecar.cli.contents").add_commands(app)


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
