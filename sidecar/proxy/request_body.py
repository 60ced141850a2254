"""Reads a request's body whole: it chooses the class, and may have to be sent twice."""

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from sidecar.config import Size
from sidecar.proxy import stops
from sidecar.proxy.client import ClientConnection
from sidecar.steps import in_turns
from sidecar.stream.blocks import Blocks


async def read_body(request: web.BaseRequest, client: ClientConnection, limit: Size) -> bytes:
    content = request.content
    if client.refusal:
        raise stops.StoppedError(client.refusal)
    if (request.content_length or 0) > limit:
        raise stops.StoppedError(stops.body_too_large(limit))
    if content.is_eof() and content.total_bytes <= limit and not content.exception():
        return content.read_nowait()
    expects_continue = request.headers.get("expect", "").lower() == "100-continue"
    if expects_continue and request.version >= HttpVersion11 and not content.is_eof():
        client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = Blocks()
    try:
        while not content.at_eof():
            if client.gone and not content.is_eof():
                raise stops.StoppedError(stops.CLIENT_LEFT_UPLOADING)
            body.add(await content.readany())
            if body.size > limit:
                raise stops.StoppedError(stops.body_too_large(limit))
    except (web.RequestPayloadError, HttpProcessingError):
        raise stops.StoppedError(stops.BAD_CHUNKS) from None
    return await in_turns(body.take_whole())
