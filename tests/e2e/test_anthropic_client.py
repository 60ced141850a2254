"""Both real servers, through the sidecar, with the official `anthropic` client."""

import pytest

from tests.e2e.clients import MODEL, STORY, assert_answered

REQUEST = {"model": MODEL, "messages": STORY, "max_tokens": 8, "extra_body": {"temperature": 0}}


def reported(clients, usage):
    # This dialect leaves cached tokens out of input_tokens; the record includes them.
    cached = usage.cache_read_input_tokens or 0
    return clients.reported(usage.input_tokens + cached, usage.output_tokens, cached)


@pytest.mark.parametrize("server", ["llama", "ollama"])
def test_messages(through, server):
    clients = through(server)
    message = clients.anthropic.messages.create(**REQUEST)
    assert message.content[0].text
    assert_answered(reported(clients, message.usage), stream=False)


@pytest.mark.parametrize("server", ["llama", "ollama"])
def test_messages_stream(through, server):
    clients = through(server)
    with clients.anthropic.messages.stream(**REQUEST) as stream:
        message = stream.get_final_message()
    assert message.content[0].text
    assert_answered(reported(clients, message.usage), stream=True)


def test_thinking_comes_before_the_first_usable_output(through):
    clients = through("llama_tools")
    with clients.anthropic.messages.stream(**REQUEST | {"max_tokens": 20}) as stream:
        message = stream.get_final_message()
    assert [block.type for block in message.content] == ["thinking", "text"]
    record = reported(clients, message.usage)
    assert_answered(record, stream=True)
    assert record["first_token_s"] < record["first_usable_s"]
