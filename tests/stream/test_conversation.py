"""The work of reading a history does not grow with its length."""

import json

import pytest

from sidecar.stream import conversation
from sidecar.stream.routes import Routes
from tests.agents import Chat, Messages, Responses


@pytest.mark.parametrize("dialect", [Chat(), Messages(), Responses()])
@pytest.mark.parametrize("parallel", [1, 30])
def test_a_turn_of_megabytes_is_decoded_only_at_its_end(dialect, parallel, monkeypatch):
    history = [{"role": "user", "content": "Question"}]
    for step in range(900 // parallel):
        calls = [(f"call_{step}_{number}", {}) for number in range(parallel)]
        history += dialect.said(calls) + dialect.results(calls, "word " * 1400)
    body = json.dumps({dialect.field: history}).encode()
    document = Routes([], "", 2**26).recognise("POST", dialect.path, body).document
    decoded = []

    def decode(data):
        decoded.append(len(data))
        return json.loads(data)

    monkeypatch.setattr(conversation, "decode_value", decode)
    found = conversation.read_conversation(document, offers_tools=True)
    assert calls[0][0] in found.answers.ids
    assert 0 < sum(decoded) < len(body) / 5
