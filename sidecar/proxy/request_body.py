"""Reads a request's body whole: it chooses the class, and may have to be sent twice."""

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from sidecar.config import Size
from sidecar.proxy import stops
from sidecar.proxy.client import ClientConnection

# A piece costs some 40 bytes besides its own, so a trickle is gathered into larger ones.
_SMALL_PIECE = 1024


async def read_body(request: web.BaseRequest, client: ClientConnection, limit: Size) -> bytes:
    content = request.content
    if client.refusal:
        raise stops.StoppedError(client.refusal)
    if (request.content_length or 0) > limit:
        raise stops.StoppedError(stops.body_too_large(limit))
    expects_continue = request.headers.get("expect", "").lower() == "100-continue"
    if expects_continue and request.version >= HttpVersion11 and not content.is_eof():
        client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    pieces: list[bytes] = []
    size = 0
    try:
        while not content.at_eof():
            if client.gone and not content.is_eof():
                raise stops.StoppedError(stops.CLIENT_LEFT_UPLOADING)
            piece = await content.readany()
            size += len(piece)
            pieces.append(
                pieces.pop() + piece if pieces and len(pieces[-1]) < _SMALL_PIECE else piece
            )
            if size > limit:
                raise stops.StoppedError(stops.body_too_large(limit))
    except (web.RequestPayloadError, HttpProcessingError):
        raise stops.StoppedError(stops.BAD_CHUNKS) from None
    return b"".join(pieces)
