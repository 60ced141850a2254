import time
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from sidecar.cli.admin_client import DEFAULT_ADMIN, AdminOption, call_admin
from sidecar.cli.common import FAILED, JsonOption, fail, print_json

_POLL = 0.2

queue = typer.Typer(
    name="queue",
    help="See and control a running sidecar's queue. Changes need SIDECAR_ADMIN_TOKEN.",
    no_args_is_help=True,
)

RequestId = Annotated[str, typer.Argument(metavar="ID", help="From `sidecar queue list`.")]
UpstreamName = Annotated[str, typer.Argument(metavar="NAME", help="From `sidecar queue list`.")]
ClassName = Annotated[str | None, typer.Argument(metavar="[CLASS]", show_default="every class")]


@queue.command("list")
def list_requests(
    class_name: Annotated[str | None, typer.Option("--class", help="Only its requests.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many requests, oldest first.")] = 50,
    admin: AdminOption = DEFAULT_ADMIN,
    as_json: JsonOption = False,
) -> None:
    """Show the upstreams, the classes, and the requests that wait or run."""
    query = urlencode({"limit": limit} | ({"class": class_name} if class_name else {}))
    _show(call_admin(admin, f"/api/queue?{query}"), as_json)


@queue.command()
def cancel(
    request_id: RequestId, admin: AdminOption = DEFAULT_ADMIN, as_json: JsonOption = False
) -> None:
    """End a request, whether it waits or runs."""
    done = call_admin(admin, f"/api/requests/{_segment(request_id)}/cancel", {})
    print_json(done) if as_json else print(f"cancelled {request_id}")


@queue.command()
def retry(
    request_id: RequestId, admin: AdminOption = DEFAULT_ADMIN, as_json: JsonOption = False
) -> None:
    """Run again a request that has sent its client nothing yet."""
    done = call_admin(admin, f"/api/requests/{_segment(request_id)}/retry", {})
    print_json(done) if as_json else print(f"running {request_id} again")


@queue.command()
def pause(
    class_name: ClassName = None, admin: AdminOption = DEFAULT_ADMIN, as_json: JsonOption = False
) -> None:
    """Start no more requests. Those that run go on, and new ones queue."""
    _show(call_admin(admin, "/api/queue/pause", {"class": class_name}), as_json)


@queue.command()
def resume(
    class_name: ClassName = None, admin: AdminOption = DEFAULT_ADMIN, as_json: JsonOption = False
) -> None:
    """Undo a pause, or lift a stopping rule."""
    _show(call_admin(admin, "/api/queue/resume", {"class": class_name}), as_json)


@queue.command()
def limit(
    value: Annotated[
        str,
        typer.Argument(
            metavar="N|auto|off|config", help="`config` goes back to the configured one."
        ),
    ],
    upstream: Annotated[str | None, typer.Option(metavar="NAME", show_default="each one")] = None,
    admin: AdminOption = DEFAULT_ADMIN,
    as_json: JsonOption = False,
) -> None:
    """Set how many requests may run at once on an upstream."""
    settings: dict[str, object] = {"auto": "auto", "config": "config", "off": None}
    if value.isascii() and value.isdigit() and len(value) < 10 and int(value):
        settings[value] = int(value)
    if value not in settings:
        fail(f"{value!r} is not a limit; write a number from 1, auto, off or config")
    body = {"max_concurrency": settings[value], "upstream": upstream}
    _show(call_admin(admin, "/api/queue/limit", body), as_json)


@queue.command()
def drain(
    upstream: UpstreamName,
    wait: Annotated[bool, typer.Option("--wait", help="Return only once it is empty.")] = False,
    admin: AdminOption = DEFAULT_ADMIN,
    as_json: JsonOption = False,
) -> None:
    """Send an upstream no more requests, as for maintenance. Those that run there go on."""
    state = call_admin(admin, "/api/queue/drain", {"upstream": upstream})
    while wait and _is_emptying(state, upstream):
        time.sleep(_POLL)
        state = call_admin(admin, "/api/queue?limit=0")
    _show(state, as_json)


@queue.command()
def undrain(
    upstream: UpstreamName, admin: AdminOption = DEFAULT_ADMIN, as_json: JsonOption = False
) -> None:
    """Put a drained upstream back in service."""
    _show(call_admin(admin, "/api/queue/undrain", {"upstream": upstream}), as_json)


def _is_emptying(state: dict[str, Any], upstream: str) -> bool:
    rows = [row for row in state["upstreams"] if row["name"] == upstream]
    if any(not (row["drained"] or row["removed"]) for row in rows):
        fail(f"{upstream} has been put back in service", FAILED)
    return any(row["running"] for row in rows)


def _segment(request_id: str) -> str:
    if not (request_id.isascii() and request_id.isalnum()):
        fail(f"{request_id!r} is not a request's id")
    return request_id


def _show(state: dict[str, Any], as_json: bool) -> None:
    from sidecar.cli.queue_tables import print_state

    print_json(state) if as_json else print_state(state)
