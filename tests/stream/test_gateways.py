"""Shapes that gateways and less common servers give to a reply. Reads come at 1 s, 2 s, ..."""

import pytest

from tests.stream.drive import DONE, JSON, Driver, dump, expect, named, play, sse
from tests.stream.writers import Anthropic, Chat, Responses, chat, counts

STREAM = {"stream": True}
TOOLS = STREAM | {"tools": [{"type": "function"}]}
COUNTS = {"input_tokens": 31, "output_tokens": 9}
COMPLETED = {"outcome": "completed", "cause": None}
TEXT = {"type": "output_text", "text": "It"}
RESPONSE = {"object": "response", "status": "completed", "usage": COUNTS}
ENDED = named("response.completed", response=RESPONSE)
MESSAGE = {"type": "message", "content": [{"type": "text", "text": "It"}], "usage": COUNTS}


def choice(**fields):
    return sse({"choices": [fields], "usage": counts()})


ANSWERS = {
    "a message beside an empty delta": (Chat.path, choice(delta={}, message={"content": "It"})),
    "text in a chat": (Chat.path, choice(text="It")),
    "a delta in a completion": ("/v1/completions", choice(delta={"content": "It"})),
    "only in a part that is done": (
        Responses.path,
        named("response.content_part.done", part=TEXT) + ENDED,
    ),
    "openrouter's names": (
        Responses.path,
        named("response.content_part.delta", delta="It")
        + named("response.done", response=RESPONSE),
    ),
    "only in output_text": (Responses.path, sse(RESPONSE | {"output_text": "It"})),
    "an item whose content is text": (
        Responses.path,
        sse(RESPONSE | {"output": [{"type": "message", "content": "It"}]}),
    ),
    "a whole message as an event": (Anthropic.path, sse(MESSAGE)),
    "a whole message in its start": (
        Anthropic.path,
        named("message_start", message=MESSAGE) + named("message_stop"),
    ),
    "a message with openai's counts": (Anthropic.path, sse(MESSAGE | {"usage": counts()})),
}


@pytest.mark.parametrize(("path", "events"), ANSWERS.values(), ids=ANSWERS)
def test_the_answer_is_found(path, events):
    expect(play(path, STREAM, [events, DONE]), first_usable_s=1, **COMPLETED, **COUNTS)


@pytest.mark.parametrize(
    ("path", "events"),
    [
        (Chat.path, [chat(content="It"), choice(delta={}, message={"content": "It"})]),
        (
            Responses.path,
            [
                named("response.output_text.done", text="It"),
                named("response.content_part.done", part=TEXT),
                named("response.output_item.done", item={"type": "message", "content": [TEXT]}),
            ],
        ),
    ],
)
def test_text_that_is_restated_counts_once(path, events):
    driver = Driver()
    driver.play(path, STREAM, events)
    assert driver.reply.characters == len("It")


@pytest.mark.parametrize("delta", [{"thought": "Hm"}, {"thinking_blocks": [{"thinking": "Hm"}]}])
def test_reasoning_in_other_fields(delta):
    record = play(Chat.path, STREAM, [chat(**delta), chat("stop", content="It")])
    expect(record, first_token_s=1, first_usable_s=2)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<longcat_think>", "</longcat_think>"),
        ("<|inner_prefix|>", "<|inner_suffix|>"),
        ("<reason>", "</reason>"),
        ("<Thought>", "</Thought>"),
        ("<THINK>", "</THINK>"),
        ("<|think|>", "<|end|>"),
        ("<unused94>", "<unused95>"),
    ],
)
def test_reasoning_between_other_tags(opening, closing):
    reads = [chat(content=opening + "Hm"), chat("stop", content=closing + "It")]
    expect(play(Chat.path, STREAM, reads), first_token_s=1, first_usable_s=2)


@pytest.mark.parametrize(
    ("path", "fields", "events", "hidden"),
    [
        (Chat.path, {"reasoning": {"exclude": True}}, [], True),
        (Chat.path, {"reasoning_format": "hidden"}, [], True),
        (Responses.path, {}, [], True),
        (Responses.path, {}, [named("response.reasoning_text.delta", delta="Hm")], False),
    ],
)
def test_reasoning_that_is_not_shown_is_known_to_be_hidden(path, fields, events, hidden):
    driver, added = Driver(), named("response.output_item.added", item={"type": "reasoning"})
    driver.play(path, STREAM | fields, [added, *events])
    assert driver.reply.reasoning_hidden is hidden


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ('<tool_calls>[{"name": "f', '"}]</tool_calls>'),
        ('<TOOLCALL>[{"name": "f', '"}]</TOOLCALL>'),
        ('<|tool_call|>[{"name": "f', '"}]'),
        ('<function_calls><invoke name="f', '"></invoke></function_calls>'),
        ('<|tool_call_start|>[f(a="', '")]<|tool_call_end|>'),
        ('<|action_start|><|plugin|>{"name": "f', '"}<|action_end|>'),
        ('<|START_ACTION|>[{"tool_name": "f', '"}]<|END_ACTION|>'),
        ('<|tool_calls_section_begin|><|tool_call_begin|>f{"a": "', '"}<|tool_call_end|>'),
    ],
)
def test_other_families_calls_in_the_text(start, end):
    reads = [chat(content=character) for character in start]
    cut = play(Chat.path, TOOLS, [*reads, chat("length")])
    expect(cut, outcome="unusable", cause="tool_call_cut")
    expect(play(Chat.path, TOOLS, [*reads, chat("stop", content=end)]), **COMPLETED)


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("MAX_TOKENS", "tool_call_cut"),
        ("model_length", "tool_call_cut"),
        ("MALFORMED_FUNCTION_CALL", "tool_call_cut"),
        ("ERROR", "engine_abort"),
        ("network_error", "engine_abort"),
        ("timeout", "engine_abort"),
    ],
)
def test_other_finish_reasons(reason, cause):
    record = play(Chat.path, TOOLS, [chat(reason, content="<function=f>")])
    expect(record, cause=cause, finish_reason=reason)


@pytest.mark.parametrize(
    ("event", "outcome"),
    [
        ({"choices": None, "base_resp": {"status_code": 1013}}, "upstream_error"),
        ({"errors": [{"message": "boom"}]}, "upstream_error"),
        ({"code": "InternalError", "message": "boom"}, "upstream_error"),
        ({"code": 500, "msg": "boom"}, "upstream_error"),
        ({"statusCode": 429, "message": "boom"}, "rejected"),
        ({"error": {"code": "insufficient_quota"}}, "rejected"),
        ({"error": {"code": "server_is_overloaded"}}, "rejected"),
        ({"choices": [], "base_resp": {"status_code": 0}}, "completed"),
        ({"code": "Success", "message": "done"}, "completed"),
    ],
)
def test_other_errors_after_some_text(event, outcome):
    expect(play(Chat.path, STREAM, [chat(content="It"), sse(event), DONE]), outcome=outcome)


@pytest.mark.parametrize(
    ("status", "body", "outcome"),
    [
        (500, {"error": "input (900 tokens) is too large to process"}, "client_error"),
        (500, {"message": "Input is too long for requested model."}, "client_error"),
        (500, [{"error": {"code": 400}}], "client_error"),
        (502, {"error": "This model's maximum context length is 4096"}, "client_error"),
        (502, {"error": {"code": 404}}, "upstream_error"),
        (503, {"error": {"message": "no slot available"}}, "rejected"),
    ],
)
def test_a_server_error_is_judged_by_its_body(status, body, outcome):
    expect(play(Chat.path, {}, [dump(body)], JSON, status=status), outcome=outcome)


@pytest.mark.parametrize(
    ("reported", "cached"),
    [
        ({"prompt_tokens": 31, "total_tokens": 40}, None),
        ({"completion_tokens": 9, "total_tokens": 40}, None),
        (counts(num_cached_tokens=8), 8),
        (
            COUNTS
            | {"input_tokens": 20, "cache_read_input_tokens": 8, "cache_creation_input_tokens": 3},
            8,
        ),
    ],
)
def test_other_ways_to_report_counts(reported, cached):
    reads = [chat("stop", content="It"), sse({"choices": [], "usage": reported})]
    expect(play(Chat.path, STREAM, reads), token_source="reported", cached_tokens=cached, **COUNTS)


@pytest.mark.parametrize("path", ["/v1/embeddings", "/pooling", "/embed", "/similarity"])
@pytest.mark.parametrize(
    "body",
    [[[0.1]], [[[0.1]]], [-0.1], [[{"score": 0.1}]], {"embedding": [0.1]}, {"embeddings": [[0.1]]}],
)
def test_numbers_in_any_shape_are_a_result(path, body):
    expect(play(path, {"input": "a"}, [dump(body)], JSON), final_s=1, **COMPLETED)
    expect(play(path, {"input": "a"}, [dump(body)[:-1]], JSON), cause="bad_response")


def test_an_error_is_not_taken_for_scores():
    error = {"object": "error", "message": "boom", "code": 400}
    expect(play("/v1/rerank", {}, [dump(error)], JSON), outcome="client_error")


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/embed_sparse", "/embed_sparse"),
        ("/v1/embed", "/embed"),
        ("/v1/moderations", "/v1/moderations"),
        ("/openai/deployments/a/audio/speech", "/audio/speech"),
        ("/openai/deployments/a/images/generations", "/images/generations"),
        ("/v1/images/variations", "/images/variations"),
        ("/v1/responses/compact", "/responses/compact"),
    ],
)
def test_other_routes_are_measured(path, route):
    expect(play(path, {}, [b'{"results": [1]}'], JSON), route=route, **COMPLETED)
