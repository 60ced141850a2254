"""A reply of any size is read, in bounded memory, and without decoding all of it."""

import gzip
import json
import random
import tracemalloc

import brotli
import pytest

from sidecar.stream.ask import Ask
from sidecar.stream.budget import FREE_BYTES, Account, Budget
from sidecar.stream.condensing import Condenser
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.encoding import zstd
from sidecar.stream.reader import ResponseReader
from sidecar.stream.reply import Reply
from tests.stream.drive import JSON, cuts, dump, expect, named, play
from tests.stream.writers import Chat, Responses, counts

MIB = 2**20
FLOATS, BASE64 = dump([-0.0123456789] * 1024), dump("QUJD" * 3584)
USAGE = b'"model":"m","usage":{"prompt_tokens":777,"total_tokens":777}'
# The route, the body around its items, an item, and the input tokens that it reports.
EMBEDDINGS = {
    "floats": ("/v1/embeddings", b'{"data":[%%b],%b}' % USAGE, b'{"embedding":%b}' % FLOATS, 777),
    "base64": ("/v1/embeddings", b'{%b,"data":[%%b]}' % USAGE, b'{"embedding":%b}' % BASE64, 777),
    "ollama": ("/api/embed", b'{"embeddings":[%b],"prompt_eval_count":777}', FLOATS, 777),
    "llama.cpp": ("/embedding", b"[%b]", b'{"index":0,"embedding":[%b]}' % FLOATS, None),
}


def filled(frame, item, size=17 * MIB):
    return frame % b",".join([item] * (size // len(item)))


def reads(body):
    return [body[at : at + 2**18] for at in range(0, len(body), 2**18)]


@pytest.mark.parametrize(("path", "frame", "item", "tokens"), EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_a_large_batch_of_embeddings_is_completed(path, frame, item, tokens):
    record = play(path, {}, reads(filled(frame, item)), JSON)
    expect(record, outcome="completed", cause=None, input_tokens=tokens, output_tokens=0)


@pytest.mark.parametrize("size", [MIB // 2, 17 * MIB])
def test_tei_sends_bare_vectors_and_counts_in_a_header(size):
    body, headers = filled(b"[%b]", FLOATS, size), {"x-compute-tokens": "777"}
    record = play("/embeddings", {}, reads(body), JSON, headers=headers)
    expect(record, outcome="completed", cause=None, input_tokens=777, token_source="reported")


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", lambda body: gzip.compress(body, 1)),
        ("br", lambda body: brotli.compress(body, quality=2)),
        ("zstd", zstd.compress),
    ],
)
def test_a_compressed_batch_may_inflate_from_one_read(coding, compress):
    path, frame, item, _ = EMBEDDINGS["floats"]
    body = compress(filled(frame, item))
    record = play(path, {}, [body], JSON, headers={"content-encoding": coding})
    expect(record, outcome="completed", cause=None, input_tokens=777, token_source="reported")


@pytest.mark.parametrize("case", ["floats", "base64"])
@pytest.mark.parametrize(("limit", "peak"), [(2**30, 10 * MIB), (0, MIB)])
def test_memory_is_bounded_and_a_full_budget_loses_no_count(case, limit, peak):
    chunks, budget, reply = reads(filled(*EMBEDDINGS[case][1:3])), Budget(limit), Reply(Ask())
    reader = ResponseReader.of(
        DIALECTS["openai_embeddings"], reply, 200, {}, 2**24, Account(budget)
    )
    tracemalloc.start()
    try:
        for chunk in chunks:
            reader.feed(chunk, 1)
            assert budget.used <= min(limit, 4 * MIB)
        reader.finish(1)
        assert tracemalloc.get_traced_memory()[1] < peak
    finally:
        tracemalloc.stop()
    assert (reply.usage.input, reply.first_usable_at, reply.unreadable) == (777, 1, False)


def test_a_large_body_that_is_cut_short_is_a_failure():
    path, frame, item, _ = EMBEDDINGS["floats"]
    expect(play(path, {}, reads(filled(frame, item, 2 * MIB)[:-200]), JSON), cause="bad_response")


@pytest.mark.parametrize(("text", "cause"), [("Paris", None), ("<think>Hm", "reasoning_only")])
def test_log_probabilities_hide_nothing_that_follows_them(text, cause):
    logprobs = {"content": [{"token": '"]', "top_logprobs": [{"bytes": [1, 2]}] * 20}] * 3000}
    choice = {"logprobs": logprobs, "message": {"content": text}, "finish_reason": "length"}
    body = dump({"choices": [choice, choice | {"index": 1}], "usage": counts(31, 9)})
    record = play(Chat.path, {"n": 2}, reads(body), JSON)
    expect(record, cause=cause, finish_reason="length", output_tokens=9, token_source="reported")


def test_a_huge_last_event_still_ends_the_stream():
    image = {"type": "image_generation_call", "result": "QUJD" * 5 * MIB}
    response = {"output": [image], "usage": {"input_tokens": 12, "output_tokens": 7}}
    record = play(Responses.path, {}, reads(named("response.completed", response=response)))
    expect(record, outcome="completed", cause=None, input_tokens=12, output_tokens=7)


def test_counts_of_only_some_results_are_not_reported():
    item = dump({"text": "word" * 100, "meta_info": {"prompt_tokens": 1, "completion_tokens": 1}})
    record = play("/generate", {"text": "a"}, reads(filled(b"[%b]", item, 2 * MIB)), JSON)
    expect(record, outcome="completed", output_tokens=None, token_source="estimated")


def any_value(chance, depth=0):
    kind = chance.randrange(5 if depth < 3 else 3)
    if kind < 2:
        return "".join(chance.choices('a"\\]},é😀\n', k=chance.choice((0, 3, 400))))
    if kind == 2:
        return chance.choice((None, True, -1.5))
    items = [any_value(chance, depth + 1) for _ in range(chance.randrange(5))]
    return items if kind == 3 else {f'"{n}': item for n, item in enumerate(items)}


def is_start_of(short, whole):
    if isinstance(whole, dict):
        return short.keys() == whole.keys() and all(is_start_of(short[k], whole[k]) for k in whole)
    if isinstance(whole, list):
        return bool(short) == bool(whole) and all(map(is_start_of, short, whole))
    # The cut may fall between the halves of a surrogate pair.
    return whole.startswith(short.rstrip("\ud83d")) if isinstance(whole, str) else short == whole


@pytest.mark.parametrize("seed", range(20))
def test_condensed_json_is_the_start_of_every_part_however_it_was_cut(seed):
    chance = random.Random(seed)
    document = {str(n): any_value(chance) for n in range(6)}
    results = set()
    for pieces in cuts(json.dumps(document, ensure_ascii=bool(seed % 2)).encode(), count=4):
        condenser = Condenser(FREE_BYTES // 2)
        for piece in pieces:
            condenser.feed(piece)
        results.add(condenser.result())
    (result,) = results
    assert is_start_of(json.loads(result), document)
