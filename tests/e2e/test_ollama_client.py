"""Ollama's own routes, through the sidecar, with the official `ollama` client."""

import httpx
import pytest

from tests.e2e.clients import MODEL, STORY, assert_answered

SHORT = {"model": MODEL, "options": {"num_predict": 8, "temperature": 0}}


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize(
    ("call", "question"),
    [("chat", {"messages": STORY}), ("generate", {"prompt": STORY[0]["content"]})],
    ids=["chat", "generate"],
)
def test_generation(through, call, question, stream):
    clients = through("ollama")
    reply = getattr(clients.ollama, call)(stream=stream, **question, **SHORT)
    last = list(reply)[-1] if stream else reply
    record = clients.reported(last.prompt_eval_count, last.eval_count)
    assert_answered(record, stream=stream)
    assert record["finish_reason"] == last.done_reason


def test_embed(through):
    clients = through("ollama")
    reply = clients.ollama.embed(MODEL, ["a lighthouse", "the sea"])
    assert len(reply.embeddings) == 2
    assert_answered(clients.reported(reply.prompt_eval_count, 0), stream=False)


def test_thinking_comes_before_the_first_usable_output(through):
    messages = []
    for country, region, capital in (("Peru", "America", "Lima"), ("Egypt", "Africa", "Cairo")):
        thinking = f"{country} is in {region}."
        messages.append({"role": "user", "content": f"Capital of {country}?"})
        messages.append({"role": "assistant", "thinking": thinking, "content": f"{capital}."})
    messages.append({"role": "user", "content": "Capital of Japan?"})
    clients = through("ollama")
    options = {"num_predict": 40, "temperature": 0}
    parts = list(
        clients.ollama.chat(f"{MODEL}-tools", messages, think=True, stream=True, options=options)
    )
    assert parts[0].message.thinking
    record = clients.reported(parts[-1].prompt_eval_count, parts[-1].eval_count)
    assert_answered(record, stream=True)
    assert record["first_token_s"] < record["first_usable_s"]


def test_unloading_and_loading_complete_without_a_latency_sample(through):
    clients = through("ollama")
    names = ("time_to_final_seconds_count", "wait_seconds_count", "slo_verdicts_total")
    before = [clients.sidecar.total(name) for name in names]
    for reason, keep_alive in (("unload", 0), ("load", None)):
        assert clients.ollama.generate(MODEL, keep_alive=keep_alive).done_reason == reason
        record = clients.record()
        assert (record["outcome"], record["cause"]) == ("completed", f"model_{reason}")
    assert [clients.sidecar.total(name) for name in names] == before


def test_other_routes_pass_through_without_being_requests(through):
    clients = through("ollama")
    before = clients.sidecar.total("arrivals_total")
    assert f"{MODEL}:latest" in [entry.model for entry in clients.ollama.list().models]
    assert "completion" in clients.ollama.show(MODEL).capabilities
    assert clients.sidecar.total("arrivals_total") == before


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:8800", 200), ("127.0.0.1", 200), ("box.internal", 200), ("rebound.example", 403)],
)
def test_the_host_guard_agrees_with_ollamas_own(through, host, status):
    sidecar = through("ollama").sidecar
    for url in (sidecar.upstream, sidecar.url):
        reply = httpx.get(f"{url}/api/tags", headers={"Host": host}, trust_env=False)
        assert reply.status_code == status, url


def test_allowed_hosts_widens_the_guard(through):
    http = through("ollama", allowed_hosts=["llm.example"]).http
    assert http.get("/api/tags", headers={"Host": "llm.example"}).status_code == 200
    assert http.get("/api/tags", headers={"Host": "rebound.example"}).status_code == 403


def test_a_client_that_leaves_is_recorded_as_cancelled(through):
    clients = through("ollama")
    parts = clients.ollama.chat(MODEL, STORY, stream=True, options={"temperature": 0})
    next(part for part in parts if part.message.content.strip())
    parts.close()
    record = clients.record()
    assert (record["outcome"], record["final_s"]) == ("cancelled", None)
    assert clients.sidecar.total("in_flight_requests") == 0
