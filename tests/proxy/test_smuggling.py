"""No target or header sends a request to another host, or gets a second one past the sidecar."""

import asyncio

import pytest

from tests.wire import CHAT, until

HIDDEN = b"GET /hidden HTTP/1.1\r\nHost: localhost\r\nVia: x\r\n\r\n"
POST = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
LAST_CHUNK = b"0\r\n\r\n"


@pytest.fixture
async def decoy(rig):
    """The address of a second listener, which fails the test if anything connects to it."""
    server = await rig.another_server()
    yield server.url.removeprefix("http://")
    assert not server._ends


async def until_closed(client):
    return await asyncio.wait_for(client.reader.read(), 10)


@pytest.mark.parametrize(
    ("target", "headers", "forwarded"),
    [
        ("http://{}/a?b", {}, "/a?b"),
        ("HTTPS://user@{}", {}, "/"),
        ("http://{}?a=/b", {}, "/?a=/b"),
        ("http://localhost/http://{}/", {}, "/http://{}/"),
        ("//{}/a", {}, "//{}/a"),
        ("/\\{}/a", {}, "/\\{}/a"),
        ("/@{}/a", {}, "/@{}/a"),
        ("/a%0d%0aHost:%20{}", {}, "/a%0d%0aHost:%20{}"),
        ("/a", {"Host": "{}"}, "/a"),
        ("/a", {"Host": "localhost@{}/b"}, "/a"),
        ("/a", {"Host": ""}, "/a"),
        ("/a", {"Connection": "Host", "X-Forwarded-Host": "{}", "Forwarded": "host={}"}, "/a"),
    ],
)
async def test_every_request_goes_to_the_upstream_as_a_path(rig, decoy, target, headers, forwarded):
    await rig.start(allowed_hosts=["*"])
    headers = {name: value.format(decoy) for name, value in headers.items()}
    client = await rig.send("GET", target.format(decoy), headers=headers)
    call = await rig.upstream.next()
    call.respond()
    assert (await client.whole()).status == 200
    assert call.target.decode() == forwarded.format(decoy)
    hosts = [value.decode() for name, value in call.headers if name.lower() == b"host"]
    assert hosts == [rig.upstream.url.removeprefix("http://")]


@pytest.mark.parametrize(
    "line", ["CONNECT {}", "CONNECT /a", "GET {}", "GET @{}/a", "GET ftp://{}/", "GET http:/{}/"]
)
async def test_a_target_that_is_no_path_is_refused(rig, decoy, line):
    await rig.start()
    client = await rig.connect()
    client.write(f"{line.format(decoy)} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert b" 400 " in await client.reader.readline()
    assert rig.upstream.calls.empty()


async def test_nothing_is_served_after_a_refused_connect(rig, decoy):
    await rig.start()
    client = await rig.connect()
    client.write(f"CONNECT {decoy} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() + HIDDEN)
    assert (await until_closed(client)).count(b"HTTP/1.") == 1
    assert rig.upstream.calls.empty()


@pytest.mark.parametrize("status", [301, 307])
async def test_a_redirect_is_passed_on_and_followed_by_neither_proxy_nor_probe(rig, decoy, status):
    location = [("Location", f"http://{decoy}/")]
    paths = ("/", "/health", "/props", "/metrics", "/version", "/api/version", "/v1/models")
    rig.upstream.probe_replies = dict.fromkeys(paths, (b"", status, location))
    await rig.start()
    await rig.ready()
    client, call = await rig.chat()
    call.respond(b"", status, location)
    assert ((await client.whole()).status, client.header("location")) == (status, location[0][1])


AMBIGUOUS = {
    "length and chunks": POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n",
    "chunks and length": POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n",
    "two lengths": POST + b"Content-Length: 5\r\nContent-Length: 60\r\n",
    "a list of lengths": POST + b"Content-Length: 5, 5\r\n",
    "a signed length": POST + b"Content-Length: +5\r\n",
    "a length that overflows": POST + b"Content-Length: 18446744073709551621\r\n",
    "chunked twice": POST + b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n",
    "another coding first": POST + b"Transfer-Encoding: gzip, chunked\r\n",
    "another coding last": POST + b"Transfer-Encoding: chunked, identity\r\n",
    "an unknown coding": POST + b"Transfer-Encoding: xchunked\r\n",
    "an empty coding": POST + b"Transfer-Encoding:\r\nContent-Length: 5\r\n",
    "chunks in 1.0": POST.replace(b"1.1", b"1.0")
    + b"Connection: keep-alive\r\nTransfer-Encoding: chunked\r\n",
    "space before the colon": POST + b"Transfer-Encoding : chunked\r\n",
    "a folded line": POST + b"Transfer-Encoding:\r\n chunked\r\n",
    "a header in a folded line": POST + b"X: a\r\n\tContent-Length: 5\r\n",
    "a bare LF": POST + b"X: a\nContent-Length: 5\r\n",
    "a bare CR": POST + b"X: a\rContent-Length: 5\r\n",
    "a NUL": POST + b"X: a\0\r\nContent-Length: 5\r\n",
    "two hosts": POST + b"Host: other\r\nContent-Length: 5\r\n",
    "a CR in the target": b"GET /a\rb HTTP/1.1\r\nHost: localhost\r\n",
    "a LF in a chunk's line": POST + b"Transfer-Encoding: chunked\r\n\r\n2;\nxx\r\n{}",
    "a chunk past its size": POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{}",
}


@pytest.mark.parametrize("name", AMBIGUOUS)
async def test_ambiguous_framing_is_refused_and_ends_the_connection(rig, name):
    await rig.start()
    client = await rig.connect()
    client.write(AMBIGUOUS[name] + b"\r\n" + LAST_CHUNK + HIDDEN)
    answer = await until_closed(client)
    assert (answer[9:12], answer.count(b'{"error"')) == (b"400", 1)
    assert rig.upstream.calls.empty()


@pytest.mark.parametrize(
    "framed",
    [
        b"Content-Length: %d\r\n\r\n%b" % (len(HIDDEN), HIDDEN),
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(HIDDEN), HIDDEN),
    ],
    ids=["length", "chunks"],
)
@pytest.mark.parametrize("line", ["GET /a", "DELETE /a", "POST /a", f"POST {CHAT}"])
async def test_a_request_inside_a_body_stays_a_body_on_a_connection_of_its_own(rig, line, framed):
    await rig.start()
    client = await rig.connect()
    nominated = b"Connection: Content-Length, Transfer-Encoding\r\n"
    client.write(line.encode() + b" HTTP/1.1\r\nHost: localhost\r\n" + nominated + framed)
    call = await rig.upstream.next()
    assert (call.body, call.header("transfer-encoding")) == (HIDDEN, None)
    # So a server that skips the body reads no further.
    assert call.header("connection") == "close"
    call.respond()
    await until(call.closed.is_set)
    assert rig.upstream.calls.empty()


async def test_a_trailer_does_not_become_a_header(rig):
    await rig.start()
    client = await rig.connect()
    client.write(POST + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\nX-Late: 1\r\n\r\n")
    call = await rig.upstream.next()
    assert (call.body, call.header("x-late")) == (b"{}", None)


@pytest.mark.parametrize("protocol", ["websocket", "h2c", "tcp"])
@pytest.mark.parametrize("at_once", [True, False])
async def test_bytes_after_a_declined_upgrade_reach_nobody(rig, protocol, at_once):
    await rig.start()
    client = await rig.connect()
    offer = (
        f"GET /a HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n"
    )
    client.write(offer.encode() + HIDDEN * at_once)
    call = await rig.upstream.next()
    client.write(HIDDEN * (not at_once))
    await rig.admin("/healthz")  # By then the sidecar has read it.
    call.respond(b"no", 426)
    assert (await until_closed(client)).endswith(b"Connection: close\r\n\r\nno")
    assert rig.upstream.calls.empty()
    if protocol == "websocket":  # The scripted upstream leaves that connection to the test.
        call.end.writer.write_eof()
        assert await until_closed(call.end) == b""


async def test_an_upgrade_that_was_not_passed_on_opens_no_tunnel(rig):
    await rig.start()
    client = await rig.send("GET", "/a", headers={"Connection": "Upgrade", "Upgrade": "h2c"})
    call = await rig.upstream.next()
    call.end.write(b"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
    assert (await client.whole()).status == 502


async def test_the_body_of_a_refused_request_is_not_read_as_a_request(rig):
    await rig.start(limits={"max_request_bytes": 10})
    client = await rig.send("POST", CHAT, headers={"Content-Length": len(HIDDEN)})
    assert (await client.whole()).status == 413
    client.write(HIDDEN * 2)
    assert await until_closed(client) == b""
    await rig.admin("/healthz")
    assert rig.upstream.calls.empty()


async def test_after_a_refusal_the_upstreams_connection_is_not_lent_to_another(rig):
    """The engine may have answered from the head alone, and take the body for a request."""
    await rig.start()
    client, first = await rig.chat()
    first.respond({}, 401)
    await client.whole()
    _, second = await rig.chat()
    assert second.end is not first.end


async def test_an_answer_in_mid_upload_is_relayed_and_its_connection_dropped(rig):
    answered = asyncio.Queue()

    async def answer_from_the_head(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        if b"Via:" in head:
            answered.put_nowait((head, writer))
        else:
            writer.close()

    server = await asyncio.start_server(answer_from_the_head, "127.0.0.1", 0)
    await rig.start(upstreams=[{"url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}])
    for body in (b" " * 2**25, b"{}"):
        assert (await (await rig.send("POST", CHAT, body)).whole()).body == b"{}"
    assert answered.qsize() == 2
    while not answered.empty():
        answered.get_nowait()[1].transport.abort()
    server.close()


@pytest.mark.parametrize(
    "head",
    [b"Content-Length: 2\r\nTransfer-Encoding: chunked", b"Content-Length: 2\r\nX: a\rb: c"],
)
async def test_an_ambiguous_response_does_not_reach_the_client(rig, head):
    await rig.start()
    client, call = await rig.chat()
    call.end.write(b"HTTP/1.1 200 OK\r\n" + head + b"\r\n\r\n" + LAST_CHUNK)
    assert (await client.whole()).status == 502
