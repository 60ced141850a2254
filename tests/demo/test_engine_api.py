"""What an OpenAI client sees."""

import asyncio

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fake_clock import FakeClock

USAGE = {"include_usage": True}
CHAT = "/v1/chat/completions"
MESSAGES = '"messages": [{"role": "user", "content": "hi"}]'


def joined(chunks, field):
    return "".join(getattr(c.choices[0].delta, field, None) or "" for c in chunks if c.choices)


async def test_a_chat_stream_is_a_role_frame_then_tokens_then_the_finish_and_usage(serve):
    served = await serve(answer_tokens=3)
    role, *tokens, finish, usage = await served.chunks(stream_options=USAGE)
    assert (role.choices[0].delta.role, role.choices[0].delta.content) == ("assistant", "")
    assert [token.choices[0].delta.content for token in tokens] == ["This ", "text ", "comes "]
    assert (finish.choices[0].finish_reason, finish.id) == ("stop", "chatcmpl-r")
    assert (usage.choices, usage.usage.prompt_tokens, usage.usage.completion_tokens) == ([], 3, 3)


async def test_it_calls_a_tool_only_when_one_is_required_and_the_reply_is_not_cut_short(serve):
    served = await serve(answer_tokens=3)
    tools = [{"type": "function", "function": {"name": "look_up"}}]
    [whole] = (await served.chat(tools=tools, tool_choice="required")).choices
    [streamed] = (await served.chunks(tools=tools, tool_choice="required"))[-1].choices
    for choice, calls in ((whole, whole.message.tool_calls), (streamed, streamed.delta.tool_calls)):
        assert (choice.finish_reason, calls[0].function.name) == ("tool_calls", "look_up")
    for fields in ({}, {"tool_choice": "required", "max_tokens": 2}):
        assert (await served.chat(tools=tools, **fields)).choices[0].message.tool_calls is None


async def test_usage_is_streamed_only_when_asked_for(serve):
    served = await serve()
    assert {chunk.usage for chunk in await served.chunks()} == {None}


@pytest.mark.parametrize(
    ("body", "tokens", "reason"),
    [
        ({}, 5, "stop"),
        ({"max_tokens": 2}, 2, "length"),
        ({"max_completion_tokens": 2, "max_tokens": 4}, 2, "length"),
        ({"max_tokens": 9}, 5, "stop"),
        ({"max_tokens": 9, "ignore_eos": True}, 9, "length"),
        ({"ignore_eos": True}, 17, "length"),
        ({"min_tokens": 8}, 8, "stop"),
    ],
)
async def test_output_length(serve, body, tokens, reason):
    served = await serve(answer_tokens=5, context_tokens=20)
    reply = await served.chat(extra_body=body)
    choice = reply.choices[0]
    assert len(choice.message.content.split()) == reply.usage.completion_tokens == tokens
    assert choice.finish_reason == reason


@pytest.mark.parametrize(
    ("mode", "fields"),
    [
        ("off", {"content": "This "}),
        ("reasoning", {"reasoning": "Let me think ", "content": "This "}),
        ("reasoning_content", {"reasoning_content": "Let me think ", "content": "This "}),
        ("inline", {"content": "<think>Let </think>\n\nThis "}),
        ("preopened", {"content": "Let me </think>\n\nThis "}),
    ],
)
async def test_reasoning_modes_say_the_same_streamed_or_not(serve, mode, fields):
    served = await serve(reasoning=mode, reasoning_tokens=3, answer_tokens=1)
    chunks = await served.chunks()
    message = (await served.chat()).choices[0].message
    for field in ("content", "reasoning", "reasoning_content"):
        assert joined(chunks, field) == getattr(message, field, "") == fields.get(field, "")


async def test_a_budget_spent_on_reasoning_leaves_nothing_usable(serve):
    served = await serve(reasoning="reasoning")
    reply = await served.chat(max_tokens=4)
    assert reply.choices[0].message.content is None
    assert reply.usage.completion_tokens_details.reasoning_tokens == 4
    assert served.engine.truth["r"].first_usable_at is None


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # the SDK, on this route
async def test_completions_take_token_ids_and_reason_inline(serve):
    served = await serve(reasoning="reasoning", reasoning_tokens=3, answer_tokens=1)
    create = served.client.completions.create
    whole = await create(model="simulated", prompt=[5, 6, 7, 100_000])
    stream = await create(model="simulated", prompt="hi", stream=True)
    streamed = "".join([chunk.choices[0].text async for chunk in stream])
    assert whole.choices[0].text == streamed == "<think>Let </think>\n\nThis "
    assert whole.usage.prompt_tokens == 4


async def test_embeddings_depend_only_on_the_text_in_either_encoding(serve):
    served = await serve()
    create = served.client.embeddings.create
    packed = await create(model="simulated", input=["same", "other", "same"], dimensions=4)
    plain = await create(model="simulated", input="same", dimensions=4, encoding_format="float")
    first, other, again = (item.embedding for item in packed.data)
    assert first == again != other
    assert plain.data[0].embedding == pytest.approx(first)
    assert packed.usage.prompt_tokens == 4


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (CHAT, "{", 400, "Invalid request body"),
        (CHAT, b'{"model": "\xff"}', 400, "Invalid request body"),
        (CHAT, "{}", 400, "`messages`"),
        (CHAT, f'{{{MESSAGES}, "max_tokens": 0}}', 400, "max_tokens"),
        (CHAT, f'{{{MESSAGES}, "max_tokens": 999999}}', 400, "maximum context length"),
        (CHAT, f'{{{MESSAGES}, "n": 2}}', 400, "`n` must be 1"),
        (CHAT, f'{{{MESSAGES}, "stream_options": {{}}}}', 400, "needs `stream`"),
        (CHAT, f'{{{MESSAGES}, "model": "gpt"}}', 404, "serves `simulated`"),
        ("/v1/completions", '{"prompt": ["a", "b"]}', 400, "one prompt"),
        ("/v1/completions", '{"prompt": ["a", 1]}', 400, "not both"),
        ("/v1/embeddings", '{"input": []}', 400, "`input`"),
        ("/v1/nothing", "{}", 404, "Not Found"),
        ("/health", "{}", 405, "Not Allowed"),
        ("/simulated/faults", "[]", 400, "Expected `object`"),
        ("/simulated/faults", '{"cut_rate": 2}', 400, "cut_rate: expected float <= 1"),
        ("/simulated/settings", '{"slot": 2}', 400, "did you mean 'slots'?"),
    ],
)
async def test_bad_requests_get_a_labelled_error_in_openai_shape(serve, path, body, status, words):
    served = await serve()
    response = await served.http.post(path, data=body)
    error = (await response.json())["error"]
    assert response.status == error["code"] == status
    assert words in error["message"]
    assert response.headers["X-Simulated-Engine"] == "true"


async def test_any_model_echoes_the_name(serve):
    served = await serve(any_model=True)
    assert {chunk.model for chunk in await served.chunks(model='a "b"')} == {'a "b"'}


@pytest.mark.parametrize("path", ["/v1/models", "/version", "/metrics"])
async def test_it_says_that_it_is_simulated_whatever_the_model_is_called(serve, path):
    served = await serve(model="llama")
    response = await served.http.get(path)
    assert "simulated" in await response.text()
    assert response.headers["X-Simulated-Engine"] == "true"


async def test_an_http_1_0_client_gets_no_chunk_framing(serve):
    served = await serve(answer_tokens=2)
    reader, writer = await asyncio.open_connection(*served.url.removeprefix("http://").split(":"))
    body = f'{{{MESSAGES}, "stream": true}}'
    writer.write(f"POST {CHAT} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    _, _, events = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    assert [line[:6] for line in events.splitlines() if line] == [b"data: "] * 5


async def test_it_answers_503_while_loading_and_can_load_again(serve):
    clock = FakeClock()
    served = await serve(clock, load_s=30)
    with pytest.raises(openai.InternalServerError, match="Loading model"):
        await served.chat()
    assert served.engine.truth["r"].ending == "loading"
    assert (await served.http.get("/health")).status == 503
    clock.advance(30)
    assert (await served.http.get("/health")).status == 200
    served.engine.configure(load_s=5)
    assert (await served.http.get("/v1/models")).status == 503


async def scrape(served):
    families = text_string_to_metric_families(await (await served.http.get("/metrics")).text())
    return {s.name.removeprefix("vllm:"): s.value for family in families for s in family.samples}


async def test_metrics_show_the_queue_at_once_and_its_time_only_afterwards(serve):
    clock = FakeClock()
    served = await serve(
        clock, slots=1, prefill_base_s=2, kv_cache_tokens=200, prefix_cache_tokens=1000
    )
    messages = [{"role": "user", "content": "word" * 50}]
    streams = [await served.chat(stream=True, messages=messages) for _ in range(2)]
    busy = await scrape(served)
    assert (busy["num_requests_running"], busy["num_requests_waiting"]) == (1, 1)
    assert (busy["kv_cache_usage_perc"], busy["request_queue_time_seconds_count"]) == (0.25, 0)

    clock.advance(10)
    for stream in streams:
        await stream.response.aread()
    served.engine.configure(old_kv_cache_name=True)
    idle = await scrape(served)
    assert idle["request_queue_time_seconds_sum"] == pytest.approx(2)
    assert (idle["prompt_tokens_total"], idle["generation_tokens_total"]) == (100, 64)
    assert (idle["prefix_cache_queries_total"], idle["prefix_cache_hits_total"]) == (100, 48)
    assert idle["gpu_cache_usage_perc"] == idle["num_preemptions_total"] == 0
    assert "kv_cache_usage_perc" not in idle
