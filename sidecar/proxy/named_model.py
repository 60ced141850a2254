"""Finds the upstreams for a request that names a model, when there are several."""

import re

import msgspec

from sidecar.proxy import stops
from sidecar.proxy.client import ClientConnection, Flow
from sidecar.proxy.relay import ClientResponse
from sidecar.proxy.services import Services
from sidecar.record import short_text
from sidecar.scheduling.ticket import Upstreams

_MODEL_IN_PATH = re.compile(r"/v1/models/(.+)|/v2/models/([^/]+)")
# These are about a model that must exist. Others, such as `/api/pull`, may name a new one.
_NEED_THE_MODEL = ("/api/show", "/tokenize", "/detokenize", "/apply-template", "/count_tokens")
# Searching this much takes a few milliseconds.
_MAX_SEARCHED_BYTES = 4 * 2**20


class _Naming(msgspec.Struct):
    model: str | None = None
    # Ollama's older spelling.
    name: str | None = None


def serving(services: Services, client: ClientConnection, model: str | None) -> Flow[Upstreams]:
    """Empty if none serves it, even by fresh lists."""
    if services.admission.models().may_be_new(model):
        yield from client.wait_for(services.read_model_lists())
    return services.admission.models().serving(model)


def upstreams_for_call(
    services: Services, response: ClientResponse, body: bytes
) -> Flow[Upstreams]:
    """For a request that is not inference. Raises `StoppedError` if none has a model it needs."""
    request = response.request
    path = services.config.upstreams[0].url.base_path + request.path
    is_ollamas = request.path.startswith("/api/")
    in_path = _MODEL_IN_PATH.search(path) if request.method in ("GET", "HEAD", "DELETE") else None
    model = short_text(in_path[1] or in_path[2] if in_path else _named_in(body, is_ollamas))
    if model and (in_path or path.endswith(_NEED_THE_MODEL)):
        among = yield from serving(services, response.client, model)
        if among == frozenset():
            raise stops.StoppedError(stops.UNKNOWN_MODEL)
    else:
        among = services.admission.models().serving(model) if model else None
    ollamas = services.admission.models().of_ollama() if is_ollamas else None
    if among and ollamas:
        return among & ollamas or (among if path.endswith(_NEED_THE_MODEL) else ollamas)
    return among or ollamas


def _named_in(body: bytes, is_ollamas: bool) -> str | None:
    try:
        naming = msgspec.json.decode(
            body if len(body) <= _MAX_SEARCHED_BYTES else b"", type=_Naming
        )
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return naming.model or (naming.name if is_ollamas else None)
