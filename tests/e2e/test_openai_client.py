"""Both real servers, through the sidecar, with the official `openai` client."""

import httpx
import openai
import pytest

from tests.e2e.clients import MODEL, STORY, assert_answered
from tests.e2e.processes import MODELS

SHORT = {"model": MODEL, "max_tokens": 8, "temperature": 0}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "enum": ["Lima", "Cairo", "Tokyo"]}},
            "required": ["city"],
        },
    },
}

both_servers = pytest.mark.parametrize("server", ["llama", "ollama"])
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


@both_servers
def test_chat(through, server):
    clients = through(server)
    reply = clients.openai.chat.completions.create(messages=STORY, **SHORT)
    assert reply.choices[0].message.content
    record = clients.reported_usage(reply.usage)
    assert_answered(record, stream=False)
    assert (record["model"], record["finish_reason"]) == (MODEL, "length")


@both_servers
def test_chat_stream(through, server):
    clients = through(server)
    labels = {"model": MODEL, "class": "interactive"}
    names = ("requests_total", "time_to_first_token_seconds_count")
    before = [clients.sidecar.total(name, **labels) for name in names]
    chunks = list(clients.openai.chat.completions.create(messages=STORY, **SHORT, **WITH_USAGE))
    assert text_of(chunks)
    record = clients.reported_usage(chunks[-1].usage)
    assert_answered(record, stream=True)
    assert record["tpot_s"] is not None
    assert [clients.sidecar.total(name, **labels) - 1 for name in names] == before


@both_servers
@both_ways
@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_completions(through, server, stream):
    clients = through(server)
    reply = clients.openai.completions.create(
        prompt="Count to twenty: 1, 2,", **SHORT, **(WITH_USAGE if stream else {})
    )
    usage = list(reply)[-1].usage if stream else reply.usage
    assert_answered(clients.reported_usage(usage), stream=stream)


@both_servers
@both_ways
def test_responses(through, server, stream):
    clients = through(server)
    reply = clients.openai.responses.create(
        model=MODEL, input=STORY[0]["content"], max_output_tokens=8, temperature=0, stream=stream
    )
    usage = (list(reply)[-1].response if stream else reply).usage
    cached = usage.input_tokens_details.cached_tokens
    record = clients.reported(usage.input_tokens, usage.output_tokens, cached)
    assert_answered(record, stream=stream)


@pytest.mark.parametrize("server", ["llama_embeddings", "ollama"])
def test_embeddings(through, server):
    clients = through(server)
    reply = clients.openai.embeddings.create(model=MODEL, input=["a lighthouse", "the sea"])
    assert [len(item.embedding) for item in reply.data] == [576, 576]
    assert_answered(clients.reported(reply.usage.prompt_tokens, 0), stream=False)


def test_reasoning_comes_before_the_first_usable_output(through):
    clients = through("llama_tools")
    request = SHORT | WITH_USAGE | {"max_tokens": 20}
    chunks = list(clients.openai.chat.completions.create(messages=STORY, **request))
    assert any(getattr(c.delta, "reasoning_content", None) for k in chunks for c in k.choices)
    record = clients.reported_usage(chunks[-1].usage)
    assert_answered(record, stream=True)
    assert record["first_token_s"] < record["first_usable_s"]


def test_reasoning_that_never_reaches_an_answer_is_unusable(through):
    clients = through("llama_tools")
    request = SHORT | WITH_USAGE | {"max_tokens": 4}
    chunks = list(clients.openai.chat.completions.create(messages=STORY, **request))
    assert not text_of(chunks)
    record = clients.reported_usage(chunks[-1].usage)
    assert (record["outcome"], record["cause"]) == ("unusable", "reasoning_only")
    assert record["first_token_s"] > 0
    assert (record["first_usable_s"], record["final_s"]) == (None, None)


@both_ways
@pytest.mark.parametrize(
    ("server", "model", "no_reasoning"),
    [
        ("llama_tools", MODEL, {"chat_template_kwargs": {"enable_thinking": False}}),
        ("ollama", f"{MODEL}-tools", {"reasoning_effort": "none"}),
    ],
    ids=["llama", "ollama"],
)
def test_a_tool_call_is_usable_output(through, server, model, no_reasoning, stream):
    messages = []
    for city in ("Lima", "Cairo"):
        call = {"name": "weather", "arguments": f'{{"city": "{city}"}}'}
        calls = [{"id": city, "type": "function", "function": call}]
        messages.append({"role": "user", "content": f"Weather in {city}?"})
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
    clients = through(server)
    reply = clients.openai.chat.completions.create(
        model=model,
        messages=[*messages, {"role": "user", "content": "Weather in Tokyo?"}],
        tools=[WEATHER],
        tool_choice="required",
        temperature=0,
        max_tokens=48,
        extra_body=no_reasoning,
        **(WITH_USAGE if stream else {}),
    )
    parts = list(reply) if stream else [reply]
    said = [c.delta if stream else c.message for part in parts for c in part.choices]
    assert next(m.tool_calls[0].function.name for m in said if m.tool_calls) == "weather"
    assert not any(message.content for message in said)
    record = clients.reported_usage(parts[-1].usage)
    assert_answered(record, stream=stream)
    assert record["finish_reason"] == "tool_calls"


def test_llama_servers_timings_give_counts_that_nobody_asked_for(through):
    clients = through("llama")
    chunks = list(clients.openai.chat.completions.create(messages=STORY, stream=True, **SHORT))
    assert not any(chunk.usage for chunk in chunks)
    t = chunks[-1].timings
    clients.reported(t["prompt_n"] + t["cache_n"], t["predicted_n"], t["cache_n"])


def test_counts_that_ollama_left_out_are_marked_as_estimates(through):
    clients = through("ollama", request_usage=False)
    list(clients.openai.chat.completions.create(messages=STORY, stream=True, **SHORT))
    record = clients.record()
    assert record["token_source"] == "estimated"
    assert record["output_tokens"] > 0


def test_the_models_own_tokenizer_counts_what_ollama_left_out(through):
    pytest.importorskip("tokenizers")
    tokenizer = str(MODELS / "smollm2/tokenizer.json")
    clients = through("ollama", models={MODEL: {"tokenizer": tokenizer}}, request_usage=False)
    list(clients.openai.chat.completions.create(messages=STORY, stream=True, **SHORT))
    record = clients.record()
    assert (record["token_source"], record["output_tokens"]) == ("tokenizer", SHORT["max_tokens"])


@both_servers
def test_request_usage_gets_counts_and_hides_the_extra_chunk(through, server):
    clients = through(server)
    create = clients.openai.chat.completions.create
    asked = list(create(messages=STORY, **SHORT, **WITH_USAGE))
    usage = asked[-1].usage
    unasked = list(create(messages=STORY, stream=True, **SHORT))
    assert all(chunk.choices and not chunk.usage for chunk in unasked)
    assert len(unasked) == len(asked) - 1
    # Only this count depends on what came before, and the client was not told it.
    cached = clients.record()["cached_tokens"] or 0
    record = clients.reported(usage.prompt_tokens, usage.completion_tokens, cached)
    assert_answered(record, stream=True)


def test_streams_back_to_back_survive_llama_server_closing_each_connection(through):
    # A plain client, which does not stop to read /metrics between two requests.
    sidecar = through("llama").sidecar
    body = {**SHORT, "messages": STORY, "max_tokens": 1, "stream": True}
    with httpx.Client(base_url=sidecar.url, trust_env=False, timeout=60) as http:
        replies = [http.post("/v1/chat/completions", json=body) for _ in range(25)]
    assert {reply.status_code for reply in replies} == {200}
    records = [sidecar.record(reply.headers) for reply in replies]
    assert {(record["outcome"], record["attempt"]) for record in records} == {("completed", 1)}


@pytest.mark.parametrize(
    ("server", "model", "words", "error"),
    [("llama", MODEL, 5000, openai.BadRequestError), ("ollama", "absent", 1, openai.NotFoundError)],
)
def test_the_servers_refusal_reaches_the_client(through, server, model, words, error):
    clients = through(server)
    messages = [{"role": "user", "content": "word " * words}]
    with pytest.raises(error, match=r"context size|not found"):
        clients.openai.chat.completions.create(model=model, messages=messages, stream=True)
    record = clients.record()
    assert (record["outcome"], record["first_token_s"]) == ("client_error", None)
