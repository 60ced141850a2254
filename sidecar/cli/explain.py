import os
import time
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli.common import (
    FAILED,
    ConfigOption,
    JsonOption,
    fail,
    inert,
    moment,
    print_json,
    read_config,
)
from sidecar.cli.own_journals import own_journals, warn
from sidecar.config.moments import EXAMPLES
from sidecar.record import short_text


def explain(
    wanted: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]",
            help="Of a request, task or incident. A request's X-Request-Id and the engine's"
            " response id work too.",
        ),
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"{EXAMPLES}.", show_default="now")
    ] = None,
    journal: Annotated[
        Path | None, typer.Option(metavar="FILE", show_default="the sidecar's own journals")
    ] = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tell what happened to a request, a task or an incident, or at a moment."""
    from sidecar.journal.layout import JournalError
    from sidecar.journal.merged import MergedReader
    from sidecar.journal.search import explain_id, explain_moment, is_in_the_future
    from sidecar.journal.siblings import left_out_sentences
    from sidecar.state import known_hasher

    if wanted is not None and at is not None:
        fail("give an id or --at, and not both")
    now, when = time.time(), moment("--at", at)
    if when is not None and is_in_the_future(when, now):
        fail(f"--at {at} is in the future")
    files = [journal] if journal else own_journals(read_config(config_file))
    story = None
    try:
        with MergedReader(files) as reader:
            warn(left_out_sentences(files))
            if wanted is None:
                story = explain_moment(reader, now if when is None else when, now)
            elif name := short_text(wanted.strip()):
                story = explain_id(reader, name, known_hasher(os.environ))
    except JournalError as error:
        fail(str(error))
    if story is None:
        fail(
            f"no request, task or incident in {', '.join(map(str, files))} has the id {wanted!r};"
            " retention may have deleted it, and a time needs --at",
            FAILED,
        )
    if as_json:
        print_json(story)
    else:
        print(*map(inert, story.sentences), sep="\n")
