"""Images, audio, video and files are counted as parts, and never as text."""

import pytest

from sidecar.stream.routes import Routes
from tests.stream.drive import dump

DATA = "QUJD" * 375_000
URL = f"data:image/png;base64,{DATA}"
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PARTS = [
    (CHAT, {"type": "image_url", "image_url": {"url": URL}}),
    (CHAT, {"image_url": "http://127.0.0.1/cat.png"}),
    (CHAT, {"type": "video_url", "video_url": {"url": URL}}),
    (CHAT, {"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}}),
    (CHAT, {"type": "file", "file": {"file_data": URL}}),
    (CHAT, {"type": "image_embeds", "image_embeds": DATA}),
    (RESPONSES, {"type": "input_image", "image_url": URL}),
    (RESPONSES, {"type": "input_file", "file_id": "file-1"}),
    (RESPONSES, {"type": "image_generation_call", "result": DATA}),
    (MESSAGES, {"type": "image", "source": {"type": "base64", "data": DATA}}),
    (MESSAGES, {"type": "document", "source": {"type": "url", "url": "http://127.0.0.1/a"}}),
    ("/api/chat", {"images": [DATA]}),
]


def recognise(path, request):
    return Routes([], "", 2**26).recognise("POST", path, dump(request))


@pytest.mark.parametrize("commas", [1000, 21_000])
@pytest.mark.parametrize(("path", "part"), PARTS, ids=range(len(PARTS)))
def test_media_beside_text_is_not_text_however_long_the_text_is(path, part, commas):
    field = "input" if path == RESPONSES else "messages"
    content = [part, {"type": "text", "text": "a," * commas}, part]
    inference = recognise(path, {field: [{"role": "user", "content": content}]})
    assert inference.ask.media == 2
    assert inference.ask.input_estimate == pytest.approx(commas / 2, abs=60)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/generate", {"prompt": "abcd", "images": [DATA, DATA]}),
        ("/generate", {"text": "abcd", "image_data": URL, "audio_data": [URL]}),
        ("/generate", {"inputs": f"![]({URL})ab![]({URL})cd"}),
        ("/completion", {"prompt": {"prompt_string": "abcd", "multimodal_data": [DATA, DATA]}}),
        ("/v1/embeddings", {"input": [URL, "abcd", URL]}),
    ],
    ids=["ollama", "sglang", "tgi", "llamacpp", "embeddings"],
)
def test_media_on_the_engines_own_routes(path, body):
    ask = recognise(path, body).ask
    assert (ask.media, ask.input_estimate) == (2, 1)


def test_a_tool_s_schema_and_a_text_document_are_not_media():
    schema = {"properties": {"image_url": {"type": "string"}, "images": {"type": "array"}}}
    document = {"type": "document", "source": {"type": "text", "data": "word" * 100}}
    request = {"tools": [{"input_schema": schema}], "messages": [{"content": [document]}]}
    ask = recognise(MESSAGES, request).ask
    assert (ask.media, ask.input_estimate) == (0, 100)
