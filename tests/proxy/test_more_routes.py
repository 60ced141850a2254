"""Inference routes besides the main ones: each is measured, and takes its turn in the queue."""

import pytest

from tests.rig import has
from tests.wire import ANSWER, CHAT, DONE, JSON, chat_body, delta, event, until, usage

RANK = {"model": "m", "query": "a", "documents": ["b"]}
COHERE_USAGE = {"tokens": {"input_tokens": 12.0, "output_tokens": 7.0}}


def form(**fields):
    part = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    file = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
    rest = "".join(part.format(*field) for field in fields.items())
    return file + bytes(range(256)) * 400 + f"\r\n{rest}--b--\r\n".encode()


WHOLE = [
    ("/v1/rerank", RANK, {"results": [{"index": 0}], "usage": {"total_tokens": 37}}, 37, 0),
    ("/rerank", RANK, [{"score": 1, "meta_info": {"prompt_tokens": 4}}] * 2, 8, 0),
    ("/invocations", RANK, {"results": [], "usage": {"total_tokens": 37}}, 37, 0),
    ("/score", RANK, {"data": [{"score": 0.5}], "usage": {"prompt_tokens": 9}}, 9, 0),
    ("/pooling", RANK, {"data": [{"data": [[0.5]]}], "usage": {"prompt_tokens": 9}}, 9, 0),
    ("/classify", RANK, {"data": [{"label": "a"}], "usage": {"prompt_tokens": 9}}, 9, 0),
    ("/v2/embed", RANK, {"embeddings": {}, "meta": {"billed_units": {"input_tokens": 5}}}, 5, 0),
    ("/encode", RANK, {"embedding": [0.5], "meta_info": {"prompt_tokens": 6}}, 6, 0),
    (CHAT + "/batch", chat_body(messages=[[{"content": "a"}]]), ANSWER, 3, 1),
    ("/inference/v1/generate", RANK, ANSWER | {"choices": [{"token_ids": [5]}]}, 3, 1),
    (
        "/cohere/v2/chat",
        chat_body(),
        {
            "message": {"content": [{"text": "Hi"}]},
            "finish_reason": "COMPLETE",
            "usage": COHERE_USAGE,
        },
        12,
        7,
    ),
    ("/v1/audio/transcriptions", form(model="m"), {"text": "Hi"}, None, None),
    ("/v1/audio/translations", form(model="m", response_format="text"), b"Hi", None, None),
    ("/v2/models/m/infer", b"\x00\x01", {"outputs": []}, None, None),
]


@pytest.mark.parametrize(("path", "body", "answer", "read", "written"), WHOLE, ids=lambda _: "")
async def test_a_whole_reply(rig, path, body, answer, read, written):
    await rig.start()
    client = await rig.send("POST", path, body)
    call = await rig.upstream.next()
    rig.clock.advance(0.2)
    call.respond(answer, headers=JSON)
    record = await rig.record(await client.whole())
    has(record, outcome="completed", cause=None, final_s=0.2, stream=False, model="m")
    has(record, input_tokens=read, output_tokens=written)


def cohere(**delta):
    return event({"index": 0, "delta": delta})


STREAMS = [
    ("/invocations", delta(content="a"), delta("stop", content="b") + usage(12, 7)),
    (
        "/inference/v1/generate",
        event({"choices": [{"token_ids": [5]}]}),
        event({"choices": [{"token_ids": [6], "finish_reason": "stop"}]}) + usage(12, 7),
    ),
    (
        "/cohere/v2/chat",
        cohere(message={"role": "assistant"}) + cohere(message={"content": {"text": "a"}}),
        cohere(message={"tool_calls": {"function": {"name": "f", "arguments": "{}"}}})
        + cohere(finish_reason="TOOL_CALL", usage=COHERE_USAGE),
    ),
]


@pytest.mark.parametrize(("path", "first", "last"), STREAMS, ids=lambda _: "")
async def test_a_stream(rig, path, first, last):
    await rig.start()
    client, call = await rig.open_stream(path=path, stream_options={"include_usage": True})
    await rig.after(0.1, call, client, first)
    await rig.after(0.2, call, client, last)
    call.finish(DONE)
    record = await rig.record(await client.whole())
    has(record, outcome="completed", route=path, first_token_s=0.1, final_s=0.3)
    has(record, input_tokens=12, output_tokens=7)


async def test_a_form_that_streams_waits_for_a_slot_and_goes_unchanged(rig):
    await rig.start(admission={"max_concurrency": 1})
    _, first = await rig.chat()
    body = form(model="whisper", stream="true")
    client = await rig.send("POST", "/speech/v1/audio/transcriptions", body)
    await until(lambda: rig.sidecar.scheduler.queued)
    rig.clock.advance(1)
    first.respond()
    (call := await rig.upstream.next()).stream(delta(content="Hi"), DONE)
    assert call.body == body
    record = await rig.record(await client.whole())
    has(record, route="/v1/audio/transcriptions", model="whisper", queue_s=1, first_token_s=1)


async def test_an_error_in_a_200_is_not_a_result(rig):
    await rig.start()
    client = await rig.send("POST", "/v1/rerank", RANK)
    (await rig.upstream.next()).respond({"error": {"message": "boom"}})
    has(await rig.record(await client.whole()), outcome="upstream_error")
