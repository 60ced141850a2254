"""Real servers, each started once and only if a test asks for it, and sidecars in front of them."""

import contextlib

import pytest

from tests.e2e.clients import Clients
from tests.e2e.processes import llama_server, ollama_server, sidecar_process
from tests.programs import ROOT


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama"), "--metrics") as url:
        yield url


@pytest.fixture(scope="session")
def llama_tools_url(tmp_path_factory):
    template = ROOT / "tests/e2e/model/tools.jinja"
    # The model never stops reasoning by itself.
    flags = ("--chat-template-file", template, "--reasoning-budget", 8)
    with llama_server(tmp_path_factory.mktemp("llama"), *flags) as url:
        yield url


@pytest.fixture(scope="session")
def llama_embeddings_url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama"), "--embeddings", "--pooling", "mean") as url:
        yield url


@pytest.fixture(scope="session")
def ollama_url(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as url:
        yield url


@pytest.fixture(scope="session")
def shared_sidecar(tmp_path_factory):
    """`shared_sidecar(upstream_url, **config)`: one process for all tests that ask for the same."""
    started = {}
    with contextlib.ExitStack() as stack:

        def get(upstream, **config):
            key = repr((upstream, config))
            if key not in started:
                folder = tmp_path_factory.mktemp("sidecar")
                started[key] = stack.enter_context(sidecar_process(folder, upstream, **config))
            return started[key]

        yield get


@pytest.fixture
def through(request, shared_sidecar):
    """`through("ollama", **config)`: the official clients, pointed at that server's sidecar."""
    with contextlib.ExitStack() as stack:

        def connect(server, **config):
            sidecar = shared_sidecar(request.getfixturevalue(f"{server}_url"), **config)
            return stack.enter_context(contextlib.closing(Clients(sidecar)))

        yield connect
