"""A large body is decoded in steps, and no step builds more than a bounded amount."""

import gzip
import json
from functools import partial

import pytest

from sidecar.ledger.prefixes import prefix_hashes
from sidecar.state import Hasher
from sidecar.steps import at_once
from sidecar.stream import json_pieces
from sidecar.stream.json_text import Decoder
from sidecar.stream.request_json import STEP_BYTES, Bulky
from sidecar.stream.rewriting import fields_of
from sidecar.stream.routes import Routes
from sidecar.stream.substitute import bodies_for
from sidecar.stream.usage_request import with_usage_requested

SIZE = 5_000_000


def chat(content, **options):
    messages = [{"role": "user", "content": content}]
    return json.dumps({"model": "m", "messages": messages, "stream": True}, **options).encode()


def steps(body, encoding=""):
    return Routes([], "", 2**26).recognise_in_steps("POST", "/v1/chat/completions", body, encoding)


def test_a_usual_request_takes_no_turn_of_the_loop():
    assert not list(steps(chat("word, " * 10_000)))


def test_a_large_image_is_decoded_in_steps_and_is_not_taken_for_text():
    parts = [{"text": "é" * 20}, {"image_url": {"url": "A" * SIZE}}] * 2
    body = chat(parts, ensure_ascii=False)
    assert len(list(steps(body))) >= len(body) // STEP_BYTES
    assert at_once(steps(body)).ask.input_estimate == 21


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_megabytes_of_wide_text_are_sized_without_being_built(ensure_ascii):
    inference = at_once(steps(chat("河" * (SIZE // 3), ensure_ascii=ensure_ascii)))
    assert type(inference.document["messages"]) is Bulky
    assert (inference.ask.model, inference.ask.stream) == ("m", True)
    assert inference.ask.input_estimate >= SIZE // 4


def test_a_compressed_body_is_inflated_in_steps_and_bounded_over_all_of_them():
    text = " ".join(map(str, range(100_000)))
    body = gzip.compress(chat(text), 1)
    assert at_once(steps(body, "gzip")).ask.input_estimate == -(-len(f"user{text}") // 4)
    bomb = gzip.compress(chat("".join(f"{n:<200}" for n in range(60_000))), 6)
    assert len(bomb) > 2 * STEP_BYTES // 8
    assert at_once(steps(bomb, "gzip")).ask.model is None


def test_an_object_of_endless_fields_is_given_up_on():
    def fields(count):
        return json.dumps(dict.fromkeys(map(str, range(count)), 1.50)).encode()

    assert len(at_once(fields_of(fields(1000)))) == 1000
    with pytest.raises(ValueError, match="not a JSON object"):
        at_once(fields_of(fields(1001)))


@pytest.mark.parametrize("opening", [b"[", b'{"":'], ids=["arrays", "objects"])
@pytest.mark.parametrize(("fields", "chains"), [(1, 500), (1, 5000), (100, 50)])
def test_values_that_nest_with_few_commas_are_not_all_built(opening, fields, chains):
    chain = opening * 200 + b"1" + (b"]" if opening == b"[" else b"}") * 200
    field = b"[%b]" % b",".join([chain] * chains)
    body = b'{"model":"m",%b}' % b",".join(b'"%d":%b' % (n, field) for n in range(fields))
    inference = at_once(steps(body))
    built = sum(len(value) * 200 for value in inference.document.values() if type(value) is list)
    assert (built <= 40_000, inference.ask.model) == (True, "m")


def test_many_fields_of_middling_size_are_taken_in_steps_too():
    body = json.dumps(dict.fromkeys(map(str, range(100)), [1] * 20_000)).encode()
    assert len(list(steps(body))) >= len(body) // STEP_BYTES


LONG = chat("a line\n" * 300_000)
NUMBERS = b'"numbers":[%b]' % b",".join([b"9" * 4000] * 400)


@pytest.mark.parametrize(
    ("body", "malformed"),
    [
        pytest.param(LONG, False, id="escapes"),
        pytest.param(LONG[:-1] + b',"seed":NaN}', False, id="NaN"),
        pytest.param(LONG.replace(b"a line", b"a lin\xe9"), False, id="not UTF-8"),
        pytest.param(LONG[:-1] + b",%b}" % NUMBERS, False, id="long numbers"),
        pytest.param(LONG[:-1] + b',"ids":[%b1]}' % (b"1," * 30_000), False, id="a bulky field"),
        pytest.param(LONG[:-1] + b',"ids":[%b1],%b}' % (b"1," * 30_000, NUMBERS), False, id="both"),
        pytest.param(LONG[:-100], True, id="cut off"),
        pytest.param(LONG[:-1] + b",}", True, id="a last comma"),
    ],
)
def test_no_step_builds_values_from_a_whole_large_body(body, malformed, monkeypatch):
    given = []

    def counted(decode, text_at):
        return lambda *args: given.append(len(args[text_at])) or decode(*args)

    monkeypatch.setattr(Decoder, "decode", counted(Decoder.decode, 1))
    monkeypatch.setattr(json_pieces, "_decode_at", counted(json_pieces._decode_at, 0))
    ask = at_once(steps(body)).ask
    assert max(given) <= STEP_BYTES
    assert len(list(steps(body))) >= 2 * len(LONG) // STEP_BYTES
    assert (ask.malformed, ask.stream) == (malformed, not malformed)
    assert ask.model == (None if malformed else "m")


def test_long_wide_text_is_read_whole_and_sized_in_bytes():
    text = "a naïve 😀 line\n" * 150_001
    inference = at_once(steps(chat(text, ensure_ascii=False)))
    content = inference.document["messages"][0]["content"]
    assert "".join(content.parts) == text
    assert max(map(len, content.parts)) <= json_pieces.PIECE_BYTES
    assert inference.ask.input_estimate == -(-len(f"user{text}".encode()) // 4)


@pytest.mark.parametrize(
    "rest",
    [b'"seed":NaN', b'"user":"\xff"', b'"other":[%b,]' % (b"1," * 30_000)],
    ids=["NaN", "not UTF-8", "broken and bulky"],
)
def test_what_a_strict_parser_would_refuse_beside_a_bulky_field_hides_nothing(rest):
    body = b'{"ids":[%b1],%b,"model":"m","stream":true}' % (b"1," * 30_000, rest)
    ask = at_once(steps(body)).ask
    assert (ask.model, ask.stream, ask.malformed) == ("m", True, False)


def test_long_text_is_a_prompt_like_any_other():
    text = " ".join(map(str, range(500_000)))
    body = json.dumps({"prompt": text}).encode()
    inference = Routes([], "", 2**26).recognise("POST", "/v1/completions", body)
    hashes = partial(prefix_hashes, Hasher(), "m")
    assert type(inference.document["prompt"]) is json_pieces.LongText
    assert hashes([inference.document["prompt"]]) == hashes([text])
    assert inference.ask.prompts == 1


def test_a_long_name_is_not_joined_either():
    (name,) = at_once(steps(json.dumps({"k" * SIZE: 1}).encode())).document
    assert (type(name), "".join(name.parts)) == (json_pieces.LongText, "k" * SIZE)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["plain", "byte order mark"])
@pytest.mark.parametrize("count", range(19_997, 20_003))
def test_a_prompt_that_just_fits_the_budget_hides_no_field_after_it(count, start):
    body = start + json.dumps({"messages": [1] * count, "model": "m", "stream": True}).encode()
    ask = at_once(steps(body)).ask
    assert (ask.model, ask.stream, ask.input_estimate) == ("m", True, count)


@pytest.mark.parametrize(
    "content", ['a "é" line\n' * 400_000, [1] * 2_000_000], ids=["text", "ids"]
)
def test_a_large_body_is_rewritten_in_steps(content):
    body = chat(content)
    inference, usage = at_once(steps(body)), {"stream_options": {"include_usage": True}}
    asking = partial(with_usage_requested, inference, body)
    assert json.loads(at_once(asking())) == json.loads(body) | usage
    remote = partial(bodies_for, inference.route, body, "remote", stream=True)
    plain = json.loads(body) | {"model": "remote"}
    assert [json.loads(each) for each in at_once(remote())] == [plain, plain | usage]
    assert len(list(remote())) > len(list(asking())) >= 2 * len(body) // STEP_BYTES
