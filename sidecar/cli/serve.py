import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from sidecar import logs
from sidecar.cli.common import FAILED, ConfigOption, UpstreamOption, config_with_upstream, fail
from sidecar.config import ConfigError, load_config


def serve(
    upstream: UpstreamOption = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="For clients.", show_default="127.0.0.1:8800"),
    ] = None,
    admin_listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="For metrics and records.", show_default="127.0.0.1:8801"
        ),
    ] = None,
    config_file: ConfigOption = None,
    journal: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|off",
            help="Where to keep the record.",
            show_default="a file in the state folder",
        ),
    ] = None,
    max_concurrency: Annotated[
        str | None,
        typer.Option(
            metavar="N|auto",
            help="Requests to run at once on each upstream. The rest wait in the sidecar.",
            show_default="no limit",
        ),
    ] = None,
    log_requests: Annotated[
        bool | None, typer.Option("--log-requests", help="Log one line for each request.")
    ] = None,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Take over from the sidecar on the same address."),
    ] = False,
    detach: Annotated[
        bool,
        typer.Option("--detach", help="Return once it is serving, and leave it running."),
    ] = False,
) -> None:
    """Run the proxy in front of an LLM server."""
    on_serving = _detach() if detach else lambda: None
    import uvloop

    from sidecar import serving
    from sidecar.app import StartError
    from sidecar.replacement import systemd

    flags = {
        "upstream": upstream,
        "listen": listen,
        "admin_listen": admin_listen,
        "journal": journal,
        "max_concurrency": max_concurrency,
        "log.requests": log_requests,
    }
    config = config_with_upstream(config_file, flags)
    logs.configure(config.log.level, config.log.format)
    try:
        passed = systemd.passed_sockets(os.environ, config)
        flags |= {port: str(systemd.address_of(sockets)) for port, sockets in passed.items()}
        read = partial(load_config, config_file, os.environ, flags)
        config = read() if passed else config
        uvloop.run(
            serving.serve(config, read, replace=replace, passed=passed, on_serving=on_serving)
        )
    except ConfigError as error:
        fail(str(error))
    except StartError as error:
        fail(str(error), FAILED)


def _detach() -> Callable[[], None]:
    """Returns in a child. The parent exits when that calls the result, or as it exits itself."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        is_serving = os.read(reading, 1)
        code = 0 if is_serving else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        raise typer.Exit(FAILED if code < 0 else code)
    os.close(reading)

    def on_serving() -> None:
        os.setsid()
        with contextlib.suppress(OSError), os.fdopen(writing, "wb", buffering=0) as pipe:
            pipe.write(b"1")

    return on_serving
