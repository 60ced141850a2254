"""Only the start of a large body is built, and what is measured of it is still right."""

import base64
import gzip
import json
import random

import pytest

from sidecar.record import Hasher
from sidecar.steps import at_once
from sidecar.stream import request_json
from sidecar.stream.ask import PREFIX_LENGTHS, Prompt
from sidecar.stream.request_json import STEP_BYTES, Shortened, fields_of
from sidecar.stream.rewriting import bodies_for, with_usage_requested
from sidecar.stream.routes import Routes

SIZE = 5_000_000
HASHER = Hasher()


def chat(content, **options):
    messages = [{"role": "user", "content": content}]
    return json.dumps({"model": "m", "messages": messages, "stream": True}, **options).encode()


def conversation(turns, tools=()):
    messages = [{"role": "user", "content": f"Turn {n}, in a few words. " * 20} for n in turns]
    return json.dumps({"model": "m", "tools": tools, "messages": messages}).encode()


def steps(body, encoding="", path="/v1/chat/completions"):
    return Routes([], "", 2**26, 256).recognise_in_steps("POST", path, body, encoding)


def hashes(body):
    return at_once(steps(body)).prompt.prefix_hashes(HASHER.start("prefix"), "m")


def test_a_usual_request_takes_no_turn_of_the_loop():
    assert not list(steps(chat("word, " * 10_000)))


def test_a_large_image_is_passed_over_in_steps_and_is_not_taken_for_text():
    parts = [{"text": "é" * 20}, {"image_url": {"url": "A" * SIZE}}] * 2
    body = chat(parts, ensure_ascii=False)
    assert len(list(steps(body))) >= len(body) // (4 * STEP_BYTES)
    ask = at_once(steps(body)).ask
    assert (ask.input_estimate, ask.media) == (21, 2)


@pytest.mark.parametrize("slash", [b"/", rb"\/"])
def test_a_large_data_url_is_media_however_its_slash_is_written(slash):
    body = b'{"input":["word","data:image%bpng;base64,%b"]}' % (slash, b"A" * SIZE)
    ask = at_once(steps(body, path="/v1/embeddings")).ask
    assert (ask.input_estimate, ask.media) == (1, 1)


def test_a_large_image_late_in_a_long_conversation_is_found():
    request = json.loads(conversation(range(1000)))
    plain = at_once(steps(json.dumps(request).encode())).ask
    request["messages"].append({"content": [{"image_url": {"url": "A" * 100_000}}]})
    ask = at_once(steps(json.dumps(request).encode())).ask
    assert (ask.input_estimate, ask.media) == (plain.input_estimate, 1)


@pytest.mark.parametrize("ensure_ascii", [True, False])
@pytest.mark.parametrize("unit", ["河", 'a naïve "line"\n', "plain words "])
def test_megabytes_of_text_are_sized_in_bytes_without_being_built(unit, ensure_ascii):
    text = unit * (SIZE // 3 // len(unit))
    inference = at_once(steps(chat(text, ensure_ascii=ensure_ascii)))
    assert inference.prompt.texts == ["user"]
    assert (inference.ask.model, inference.ask.stream) == ("m", True)
    assert inference.ask.input_estimate == pytest.approx(len(text.encode()) / 4, rel=0.07)


def test_a_long_conversation_is_sized_nearly_as_a_short_one_is():
    short, long = (at_once(steps(conversation([7] * n))).ask.input_estimate for n in (20, 2000))
    assert long == pytest.approx(100 * short, rel=0.07)


def test_a_long_conversation_shares_its_hashes_with_its_earlier_turns():
    earlier, later = hashes(conversation(range(1100))), hashes(conversation(range(2100)))
    assert (len(earlier), len(later)) == (23, len(PREFIX_LENGTHS))
    assert later[:23] == earlier
    # Those of a short one too, as far as a long one is built.
    assert hashes(conversation(range(100)))[:16] == later[:16]


def test_long_conversations_that_part_share_only_the_hashes_before_that():
    one, other = (hashes(conversation([*range(600), n, *range(1500)])) for n in (1, 2))
    shared = [length for length, a, b in zip(PREFIX_LENGTHS, one, other, strict=True) if a == b]
    assert shared == [length for length in PREFIX_LENGTHS if length < 600 * 530]


def test_a_large_batch_keeps_its_number_of_prompts():
    body = json.dumps({"prompt": ["word " * 200] * 500}).encode()
    assert at_once(steps(body, path="/v1/completions")).ask.prompts == 500


def test_a_compressed_body_is_inflated_in_steps_and_bounded_over_all_of_them():
    text = " ".join(map(str, range(100_000)))
    body = gzip.compress(chat(text), 1)
    assert at_once(steps(body, "gzip")).ask.input_estimate == pytest.approx(len(text) / 4, abs=2)
    bomb = gzip.compress(chat("".join(f"{n:<200}" for n in range(60_000))), 6)
    assert len(bomb) > 2 * STEP_BYTES // 8
    assert at_once(steps(bomb, "gzip")).ask.model is None


def test_an_object_of_endless_fields_is_given_up_on():
    def fields(count):
        return json.dumps(dict.fromkeys(map(str, range(count)), 1.50)).encode()

    assert len(fields_of(fields(1000))) == 1000
    with pytest.raises(ValueError, match="not a JSON object"):
        fields_of(fields(1001))


LONG = chat("a line\n" * 300_000)
NUMBERS = b'"numbers":[%b]' % b",".join([b"9" * 4000] * 400)
CHAINS = b'"chains":[%b]' % b",".join([b"[" * 200 + b"1" + b"]" * 200] * 500)
FIELDS = b",".join(b'"%d":[%b""]' % (n, b'"",' * 900) for n in range(100))


@pytest.mark.parametrize(
    ("body", "malformed"),
    [
        pytest.param(LONG, False, id="escapes"),
        pytest.param(LONG[:-1] + b',"seed":NaN}', False, id="NaN"),
        pytest.param(b"\xef\xbb\xbf" + LONG, False, id="byte order mark"),
        pytest.param(LONG.replace(b"a line", b"a lin\xe9"), False, id="not UTF-8"),
        pytest.param(LONG.replace(b"a line", rb"\ud83d", 1), False, id="half an emoji"),
        pytest.param(LONG[:-1] + b",%b}" % NUMBERS, False, id="long numbers"),
        pytest.param(LONG[:-1] + b",%b}" % CHAINS, False, id="nesting with few commas"),
        pytest.param(LONG[:-1] + b",%b}" % FIELDS, False, id="many fields"),
        pytest.param(LONG[:-1] + b',"ids":[%b1]}' % (b"1," * 30_000), False, id="many values"),
        pytest.param(LONG[:-100], True, id="cut off"),
        pytest.param(LONG[:-1] + b",}", True, id="a last comma"),
    ],
)
def test_little_is_built_of_a_large_body_whatever_it_holds(body, malformed, monkeypatch):
    built, decode = [], request_json.decode_value
    monkeypatch.setattr(
        request_json, "decode_value", lambda text: built.append(len(text)) or decode(text)
    )
    ask = at_once(steps(body)).ask
    assert 0 < sum(built) <= STEP_BYTES + 1000
    assert (ask.malformed, ask.stream) == (malformed, not malformed)
    assert ask.model == (None if malformed else "m")
    assert malformed or 500_000 < ask.input_estimate < 610_000


@pytest.mark.parametrize("value", [b"1", b"[]", b'""'])
def test_too_many_values_are_never_given_to_the_decoder_at_once(value, monkeypatch):
    monkeypatch.setattr(request_json, "fields_of", None)
    body = b'{"a":[%b1],"model":"m","stream":true}' % ((value + b",") * 1_000_000)
    assert len(list(steps(body))) >= len(body) // STEP_BYTES
    ask = at_once(steps(body)).ask
    assert (ask.model, ask.stream, ask.malformed) == ("m", True, False)


@pytest.mark.parametrize(
    "rest",
    [b'"seed":NaN', b'"user":"\xff"', b'"other":[%b,]' % (b"1," * 30_000)],
    ids=["NaN", "not UTF-8", "broken and long"],
)
def test_what_a_strict_parser_would_refuse_beside_a_long_field_hides_nothing(rest):
    body = b'{"ids":[%b1],%b,"model":"m","stream":true}' % (b"1," * 30_000, rest)
    ask = at_once(steps(body)).ask
    assert (ask.model, ask.stream, ask.malformed) == ("m", True, False)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["plain", "byte order mark"])
@pytest.mark.parametrize("count", [*range(19_997, 20_003), 90_000, 500_000])
def test_token_ids_are_counted_and_hide_no_field_after_them(count, start):
    body = start + json.dumps({"messages": [1] * count, "model": "m", "stream": True}).encode()
    ask = at_once(steps(body)).ask
    assert (ask.model, ask.stream) == ("m", True)
    assert ask.input_estimate == pytest.approx(count, abs=1)


@pytest.mark.parametrize("options", [{}, {"stream_options": {"other": 1}}])
def test_a_large_body_is_rewritten_without_a_copy(options):
    request = json.loads(chat('a "é" line\n' * 400_000)) | options
    body, usage = json.dumps(request).encode(), {"include_usage": True}
    inference = at_once(steps(body))
    asks = {"stream_options": options.get("stream_options", {}) | usage}
    rewritten = with_usage_requested(inference, body), *bodies_for(inference.route, body, "r", True)
    remote = request | {"model": "r"}
    assert [json.loads(b"".join(each)) for each in rewritten] == [
        request | asks,
        remote,
        remote | asks,
    ]
    assert all(len(piece) < 100 for each in rewritten for piece in each if type(piece) is bytes)


ENGLISH, RUSSIAN = "the quick brown fox jumps, far away. ", "привет мир "
SCRIPTS = [ENGLISH, RUSSIAN, "你好世界", "😀 a", "नमस्ते ", "한국 학교 ", 'C:\\users\\"é"\n\x1b']


def words(size, unit=ENGLISH):
    return (unit * (size // len(unit) + 1))[:size]


def encoded(size):
    return base64.b64encode(random.Random(size).randbytes(size * 3 // 4)).decode()


def user(content):
    return {"role": "user", "content": content}


def image(size):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(size)}"}}


def reasoning(size):
    return {"type": "reasoning", "encrypted_content": encoded(size), "summary": []}


def thinking(size):
    return user([{"type": "thinking", "thinking": words(200), "signature": encoded(size)}])


def tool(properties):
    field = {"type": "object", "properties": {"file_id": {"description": words(100)}}}
    schema = {"properties": {f"p{n}": field for n in range(properties)}}
    return {"type": "function", "function": {"name": "f", "parameters": schema}}


def assert_sized_as_if_built(messages, **options):
    ask = at_once(steps(json.dumps({"messages": messages}, **options).encode())).ask
    built = Prompt().add([messages])
    assert ask.input_estimate == pytest.approx(built.estimate(), rel=0.1)
    assert ask.media == pytest.approx(built.media, rel=0.1)


ORDINARY = {
    "reasoning items": lambda: [*[reasoning(4000)] * 100, user("hi")],
    "one message among them": lambda: [*[reasoning(4000)] * 100, user(words(4000))],
    "small images": lambda: [user([image(4000)] * 100)],
    "images with captions": lambda: [user([image(4000), {"text": words(40)}] * 300)],
    "signed thinking": lambda: [thinking(2700)] * 150,
    "short messages": lambda: [user([{"type": "text", "text": words(40)}])] * 5000,
    "two kinds of one size": lambda: [user(words(1400)), reasoning(1400)] * 3000,
    "English and then Russian": lambda: [user(words(20_000) + RUSSIAN * 30_000)],
    "tools": lambda: [tool(20)] * 150,
    "a large schema": lambda: [tool(900)] * 3,
    "lists of token ids": lambda: [list(range(10_000, 10_300))] * 200,
    **{ascii(unit): lambda unit=unit: [user(words(300_000, unit))] for unit in SCRIPTS},
}


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_large_prompt_is_sized_as_if_it_were_built(name, indent):
    assert_sized_as_if_built(ORDINARY[name](), indent=indent)


@pytest.mark.parametrize("seed", range(40))
def test_any_mixture_is_sized_as_if_it_were_built(seed):
    rng = random.Random(seed)
    makers = [reasoning, thinking, lambda size: user([image(size)])]
    makers += [lambda size, unit=unit: user(words(size, unit)) for unit in rng.sample(SCRIPTS, 3)]
    kinds = [(make, 2 ** rng.uniform(6, 15)) for make in rng.sample(makers, rng.randint(1, 5))]
    messages, room = [user("hi")], rng.randint(400_000, 2_000_000)
    while room > 0:
        make, usual = rng.choice(kinds)
        messages.append(make(size := int(usual * rng.uniform(0.5, 2))))
        room -= size + 100
    if rng.random() < 0.3:
        messages.sort(key=str)
    assert_sized_as_if_built(
        messages, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5
    )


@pytest.mark.parametrize("row", ["1,22,333\n", '"a","b\\",[{\n', '\\\\",'])
def test_marks_in_strings_do_not_shorten_a_body(row):
    messages = [user([{"text": row * 150_000}, image(10_000)])]
    assert type(at_once(steps(json.dumps({"messages": messages}).encode())).document) is dict
    assert_sized_as_if_built(messages)


@pytest.mark.parametrize("image_bytes", [10_000, 3_000_000])
@pytest.mark.parametrize("rest", [float("nan"), [1] * 110_000], ids=["not strict", "many values"])
def test_a_shortened_body_counts_its_text_and_not_its_image(rest, image_bytes):
    messages = [user([image(image_bytes), {"text": words(4_000_000)}])]
    inference = at_once(steps(json.dumps({"messages": messages, "rest": rest}).encode()))
    assert (type(inference.document), inference.ask.media) == (Shortened, 1)
    assert inference.ask.input_estimate == pytest.approx(1_000_000, rel=0.1)


@pytest.mark.parametrize("options", [None, {}, {"include_usage": False, "other": 1}])
@pytest.mark.parametrize("content", ['"stream_options":{},' * 110_000, [1] * 110_000], ids=type)
def test_a_body_of_many_commas_with_its_own_options_is_asked_for_usage(content, options):
    request = {"stream_options": options, "messages": [user(content)], "stream": True}
    body = json.dumps(request).encode()
    rewritten = json.loads(b"".join(with_usage_requested(at_once(steps(body)), body)))
    assert rewritten == request | {"stream_options": (options or {}) | {"include_usage": True}}


def test_options_are_not_looked_for_in_the_prompt_of_a_shortened_body():
    messages = [{"stream_options": {}, "content": [1] * 110_000}]
    body = json.dumps({"messages": messages, "stream": True, "stream_options": {}}).encode()
    assert with_usage_requested(at_once(steps(body)), body) is None
