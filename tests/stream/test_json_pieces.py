"""Decoding in pieces agrees with decoding at once, wherever the pieces end."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.steps import at_once
from sidecar.stream import json_pieces
from sidecar.stream.json_pieces import decode_in_pieces
from sidecar.stream.json_text import ANY_JSON

TEXT = st.text('a"\\u/\n,]é河😀', max_size=12)
VALUES = st.recursive(
    TEXT | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(TEXT, values, max_size=3),
    max_leaves=10,
)
LENIENT = [
    b'\xef\xbb\xbf {"a" : NaN, "b": -Infinity, "a": 1e999}\r\n',
    rb'["\ud83d", "\ud83d\ud83d\ude00\ude00", "\\ud83d\\\u0041\\\\", "\ud83d\n"]',
    b'"\xff \xe6\xb2 \xe6\xb2\xb3 \xed\xa0\xbd\xef\xbb\xbf"',
    b"[" * 12 + b'{"a":[],"b":{}}' + b"]" * 12,
]
BROKEN = [b"", b" ", b"[1,]", b"[,1]", b"[1 2]", b"[1}", b'{"a":1,}', b'{"a" 1}', b"{1:2}", b"{}x"]
BROKEN += [b"01", b"1.", b"nul", b"{[]:1}", b'"a\nb"', rb'"\x"', rb'"\u12"', b'"\\', b"{}\xe6"]


def reading(decode, data):
    try:
        return ascii(decode(data))
    except ValueError:
        return None


def agreed(data, piece_sizes):
    expected = reading(ANY_JSON.decode, data)
    with pytest.MonkeyPatch.context() as patch:
        for size in piece_sizes:
            patch.setattr(json_pieces, "PIECE_BYTES", size)
            assert reading(lambda text: at_once(decode_in_pieces(text)), data) == expected
    return expected


@given(VALUES, st.booleans(), st.sampled_from([None, 1]))
def test_any_value_is_the_same(value, ensure_ascii, indent):
    data = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent).encode()
    assert agreed(data, (1, 2, 3, 7, 13, 40))


@pytest.mark.parametrize("data", LENIENT)
def test_what_lenient_engines_accept_is_the_same_even_if_cut_off(data):
    assert agreed(data, range(1, len(data) + 1))
    for end in range(len(data)):
        agreed(data[:end], (1, 5, 100))


@pytest.mark.parametrize("data", BROKEN)
def test_what_is_not_json_is_refused(data):
    assert agreed(data, (1, 2, 3, 100)) is None


def test_endless_nesting_is_refused():
    assert agreed(b"[" * 5000, (100, 10_000)) is None


def test_values_too_deep_to_be_tried_whole_are_taken_in_steps_too():
    def turns(value):
        padded = json.dumps(value).encode().ljust(json_pieces.PIECE_BYTES)
        return len(list(decode_in_pieces(b"[" * 20 + padded + b"]" * 20)))

    assert turns([[1] * 100] * 100) >= turns(1) + 10


def test_a_float_is_not_refused_for_starting_like_too_long_an_integer():
    assert agreed(b"[%b.0]" % (b"1" * 5000), [4500])
