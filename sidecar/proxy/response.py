"""Writes one response to a client's socket, and chooses its framing."""

from sidecar.proxy.client import ClientConnection
from sidecar.proxy.headers import Header, has, serialise
from sidecar.proxy.request import ClientRequest


class ClientResponse:
    def __init__(self, request: ClientRequest, client: ClientConnection) -> None:
        self.request = request
        self.client = client
        self.sent_status: int | None = None
        self.sent_bytes = 0
        self._transport = client.transport
        self._unsent_head = b""
        self._in_chunks = self._ends_by_closing = False

    def start(
        self, status: int, reason: bytes, headers: list[Header], *, send_follows: bool = False
    ) -> None:
        """If `send` follows at once, the head goes with it, which saves a packet."""
        self.sent_status = status
        request, client = self.request, self.client
        modern = request.version == "1.1"
        bodyless = request.method == "HEAD" or status in (101, 204, 304)
        if not bodyless and not has(headers, b"content-length"):
            self._in_chunks, self._ends_by_closing = modern, not modern
        # After a 400, the upstream may disagree about where a chunked body ended.
        in_doubt = status == 400 and "transfer-encoding" in request.headers
        reusable = client.may_be_reused and not (self._ends_by_closing or in_doubt)
        client.closes_after_response = not reusable
        if self._in_chunks:
            headers = [*headers, (b"Transfer-Encoding", b"chunked")]
        if status != 101 and reusable != modern:
            headers = [*headers, (b"Connection", b"keep-alive" if reusable else b"close")]
        self._unsent_head = serialise(b"HTTP/1.1 %d %b" % (status, reason), headers)
        if not send_follows:
            self.send(b"")

    def send(self, data: bytes, chunk: bytes | None = None) -> None:
        """`chunk` is the data as an HTTP chunk, if the caller has that already."""
        if self._transport.is_closing():
            return
        if data:
            self.sent_bytes += len(data)
            if self._in_chunks:
                data = chunk or b"%x\r\n%b\r\n" % (len(data), data)
        if self._unsent_head:
            data, self._unsent_head = self._unsent_head + data, b""
        if data:
            self._transport.write(data)

    def finish(self) -> None:
        if self._in_chunks:
            self.client.write(b"0\r\n\r\n")

    def break_off(self) -> None:
        """Ends it so that the client can tell that the body is not whole."""
        self.client.closes_after_response = True
        # A missing last chunk or a short body shows by itself. A plain close would not.
        if self._ends_by_closing or self.client.gone:
            self.client.reset()
        else:
            self._transport.close()
