"""Engines with different models, through one port."""

import contextlib
import json
import subprocess
import sys
from collections import Counter

import ollama
import openai
import pytest

from tests.e2e.processes import (
    clean_environment,
    eventually,
    fake_engine,
    llama_server,
    sidecar_process,
)

MESSAGES = [{"role": "user", "content": "Hello"}]
MODELS = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        engines = (fake_engine(tmp_path_factory.mktemp(m), "--model", m) for m in MODELS)
        urls = [stack.enter_context(engine)[0] for engine in engines]
        yield [{"name": name, "url": url} for name, url in zip(MODELS, urls, strict=True)]


@contextlib.contextmanager
def one_port(folder, upstreams):
    with (
        sidecar_process(folder, None, upstreams=upstreams) as sidecar,
        openai.OpenAI(base_url=f"{sidecar.url}/v1", api_key="k", max_retries=0) as client,
    ):
        eventually(lambda: sidecar.total("upstream_up") == len(upstreams), "every upstream")
        yield sidecar, client


def served_by(sidecar, client, model):
    create = client.chat.completions.with_raw_response.create
    record = sidecar.record(create(model=model, messages=MESSAGES, max_tokens=2).headers)
    return record["upstream"]


def test_three_simulated_engines(tmp_path, upstreams):
    with one_port(tmp_path, upstreams) as (sidecar, client):
        assert [model.id for model in client.models.list()] == MODELS
        served = Counter((m, served_by(sidecar, client, m)) for m in MODELS for _ in range(30))
        assert served == {(model, model): 30 for model in MODELS}
        with pytest.raises(openai.NotFoundError):
            served_by(sidecar, client, "black")


def test_check_and_doctor_say_where_models_go(tmp_path, upstreams):
    def run(*arguments, **changes):
        file = tmp_path / "sidecar.yaml"
        file.write_text(json.dumps({"upstreams": [upstreams[0] | changes, *upstreams[1:]]}))
        command = [sys.executable, "-m", "sidecar", *arguments, file]
        done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    assert "red: pink models of green, blue: whatever each" in run("check", models=["pink"])[1]
    status, text = run("doctor", "--model", "green", "--config")
    assert (status, [m for m in MODELS if f"it gets the requests for {m}" in text]) == (0, MODELS)
    status, text = run("doctor", "--config", models=["pink"])
    assert (status, "gives it pink, which it does not list" in text) == (1, True)
    assert "no upstream serves 'black'" in run("doctor", "--model", "black", "--config")[1]


@pytest.fixture
def tiny_url(tmp_path_factory):
    """Its usual name is also that of one of Ollama's models."""
    with llama_server(tmp_path_factory.mktemp("llama"), "--alias", "tiny") as url:
        yield url


def test_llama_server_and_ollama(tmp_path, tiny_url, ollama_url):
    upstreams = [{"name": "llama", "url": tiny_url}, {"name": "ollama", "url": ollama_url}]
    with one_port(tmp_path, upstreams) as (sidecar, client):
        theirs = [model.model for model in ollama.Client(ollama_url).list().models]
        its_own, *others = (model.id for model in client.models.list())
        assert (its_own in ("smollm2", "tiny"), others) == (True, theirs)
        model = next(name for name in theirs if name != "smollm2:latest")
        short = model.removesuffix(":latest").upper()
        assert served_by(sidecar, client, model) == served_by(sidecar, client, short) == "ollama"
        assert client.models.retrieve(model).id == model
        native = ollama.Client(sidecar.url)
        assert set(theirs) <= {each.model for each in native.list().models}
        assert native.show(model).template
        assert native.chat(model, MESSAGES, options={"num_predict": 2}).done
        assert served_by(sidecar, client, "tiny") == "llama"
        with pytest.raises(ollama.ResponseError, match="model not found"):
            native.chat("absent", MESSAGES)
