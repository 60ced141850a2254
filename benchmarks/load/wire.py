"""The bytes of requests and replies. Replies have the shape of vLLM's."""

import json
import random
import re

TOKEN = "sk-" + "loopback-benchmark" * 3
MODEL = "bench-model"
REFERENCE = re.compile(rb"ref-(\d+) ")
HAS_TEXT = re.compile(rb'"content": ?"[^"]')

# About one token in ten needs a JSON escape or is not ASCII, as in an answer with some Markdown.
_PROSE = (
    "A queue grows whenever work arrives faster than it leaves, so the first thing to measure is "
    "the wait, not the average speed.\n\n1. **Count** every arrival, including the 12% that give "
    'up.\n2. Compare the "slow" hours with the quiet ones — a naïve mean hides both.\n\nFor '
    "example, `limit = rate * seconds` gives about 48 slots here, and the café next door needs "
    "only 3. In Japanese this is 待ち 行列, and the same rule holds for any server that batches "
    "its requests.\n"
)


def _escaped(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False)[1:-1].encode()


_PIECES = [_escaped(piece) for piece in re.findall(r" ?\w+| ?[^\w\s]+|\n+", _PROSE)]
# A prime number of them, so that streams which start at different places stay out of step.
TEXTS = random.Random(0).choices(_PIECES, k=4099)
_PROMPT = _escaped(_PROSE)

_EVENT_START = (
    b'data: {"id":"chatcmpl-%032x","object":"chat.completion.chunk","created":1790000000,'
    b'"model":"' + MODEL.encode() + b'","choices":['
)
TEXT_EVENT = (
    b'%b{"index":0,"delta":{"content":"%b"},"logprobs":null,"finish_reason":null,'
    b'"token_ids":null}]}\n\n'
)
ROLE_EVENT = (
    b'%b{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,'
    b'"finish_reason":null}],"prompt_token_ids":null}\n\n'
)
_FINISH_EVENT = (
    b'%b{"index":0,"delta":{"content":""},"logprobs":null,"finish_reason":"stop",'
    b'"stop_reason":null,"token_ids":null}]}\n\n'
)
_USAGE = b'"usage":{"prompt_tokens":120,"total_tokens":%d,"completion_tokens":%d}'
_ANSWER = (
    b'{"id":"chatcmpl-%032x","object":"chat.completion","created":1790000000,"model":"'
    + MODEL.encode()
    + b'","choices":[{"index":0,"message":{"role":"assistant","content":"Answer%b","refusal":null,'
    b'"tool_calls":[]},"logprobs":null,"finish_reason":"stop","stop_reason":null}],'
    + _USAGE % (136, 16)
    + b"}"
)
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nserver: benchmark\r\ncontent-type: text/event-stream; charset=utf-8\r\n"
    b"transfer-encoding: chunked\r\n\r\n"
)
_HEAD = (
    b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAccept: application/json\r\n"
    b"Authorization: Bearer " + TOKEN.encode() + b"\r\nUser-Agent: benchmark\r\n"
    b"Content-Type: application/json\r\n%bContent-Length: %d\r\n\r\n"
)
_BODY_START = b'{"model":"%b",%b"max_tokens":1024,"messages":[{"role":"user","content":"ref-%d '
_STREAM = b'"stream":true,"stream_options":{"include_usage":true},'
SHORT_PROMPT = _PROMPT + b'"}]}'


def long_prompt(size: int, *, turns: bool) -> bytes:
    """The rest of a body of about `size` bytes: one message, or a conversation of short ones."""
    piece = _PROMPT + (b'"},{"role":"user","content":"' if turns else b"")
    return piece * (size // len(piece)) + SHORT_PROMPT


def request_start(number: int, stream: bool, model: str, headers: bytes, rest: int) -> bytes:
    """All but the last `rest` bytes. The number makes each prompt differ from its first word."""
    start = _BODY_START % (model.encode(), _STREAM if stream else b"", number)
    return _HEAD % (headers, len(start) + rest) + start


def event_start(number: int) -> bytes:
    return _EVENT_START % number


def last_events(start: bytes, tokens: int) -> list[bytes]:
    usage = b"%b],%b}\n\n" % (start, _USAGE % (120 + tokens, tokens))
    return [_FINISH_EVENT % start, usage, b"data: [DONE]\n\n"]


def answer(number: int) -> bytes:
    at = number % (len(TEXTS) - 15)
    return _ANSWER % (number, b"".join(TEXTS[at : at + 15]))


def whole(status: bytes, body: bytes, kind: bytes = b"application/json") -> bytes:
    head = b"HTTP/1.1 %b\r\nserver: benchmark\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n%b"
    return head % (status, kind, len(body), body)
