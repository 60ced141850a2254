import getpass
import json
import sys
from typing import Annotated, Any

import typer

from sidecar.cli.admin_client import DEFAULT_ADMIN, AdminOption, call_admin
from sidecar.cli.common import JsonOption, fail, print_json
from sidecar.cli.tables import print_table, seconds_text
from sidecar.config.checks import team_name_problem
from sidecar.config.schema import NOBODY


def teams(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="Print the config entry that gives this name to the API key on standard input.",
            show_default=False,
        ),
    ] = None,
    key: Annotated[
        bool, typer.Option("--key", help="The same, with a name for you to change.")
    ] = False,
    admin: AdminOption = DEFAULT_ADMIN,
    as_json: JsonOption = False,
) -> None:
    """List the teams that a running sidecar has seen, or name one."""
    if key or name is not None:
        _print_entry("my-team" if name is None else name, as_json)
        return
    document = call_admin(admin, "/api/teams")
    print_json(document) if as_json else _print_teams(document)


def _print_entry(name: str, as_json: bool) -> None:
    from sidecar.ledger.teams import credential_digest

    if problem := team_name_problem(name):
        fail(problem)
    if sys.stdin.isatty():
        text = getpass.getpass("API key: ")
    else:
        text = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    words = text.split()
    # People copy the whole header as well.
    words = words[-1:] if len(words) > 1 and words[-2].lower() == "bearer" else words
    if len(words) != 1:
        fail(f"give one API key on standard input; it has {len(words)} words")
    digests = [credential_digest(words[0])]
    if as_json:
        print_json({"teams": {name: {"credential_sha256": digests}}})
    else:
        print(f"teams:\n  {json.dumps(name)}:\n    credential_sha256: {json.dumps(digests)}")


def _print_teams(document: dict[str, Any]) -> None:
    headings = ["TEAM", "REQUESTS", "TOKENS IN", "TOKENS OUT", "ENGINE TIME", "ON TIME", "WAITED"]
    headings += ["CAUSED", *([f"COST ({document['currency']})"] if document["currency"] else [])]
    by_caused = sorted(document["teams"].items(), key=lambda item: -item[1]["caused_wait_s"])
    print(f"Since {document['since'][:19]}Z.")
    print_table(headings, (_row(name, totals)[: len(headings)] for name, totals in by_caused))


def _row(name: str, totals: dict[str, Any]) -> list[object]:
    share, cost, caused = totals["on_time_share"], totals["cost"], totals["caused_wait_s"]
    if name == NOBODY:
        return [name, *[None] * 6, seconds_text(caused), None]
    return [
        name,
        *(totals[key] for key in ("requests", "input_tokens", "output_tokens")),
        seconds_text(totals["slot_s"]),
        None if share is None else f"{int(share * 1000) / 10:g}%",
        seconds_text(totals["wait_s"]),
        seconds_text(caused),
        None if cost is None else f"{cost:.2f}",
    ]
