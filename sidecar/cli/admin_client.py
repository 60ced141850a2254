"""Calls a running sidecar's admin port."""

import json
import os
from typing import Annotated, Any

import typer

from sidecar.cli.common import BAD_INPUT, FAILED, fail
from sidecar.config import UpstreamUrl

DEFAULT_ADMIN = "127.0.0.1:8801"
_TIMEOUT = 10
AdminOption = Annotated[
    str,
    typer.Option(
        metavar="HOST:PORT", envvar="SIDECAR_ADMIN_LISTEN", help="Its admin port, or URL."
    ),
]


def call_admin(admin: str, path: str, body: object = None) -> dict[str, Any]:
    import http.client

    try:
        url = UpstreamUrl(admin if "://" in admin else f"http://{admin}")
    except ValueError:
        fail("--admin: write it like 127.0.0.1:8801")
    token = os.environ.get("SIDECAR_ADMIN_TOKEN", "").strip()
    if not token.isprintable():
        fail("SIDECAR_ADMIN_TOKEN holds a control character")
    headers = {"Authorization": f"Bearer {token}".encode()} if token else {}
    # It follows no redirect and takes no proxy, so the token goes only where it was sent.
    kind = http.client.HTTPSConnection if url.tls else http.client.HTTPConnection
    connection = kind(url.host, url.port, timeout=_TIMEOUT)
    try:
        method, sent = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, url.base_path + path, sent, headers)
        response = connection.getresponse()
        text = response.read()
    except (OSError, http.client.HTTPException) as error:
        fail(f"no answer from {url}: {error}; name the admin port with --admin", FAILED)
    finally:
        connection.close()
    try:
        document: dict[str, Any] = json.loads(text)
        done = response.status == 200 and document.keys() & {"classes", "action", "teams"}
        problem = "" if done else "" + document["error"]
    except (ValueError, TypeError, KeyError, AttributeError):
        fail(f"{url} is not a sidecar's admin port (status {response.status})")
    if response.status == 401:
        problem = "set SIDECAR_ADMIN_TOKEN to that sidecar's admin token"
    if problem:
        fail(problem, FAILED if response.status == 409 else BAD_INPUT)
    return document
