"""Do no harm: what goes in comes out."""

import asyncio
import gzip
import ssl
import tempfile

import aiohttp
import pytest
import trustme
from aiohttp import web

from tests.rig import has
from tests.wire import CHAT, DONE, JSON, SSE, BrokenResponseError, chat_body, delta, until


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"])
@pytest.mark.parametrize(
    "target", [b"/", b"/a/../b/%7Ex?q=%2F&q=2", b"//other.invalid/x", b"/x?", b"/metrics"]
)
async def test_method_target_and_body_reach_the_upstream_as_sent(rig, method, target):
    await rig.start()
    client = await rig.send(method, target, b"\x00\xffbody")
    call = await rig.upstream.next()
    call.respond(b"\x00\xffreply", 418, [])
    await client.whole()
    assert (call.method, call.target, call.body) == (method, target, b"\x00\xffbody")
    assert (client.status, client.body) == (418, b"\x00\xffreply")


async def test_end_to_end_headers_keep_their_case_order_and_bytes(rig):
    await rig.start()
    kept = [(b"x-B", b"1"), (b"X-a", b"caf\xe9"), (b"x-B", b"2"), (b"Baggage", b"k" * 20_000)]
    hop = [("Connection", "X-Hop"), ("X-Hop", "1"), ("TE", "trailers"), ("Keep-Alive", "timeout=5")]
    client = await rig.send("GET", "/", headers=[*kept, *hop, ("X-Sidecar-Task", "t")])
    call = await rig.upstream.next()
    cookies = [(b"Set-Cookie", b"a=1"), (b"Set-Cookie", b"b=2"), (b"Location", b"/elsewhere")]
    call.respond(b"", 302, [*kept, *hop, *cookies])
    await client.whole()
    host = rig.upstream.url.removeprefix("http://").encode()
    assert call.headers[:-1] == [(b"Host", host), *kept]
    assert call.header("via").startswith("1.1 llm-slo-sidecar-")
    assert client.status == 302
    assert client.headers == [*kept, *cookies, (b"Content-Length", b"0")]


async def test_other_routes_make_no_record_and_only_a_plain_count(rig):
    await rig.start()
    for method, path in (("GET", CHAT), ("POST", "/tokenize"), ("PROPFIND", "/x")):
        client = await rig.send(method, path, b"{}")
        (await rig.upstream.next()).respond({}, 404)
        assert (await client.whole()).id is None
    scrape = await rig.scrape()
    assert await rig.records() == []
    assert scrape("arrivals_total") == 0
    assert [
        scrape("http_requests_total", method=m, code="4xx") for m in ("GET", "POST", "other")
    ] == [1] * 3


async def test_each_chunk_arrives_before_the_next_is_sent(rig):
    await rig.start()
    client, call = await rig.open_stream()
    assert client.header("x-accel-buffering") == "no"
    for piece in (b"da", b"ta: {}\n", b"\n", *(delta(content=str(n)) for n in range(12))):
        call.send(piece)
        await client.receive(piece)


async def test_compressed_bodies_pass_compressed_and_are_still_measured(rig):
    await rig.start()
    request = gzip.compress(b'{"model": "zipped", "stream": true}')
    reply = gzip.compress(delta(content="Hi") + delta("stop") + DONE)
    client = await rig.send("POST", CHAT, request, {"Content-Encoding": "gzip"})
    call = await rig.upstream.next()
    call.respond(reply, 200, [*SSE, ("Content-Encoding", "gzip")])
    assert (call.body, (await client.whole()).body) == (request, reply)
    has(await rig.record(), model="zipped", outcome="completed", cause=None, finish_reason="stop")


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 304), ("GET", 204)])
async def test_a_reply_with_no_body_leaves_the_connection_in_step(rig, method, status):
    await rig.start()
    length = b"" if status == 204 else b"Content-Length: 5\r\n"
    client = await rig.send(method, "/")
    (await rig.upstream.next()).end.write(b"HTTP/1.1 %d X\r\n%b\r\n" % (status, length))
    await client.whole()
    assert (client.status, client.header("transfer-encoding")) == (status, None)
    assert client.header("content-length") == ("5" if length else None)
    client.request("GET", "/")
    (await rig.upstream.next()).respond(b"next")
    assert (await client.whole()).body == b"next"


async def test_interim_responses_and_trailers_do_not_become_the_response(rig):
    await rig.start()
    client = await rig.send("GET", "/")
    call = await rig.upstream.next()
    call.end.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
    call.start(200, [])
    call.end.write(b"2\r\nok\r\n0\r\nX-Trailer: 1\r\n\r\n")
    await client.whole()
    assert (client.status, client.body, client.header("link")) == (200, b"ok", None)


async def test_a_chunked_upload_after_100_continue_is_forwarded_with_its_length(rig):
    await rig.start()
    client = await rig.send(
        "POST", "/x", headers={"Expect": "100-continue", "Transfer-Encoding": "chunked"}
    )
    assert (await client.head()).status == 100
    client.write(b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n")
    call = await rig.upstream.next()
    assert (call.body, call.header("expect"), call.header("transfer-encoding")) == (
        b"abc",
        None,
        None,
    )


async def test_an_http_1_0_client_is_never_sent_chunks(rig):
    await rig.start()
    client = await rig.send("POST", CHAT, chat_body(stream=True), version="1.0")
    (await rig.upstream.next()).stream(delta("stop", content="Hi"), DONE)
    await client.whole()
    assert client.header("transfer-encoding") is None
    assert client.body == delta("stop", content="Hi") + DONE


async def test_an_h2c_offer_is_declined_and_its_body_kept(rig):
    await rig.start()
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    client, call = await rig.chat(offer)
    call.respond()
    assert (call.json(), call.header("upgrade")) == (chat_body(), None)
    assert (await client.whole()).status == 200


async def test_pipelined_requests_are_answered_in_order(rig):
    await rig.start()
    client = await rig.connect()
    client.write(
        b"GET /1 HTTP/1.1\r\nHost: localhost\r\n\r\nGET /2 HTTP/1.1\r\nHost: localhost\r\n\r\n"
    )
    for _ in range(2):
        call = await rig.upstream.next()
        call.respond(b"was " + call.target)
    assert b"was /1HTTP/1.1 200" in await client.reader.readuntil(b"was /2")


async def test_the_host_in_an_absolute_target_is_not_used(rig):
    await rig.start()
    await rig.send("GET", "http://other.invalid/a%2Fb?c")
    assert (await rig.upstream.next()).target == b"/a%2Fb?c"


async def test_a_base_path_is_prefixed_and_cannot_be_climbed_out_of(rig):
    await rig.upstream.start()
    await rig.start(upstreams=[{"url": f"{rig.upstream.url}/llm/v1/"}])
    client, call = await rig.chat(path="/chat/completions?x=1")
    call.respond()
    assert call.target == b"/llm/v1/chat/completions?x=1"
    has(await rig.record(await client.whole()), outcome="completed")
    for target in ("/../admin", "/%2e%2e/admin", "/a/..%2F..%2Fadmin"):
        assert (await (await rig.send("GET", target)).whole()).status == 400


async def test_url_credentials_are_a_default_and_never_the_upstreams_name(rig):
    await rig.upstream.start()
    await rig.start(upstreams=[{"url": rig.upstream.url.replace("//", "//me:p%40ss@")}])
    client, call = await rig.chat()
    call.respond()
    assert call.header("authorization") == "Basic bWU6cEBzcw=="
    has(await rig.record(await client.whole()), upstream=rig.upstream.url.removeprefix("http://"))
    _, call = await rig.chat({"Authorization": "Bearer own"})
    assert call.header("authorization") == "Bearer own"


async def test_a_unix_socket_upstream(rig):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own path is too long for a socket.
        await rig.upstream.start(path=f"{folder}/llm.sock")
        await rig.start()
        client, call = await rig.chat()
        call.respond()
        has(await rig.record(await client.whole()), outcome="completed")


@pytest.fixture
def pki(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(server)
    return server, ssl.create_default_context(cafile=tmp_path / "ca.pem")


async def test_tls_on_both_sides_with_an_own_ca(rig, pki, tmp_path):
    await rig.upstream.start(ssl=pki[0])
    await rig.start(
        upstreams=[{"url": rig.upstream.url, "ca_file": tmp_path / "ca.pem"}],
        tls={"cert_file": tmp_path / "server.pem", "key_file": tmp_path / "server.pem"},
    )
    client = (await rig.connect(pki[1])).request("POST", CHAT, chat_body(stream=True))
    (await rig.upstream.next()).stream(delta("stop", content="Hi"), DONE)
    has(await rig.record(await client.whole()), outcome="completed")

    client.request("POST", CHAT, chat_body(stream=True))
    call = await rig.upstream.next()
    call.start()
    await rig.after(0, call, client, delta(content="Hi"))
    call.end.close()
    with pytest.raises(BrokenResponseError):
        await client.whole()

    client = (await rig.connect(pki[1])).request("POST", CHAT, chat_body(stream=True))
    call = await rig.upstream.next()
    client.close()
    await until(call.closed.is_set)


async def test_an_upstream_certificate_that_is_not_trusted_is_refused(rig, pki):
    await rig.upstream.start(ssl=pki[0])
    await rig.start()
    client = await (await rig.send("POST", CHAT, chat_body())).whole()
    assert client.status == 502
    assert "unable to get local issuer certificate" in client.json()["error"]["message"]
    has(await rig.record(), outcome="upstream_error", cause="tls_failed")


@pytest.mark.parametrize("closer", ["client", "server"])
async def test_a_websocket_passes_through_unmeasured(rig, closer):
    server_done = asyncio.Event()

    async def echo(request):
        socket = web.WebSocketResponse(max_msg_size=0, protocols=["realtime"])
        await socket.prepare(request)
        await socket.send_str("hello")
        async for message in socket:
            await (
                socket.close(code=4000)
                if message.data == "bye"
                else socket.send_bytes(message.data)
            )
        server_done.set()
        return socket

    app = web.Application()
    app.router.add_get("/v1/realtime", echo)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    await rig.start(upstreams=[{"url": f"http://127.0.0.1:{runner.addresses[0][1]}"}])
    large = bytes(range(256)) * 80_000
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(
            f"{rig.sidecar.url}/v1/realtime", max_msg_size=0, protocols=["realtime"]
        ) as socket,
    ):
        assert (socket.protocol, await socket.receive_str()) == ("realtime", "hello")
        rig.clock.advance(4000)
        await socket.send_bytes(large)
        assert await socket.receive_bytes() == large
        if closer == "server":
            await socket.send_str("bye")
            assert (await socket.receive()).data == 4000
    await server_done.wait()
    assert await rig.records() == []
    await runner.cleanup()


async def test_a_declined_websocket_upgrade_is_an_ordinary_response(rig):
    await rig.start()
    client = await rig.send("GET", "/ws", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    (await rig.upstream.next()).respond({"error": "no"}, 401, JSON)
    assert ((await client.whole()).status, client.json()) == (401, {"error": "no"})


async def test_a_request_that_comes_back_round_is_refused(rig):
    await rig.start()
    _, call = await rig.chat()
    again = await rig.send("POST", CHAT, call.body, {"Via": call.header("via")})
    assert (await again.whole()).status == 508
