import pytest

from sidecar.probes.client import NoAnswerError, UpstreamClient
from sidecar.probes.identify import Identity, identify


def owned_by(owner):
    return {"data": [{"id": "m", "owned_by": owner}]}


# What each server answers, what it answers elsewhere, and its headers.
SERVERS = {
    "vllm": ({"/v1/models": owned_by("vllm"), "/version": {"version": "1.2"}}, 404, {}),
    "vllm with a key": (
        {"/metrics": "vllm:num_requests_waiting 0\n", "/version": {"version": "1.2"}},
        401,
        {},
    ),
    "vllm with a key and no metrics": (
        {"/version": {"version": "1.2"}, "/load": {"server_load": 0}},
        401,
        {},
    ),
    "sglang": ({"/v1/models": owned_by("sglang"), "/get_server_info": {"version": "1.2"}}, 404, {}),
    "llamacpp": ({"/v1/models": owned_by("llamacpp"), "/props": {"build_info": "1.2"}}, 404, {}),
    "ollama": ({"/v1/models": owned_by("library"), "/api/version": {"version": "1.2"}}, 404, {}),
    "tgi": ({"/info": {"router": "text-generation-router", "version": "1.2"}}, 401, {}),
    "triton": ({"/v2": {"name": "triton", "version": "1.2"}}, 400, {}),
    "simulated": (
        {"/v1/models": owned_by("vllm"), "/version": {"version": "1.2"}},
        404,
        {"X-Simulated-Engine": "true"},
    ),
}


async def identity_of(server, base="", **options):
    return await identify(UpstreamClient(server.upstream(base), **options))


@pytest.mark.parametrize("base", ["", "/v1"])
@pytest.mark.parametrize("name", SERVERS)
async def test_names_the_engine_and_its_version(server, name, base):
    server.routes, server.default, server.headers = SERVERS[name]
    assert await identity_of(server, base) == Identity(name.split()[0], "1.2")
    assert {request.method for request in server.requests} == {"GET"}
    assert "/health" not in server.paths


@pytest.mark.parametrize(
    ("routes", "default", "headers", "engine"),
    [
        ({}, 401, {"Server": "llama.cpp"}, "llamacpp"),
        ({}, 503, {"Server": "llama.cpp"}, "llamacpp"),
        ({"/metrics": "sglang_num_queue_reqs 0\n"}, 401, {}, "sglang"),
        ({"/": "Ollama is running"}, 401, {}, "ollama"),
        ({}, 401, {}, "unknown"),
        ({}, 501, {}, "unknown"),
        ({}, "<html>", {}, "unknown"),
        ({"/version": {"version": "1.2"}}, 404, {}, "unknown"),
        ({"/v1/models": {"data": [1, {"id": 2}, {"id": "m", "owned_by": []}]}}, [], {}, "unknown"),
    ],
)
async def test_when_little_is_answered(server, routes, default, headers, engine):
    server.routes, server.default, server.headers = routes, default, headers
    assert await identity_of(server) == Identity(engine, None)


@pytest.mark.parametrize("status", [429, 502, 503])
async def test_a_gateways_error_proves_nothing(server, status):
    server.default = status
    assert await identity_of(server) is None


async def test_a_timeout_does_not_rule_ollama_out(server):
    server.routes["/api/version"] = server.hang
    with pytest.raises(NoAnswerError):
        await identity_of(server, timeout=0.3)


async def test_a_version_that_is_not_one_is_dropped(server):
    server.routes["/api/version"] = {"version": "1\n\x1b[2J"}
    assert await identity_of(server) == Identity("ollama", None)
