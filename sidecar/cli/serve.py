import os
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
) -> None:
    """Run the proxy in front of an LLM server."""
    import uvloop

    from sidecar import app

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
        uvloop.run(app.serve(config, lambda: load_config(config_file, os.environ, flags)))
    except ConfigError as error:
        fail(str(error))
    except app.StartError as error:
        fail(str(error), FAILED)
