"""The queue inside each real server, against an order of events that the test enforces."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.clients import MODEL, STORY
from tests.e2e.processes import eventually


def body(server, tokens):
    limit = {"options": {"num_predict": tokens}} if server == "ollama" else {"max_tokens": tokens}
    return {"model": MODEL, "messages": STORY, "stream": True, "ignore_eos": True, **limit}


@pytest.mark.parametrize(
    ("server", "path", "slots"), [("llama", "/v1/chat/completions", 2), ("ollama", "/api/chat", 1)]
)
def test_time_behind_full_slots_is_reported_as_wait(through, server, path, slots):
    clients = through(server)
    clients.http.post(path, json=body(server, 1)).raise_for_status()
    with contextlib.ExitStack() as held, ThreadPoolExecutor() as threads:
        streams = []
        for _ in range(slots):
            response = held.enter_context(
                clients.http.stream("POST", path, json=body(server, 1500))
            )
            streams.append(response.iter_lines())
            next(streams[-1])
        queued = threads.submit(clients.http.post, path, json=body(server, 2))
        eventually(lambda: clients.sidecar.total("in_flight_requests") > slots, "it to arrive")
        while (waited := clients.sidecar.total("oldest_wait_seconds")) < 0.3:
            assert not queued.done()
        held.close()
        record = clients.sidecar.record(queued.result().headers)
    assert record["engine_wait_source"] == "reported"
    assert waited <= record["engine_wait_s"] <= record["first_token_s"] - record["prefill_s"] + 1e-6
