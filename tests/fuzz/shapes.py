"""The worst inputs that we can think of. Each makes the work of reading one of size `n`."""

import gzip
from functools import partial

import brotli

from sidecar.steps import at_once
from sidecar.stream.ask import Ask
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.reader import ResponseReader
from sidecar.stream.reply import Reply
from sidecar.stream.request_json import decode_request
from sidecar.stream.usage_filter import UsageFilter
from tests.fuzz.targets import ROUTES, reads
from tests.stream.drive import DONE, JSON, NDJSON, SSE, line, named, sse


def _read(dialect, chunks, headers):
    reply = Reply(Ask(stream=True, wants_json=True), keep_characters=2**24)
    reader = ResponseReader.of(DIALECTS[dialect], reply, 200, headers, 2**24)
    for chunk in chunks:
        reader.feed(chunk, 1.0)
        _ = reply.first_usable_at  # The proxy asks after every read, until there is one.
    reader.finish(2.0)


def response(chunks, dialect="openai_chat", content_type=SSE, coding=None):
    headers = {"content-type": content_type} | ({"content-encoding": coding} if coding else {})
    return partial(_read, dialect, chunks, headers)


def request(body, coding=""):
    return partial(ROUTES.recognise, "POST", "/openai_completions", body, coding)


def outline(body):
    return lambda: at_once(decode_request(b"\xef\xbb\xbf" + body, "", 2**26))


def delta(index=0, finish=None, **fields):
    return sse({"choices": [{"index": index, "delta": fields, "finish_reason": finish}]})


def call(index, arguments):
    return delta(tool_calls=[{"index": index, "function": {"arguments": arguments}}])


def filtered(chunks):
    return lambda: [*map(UsageFilter().feed, chunks)]


PIECE = b"x" * 200
SHAPES = {
    "an endless line": lambda n: response([b"data: ", *[PIECE] * n]),
    "an endless JSON line": lambda n: response([PIECE] * n, "ollama", NDJSON),
    "an endless event": lambda n: response([b"data: %b\n" % PIECE] * n + [b"\n"]),
    "a body in small reads": lambda n: response([b'["', *[PIECE] * n, b'"]'], content_type=JSON),
    "one read of line breaks": lambda n: response([b"\r\r\n\n" * n]),
    "one read of events": lambda n: response([delta(content="a") * n]),
    "open brackets": lambda n: response([b"data: %b\n\n" % (b"[" * 2000 * n)]),
    "a long number": lambda n: response([b'data: {"metrics":%b}\n\n' % (b"9" * 200 * n)]),
    "white space before a tag": lambda n: response([delta(content=" " * 200)] * n),
    "nearly a tag": lambda n: response([delta(content="</think" * 30 + "]")] * n),
    "an endless tool call": lambda n: response([call(0, '{"\\\\":[')] * n),
    "a tool call for each event": lambda n: response([call(i, "{") for i in range(n)]),
    "a choice for each event": lambda n: response([delta(i, reasoning="a") for i in range(n)]),
    "an end after each choice": lambda n: response([delta(i, "stop") + DONE for i in range(n)]),
    "llama.cpp's choices": lambda n: response(
        [sse({"index": i, "stop": True}) for i in range(n)], "llamacpp"
    ),
    "SGLang's choices": lambda n: response(
        [sse({"index": i, "text": " ", "meta_info": {}}) for i in range(n)], "sglang"
    ),
    "TGI's ends": lambda n: response([sse({"generated_text": " "})] * n, "tgi"),
    "Ollama's calls": lambda n: response([line({"tool_calls": [{}]})] * n, "ollama", NDJSON),
    "Anthropic's blocks": lambda n: response(
        [named("x", index=i, delta={"partial_json": "["}) for i in range(n)], "anthropic"
    ),
    "Responses' items": lambda n: response(
        [named("response.completed", response={"output": [{"type": "reasoning"}] * n})],
        "openai_responses",
    ),
    "embeddings": lambda n: response([b"[%b{}]" % (b"{}," * n)], "openai_embeddings", JSON),
    "gzip members": lambda n: response(
        reads(gzip.compress(PIECE * 200, 0) * (n // 20), 2**24), coding="gzip"
    ),
    "brotli by the byte": lambda n: response(
        reads(brotli.compress(b"".join(b"%x" % (i**3) for i in range(n)), quality=1), 1),
        coding="br",
    ),
    "the usage filter": lambda n: filtered([b'"usage"' + PIECE * 5] * n),
    "a deep request": lambda n: request(b"[" * 2000 * n),
    "a request of many values": lambda n: request(b'{"prompt":[%b1]}' % (b'["a"],' * n)),
    "a request of escapes": lambda n: request(b'{"prompt":"%b"' % (b'\\"[' * 20 * n)),
    "an outline of many brackets": lambda n: outline(b'{"a":[%b1]}' % (b'["]"],' * 20 * n)),
    "an outline of many fields": lambda n: outline(b'{%b"a":1}' % (b'"a":["b"],' * (n // 5))),
    "many codings": lambda n: request(gzip.compress(b"{}"), "gzip," * n),
}
