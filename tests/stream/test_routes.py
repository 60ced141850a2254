import gzip

import pytest

from sidecar.config import RouteMapping
from sidecar.stream.routes import Routes, normalise_path
from tests.stream.drive import dump

CHAT = "/v1/chat/completions"


def recognise(path, body=b"{}", method="POST", encoding="", mappings=(), base_path=""):
    body = dump(body) if isinstance(body, dict) else body
    routes = Routes(mappings, base_path, max_bytes=2**16)
    return routes.recognise(method, normalise_path(path), body, encoding)


@pytest.mark.parametrize(
    "path",
    [
        "/v1/chat/completions/",
        "//v1//chat/completions",
        "/v1/chat%2Fcompletions",
        "/v1/%63hat/completions",
        "/x/../v1/./chat/completions",
        "/%2e%2e/v1/chat/completions",
    ],
)
def test_no_spelling_of_a_route_goes_unmeasured(path):
    assert recognise(path).route.path == CHAT


@pytest.mark.parametrize(
    "path", ["/", "/tokenize", "/v1/messages/count_tokens", "/v1/responses/r1/cancel", "/api/pull"]
)
def test_other_paths_are_not_inference(path):
    assert recognise(path) is None


@pytest.mark.parametrize("method", ["GET", "OPTIONS", "HEAD"])
def test_only_a_post_is_inference(method):
    assert recognise(CHAT, method=method) is None


@pytest.mark.parametrize(
    ("path", "body", "dialect", "stream"),
    [
        (CHAT, {}, "openai_chat", False),
        ("/chat/completions", {"stream": True}, "openai_chat", True),
        ("/completions", {}, "llamacpp", False),
        ("/v1/embeddings", {"stream": True}, "openai_embeddings", False),
        ("/api/chat", {}, "ollama", True),
        ("/api/generate", {"stream": False}, "ollama", False),
        ("/api/embed", {}, "ollama", False),
        ("/generate", {"text": "a", "stream": True}, "sglang", True),
        ("/generate", {"inputs": "a", "stream": True}, "tgi", False),
        ("/generate_stream", {"inputs": "a"}, "tgi", True),
        ("/", {"inputs": "a", "stream": True}, "tgi", True),
    ],
)
def test_dialect_and_streaming(path, body, dialect, stream):
    inference = recognise(path, body)
    assert (inference.route.dialect.name, inference.ask.stream) == (dialect, stream)


@pytest.mark.parametrize(
    ("path", "body", "route", "dialect"),
    [
        ("/team-a" + CHAT, {}, CHAT, "openai_chat"),
        ("/openai/deployments/x/chat/completions", {}, "/chat/completions", "openai_chat"),
        ("/openai/deployments/x/completions", {"prompt": ""}, "/completions", "openai_completions"),
        ("/llm/completions", {"prompt": "", "n_predict": 1}, "/completions", "llamacpp"),
        ("/a/b/c/d/e/anthropic/v1/messages", {}, "/v1/messages", "anthropic"),
        ("/ollama/api/generate", {}, "/api/generate", "ollama"),
        ("/tgi/generate", {"inputs": ""}, "/generate", "tgi"),
        ("/x/inference/v1/generate", {}, "/inference/v1/generate", "openai_chat"),
        ("/x" + CHAT + "/batch", {}, CHAT + "/batch", "openai_chat"),
        ("/v2/models/x/versions/2/infer", {}, "/v2/models/*/infer", "opaque"),
        ("/a/v2/models/x/generate_stream", {}, "/v2/models/*/generate_stream", "opaque"),
        ("/invocations", {"prompt": ""}, "/invocations", "openai_completions"),
        ("/invocations", {"inputs": ""}, "/invocations", "tgi"),
        ("/x/invocations", {"query": ""}, "/invocations", "openai_embeddings"),
        ("/invocations", b"1,2,3", "/invocations", "opaque"),
    ],
)
def test_a_route_is_known_under_any_prefix_and_recorded_without_it(path, body, route, dialect):
    found = recognise(path, body).route
    assert (found.path, found.dialect.name) == (route, dialect)


@pytest.mark.parametrize("path", [CHAT + "/render", "/x/tokenize", "/rescore", "/x/v1/models"])
def test_only_the_whole_end_of_a_path_counts(path):
    assert recognise(path) is None


def test_a_put_is_inference_only_where_sglang_takes_one():
    assert recognise("/generate", method="PUT")
    assert recognise(CHAT, method="PUT") is None


def test_the_upstreams_base_path_completes_the_route():
    assert recognise("/completions", base_path="/v1").route.dialect.name == "openai_completions"
    assert recognise(CHAT, base_path="/llm").route.path == CHAT


def test_a_mapping_wins_and_is_recorded_by_its_pattern():
    mappings = [RouteMapping(path=p, dialect="opaque") for p in ("/v1/*/completions", "/a[1]?/")]
    route = recognise(CHAT, mappings=mappings).route
    assert (route.path, route.dialect.name) == ("/v1/*/completions", "opaque")
    assert recognise("/a[1]%3F", mappings=mappings)
    assert recognise("/a1x", mappings=mappings) is None


@pytest.mark.parametrize(
    ("body", "malformed"),
    [
        (b"", True),
        (b'{"model": ', True),
        (b"[" * 10_000, True),
        (b"[]", False),
        (b'\xef\xbb\xbf{"a": NaN, "b": "\\ud83d"}', False),
        (b'{"seed": %s}' % (b"9" * 30), False),
        (b'{"temperature": 1e999}', False),
        (None, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_a_body_that_is_not_json_is_malformed(body, malformed):
    assert recognise(CHAT, body).ask.malformed is malformed


def test_brackets_too_many_to_decode_are_still_seen_to_be_too_deep():
    assert Routes([], "", 2**20, 256).recognise("POST", CHAT, b"[" * 100_000).too_deep


def test_a_compressed_request_is_read_unless_it_is_a_bomb():
    assert recognise(CHAT, gzip.compress(b'{"model": "m"}'), encoding="gzip").ask.model == "m"
    bomb = gzip.compress(dump({"model": "m", "messages": " " * 2**17}))
    ask = recognise(CHAT, bomb, encoding="gzip").ask
    assert (ask.model, ask.malformed) == (None, False)


def test_a_model_name_is_bounded_and_can_be_encoded():
    name = recognise(CHAT, b'{"model": "\\ud83d%s"}' % (b"m" * 5000)).ask.model
    assert len(name.encode()) <= 200


def test_the_input_estimate_counts_text_and_token_ids_but_not_media():
    image = {"type": "image_url", "image_url": {"url": "data:" + "A" * 9000}}
    messages = [{"content": [{"type": "text", "text": "x" * 400}, image]}]
    assert recognise(CHAT, {"messages": messages}).ask.input_estimate == 100
    assert recognise("/v1/completions", {"prompt": [[1, 2], [3]]}).ask.input_estimate == 3
    assert recognise(CHAT).ask.input_estimate is None
