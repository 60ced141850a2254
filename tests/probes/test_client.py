import contextlib
import ssl
import tempfile

import pytest
import trustme
from aiohttp import web

from sidecar.config import Upstream, UpstreamUrl
from sidecar.probes.client import MAX_BODY_BYTES, NoAnswerError, UpstreamClient


async def get(upstream, path="/v1/models", **options):
    return await UpstreamClient(upstream, **options).get(path)


@pytest.mark.parametrize(
    ("base", "expected"),
    [("", "/health"), ("/v1", "/health"), ("/llm", "/llm/health"), ("/llm/v1/", "/llm/health")],
)
async def test_paths_start_at_the_engines_root(server, base, expected):
    await get(server.upstream(base), "/health")
    assert server.paths == [expected]


async def test_the_api_key_is_sent_and_beats_url_credentials(server, monkeypatch):
    url = UpstreamUrl(f"http://me:p%40ss@127.0.0.1:{server.port}")
    upstream = Upstream(url=url, api_key_env="ENGINE_KEY")
    await get(upstream)
    monkeypatch.setenv("ENGINE_KEY", "secret\n")
    await get(upstream)
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == ["Basic bWU6cEBzcw==", "Bearer secret"]


async def test_redirects_are_not_followed_and_connections_not_kept(server):
    server.routes["/v1/models"] = 302
    server.headers["Location"] = "/elsewhere"
    assert (await get(server.upstream())).status == 302
    assert server.paths == ["/v1/models"]
    assert not server.requests[0].keep_alive


async def test_an_endless_body_is_cut(server):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(b"x" * 100_000)
        return response

    server.default = endless
    assert len((await get(server.upstream())).body) == MAX_BODY_BYTES


async def test_a_slow_server_is_told_from_an_absent_one(server):
    server.default = server.hang
    with pytest.raises(NoAnswerError) as slow:
        await get(server.upstream(), timeout=0.3)
    await server.stop()
    with pytest.raises(NoAnswerError, match="connection refused") as absent:
        await get(server.upstream())
    assert (slow.value.failure, absent.value.failure) == ("slow", "unreachable")


async def test_https_needs_the_right_ca(server, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    await server.stop()
    await server.start(tls=context)
    url = UpstreamUrl(f"https://127.0.0.1:{server.port}")
    assert (await get(Upstream(url=url, ca_file=tmp_path / "ca.pem"))).status == 404
    with pytest.raises(NoAnswerError, match="certificate is not trusted"):
        await get(Upstream(url=url))


async def test_a_unix_socket(server):
    await server.stop()
    # Not tmp_path, which can be longer than a socket's name may be.
    with tempfile.TemporaryDirectory() as folder:
        await server.start(unix_path=f"{folder}/llm.sock")
        await get(Upstream(url=UpstreamUrl(f"unix:{folder}/llm.sock:/llm")))
    assert server.paths == ["/llm/v1/models"]
