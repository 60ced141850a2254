"""Answers a request for the list of models with the lists of all the upstreams.

Each upstream is asked with the caller's own headers, so a caller sees only what it could have seen
there. If none gives a list, the caller gets one of their answers unchanged.
"""

from typing import Any

import msgspec

from sidecar.proxy import headers, stops
from sidecar.proxy.client import Flow
from sidecar.proxy.relay import ClientResponse, Relay, RelayResult, Withheld
from sidecar.proxy.services import Services

_ANSWERED_WITHIN = 5.0
_MAX_LIST_BYTES = 2 * 2**20
_ANY_STATUS = range(1000)
# By the end of the path: the key of the list, and the key of an entry's name.
_SHAPES = {"/v1/models": ("data", "id"), "/api/tags": ("models", "name")}
# They would bring a body that is compressed, or not whole.
_NOT_ASKED = ("accept-encoding", "range", "if-none-match", "if-modified-since")
_OF_ONE_BODY = frozenset({b"content-length", b"etag", b"last-modified"})


def answer(services: Services, response: ClientResponse) -> Flow[bool]:
    """False if the request is for something else, or one upstream's list will do."""
    request, models = response.request, services.admission.models()
    path = services.config.upstreams[0].url.base_path + request.path
    path = "/v1/models" if path == "/models" else path
    shape = next((shape for end, shape in _SHAPES.items() if path.endswith(end)), None)
    names = [each.name for each in services.scheduler.replicas.among(None) if each.ready]
    is_plain_get = request.method == "GET" and not request.asks_upgrade
    has_body = (
        request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
    )
    if not (shape and names and is_plain_get) or has_body or models.has_only_replicas:
        return False
    relays = yield from _ask_each(services, response, names)
    key, name_key = shape
    merged: dict[str, Any] = {}
    first: Relay | None = None
    for upstream, relay in zip(names, relays, strict=True):
        if (entries := _entries(relay, key)) is None:
            continue
        first = first or relay
        for entry in entries:
            name = entry.get(name_key) if isinstance(entry, dict) else None
            if isinstance(name, str) and not models.is_withheld(name, upstream):
                merged.setdefault(name, entry)
    if first and first.withheld:
        document = {"object": "list"} if key == "data" else {}
        _replace_body(first.withheld, msgspec.json.encode(document | {key: [*merged.values()]}))
    chosen = first or min(relays, key=_order_of_failure)
    if isinstance(chosen.result, stops.Stop):
        raise stops.StoppedError(chosen.result)
    chosen.deliver_withheld()
    return True


def _ask_each(services: Services, response: ClientResponse, names: list[str]) -> Flow[list[Relay]]:
    request = response.request
    request.raw_headers = headers.without(request.raw_headers, [n.encode() for n in _NOT_ASKED])
    request.headers = {k: value for k, value in request.headers.items() if k not in _NOT_ASKED}
    relays = [
        Relay(services, response, pool, None, None, _ANY_STATUS, None, False, _MAX_LIST_BYTES)
        for pool in map(services.pools.__getitem__, names)
    ]

    def give_up() -> None:
        for relay in relays:
            relay.give_up(stops.LIST_TOO_SLOW)

    timer = services.clock.call_later(_ANSWERED_WITHIN, give_up)
    try:
        for relay in relays:
            relay.send([b""], b"", None)
        while any(relay.result is None for relay in relays):
            yield
    finally:
        timer.cancel()
        for relay in relays:
            relay.abort()
    return relays


def _entries(relay: Relay, key: str) -> list[object] | None:
    withheld = relay.withheld
    if relay.result is not RelayResult.WITHHELD or not withheld or withheld.head.status != 200:
        return None
    try:
        document = msgspec.json.decode(withheld.body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    # Ollama with no model has null here.
    entries = document.get(key, False) if isinstance(document, dict) else False
    return [] if entries is None else entries if isinstance(entries, list) else None


def _order_of_failure(relay: Relay) -> int:
    """A refusal tells the caller most, and an engine that lacks the route least."""
    if relay.result is not RelayResult.WITHHELD or not relay.withheld:
        return 2
    return {401: 0, 403: 0, 404: 3}.get(relay.withheld.head.status, 1)


def _replace_body(withheld: Withheld, body: bytes) -> None:
    head, withheld.body = withheld.head, bytearray(body)
    head.headers = headers.without(head.headers, _OF_ONE_BODY)
    head.headers.append((b"Content-Length", b"%d" % len(body)))
    head.by_name = {k.decode().lower(): value.decode("latin-1") for k, value in head.headers}
