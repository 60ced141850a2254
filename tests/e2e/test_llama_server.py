"""llama-server's own route and counters, against the sidecar's."""

import json

import httpx
import pytest

from tests.e2e.clients import MODEL, STORY, assert_answered
from tests.e2e.processes import eventually, samples


def engine_metric(url, name):
    exposition = httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text
    return next(s.value for s in samples(exposition) if s.name == f"llamacpp:{name}")


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_native_completion(through, stream):
    clients = through("llama")
    body = {"prompt": "Count to twenty: 1, 2,", "n_predict": 8, "temperature": 0, "stream": stream}
    text = clients.http.post("/completion", json=body).text
    last = json.loads(text.strip().splitlines()[-1].removeprefix("data:"))
    counts = (last["tokens_evaluated"], last["tokens_predicted"], last["timings"]["cache_n"])
    assert_answered(clients.reported(*counts), stream=stream)


def test_the_sidecars_token_counters_move_with_the_servers(through, llama_url):
    def counters():
        # The server's count of prompt tokens leaves out cached ones.
        theirs = ("prompt_tokens_total", "tokens_predicted_total")
        ours = ("input_uncached", "output_answer")
        return [
            engine_metric(llama_url, name) - clients.sidecar.total("tokens_total", type=kind)
            for name, kind in zip(theirs, ours, strict=True)
        ]

    clients = through("llama")
    difference = counters()
    # The last is likely to find its prompt cached, and the emoji take several tokens each.
    for prompt, stream in (("Repeat: 🌊🌊", False), ("Name a fish.", True), ("Name a fish.", True)):
        messages = [{"role": "user", "content": prompt}]
        body = {"model": MODEL, "messages": messages, "max_tokens": 8, "stream": stream}
        clients.http.post("/v1/chat/completions", json=body | {"temperature": 0}).raise_for_status()
        assert clients.record()["output_tokens"] > 0
    assert counters() == difference


def test_a_client_that_leaves_stops_the_generation(through, llama_url):
    clients = through("llama")
    generated = engine_metric(llama_url, "n_decode_total")
    with clients.openai.chat.completions.create(
        model=MODEL, messages=STORY, max_tokens=1500, stream=True, extra_body={"ignore_eos": True}
    ) as stream:
        next(chunk for chunk in stream if (chunk.choices[0].delta.content or "").strip())
    record = clients.record()
    assert (record["outcome"], record["final_s"]) == ("cancelled", None)
    assert record["first_usable_s"] > 0
    eventually(lambda: not engine_metric(llama_url, "requests_processing"), "the slot to be freed")
    assert engine_metric(llama_url, "n_decode_total") - generated < 1500
    assert clients.sidecar.total("in_flight_requests") == 0


def test_any_host_is_accepted_as_llama_server_does(through):
    reply = through("llama").http.get("/v1/models", headers={"Host": "llm.example"})
    assert reply.json()["data"][0]["id"] == MODEL
