"""The fields that are found without decoding are the ones that decoding gives."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.steps import at_once
from sidecar.stream import json_outline
from sidecar.stream.json_outline import MAX_FIELDS, STRETCH_BYTES, find_fields

TEXT = st.text('a"\\:,[]{}é', max_size=12)
VALUES = st.recursive(
    TEXT | st.integers() | st.none(),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(TEXT, values, max_size=4),
    max_leaves=20,
)


@given(
    st.dictionaries(TEXT, VALUES, min_size=1, max_size=4),
    st.sampled_from([None, 1]),
    st.sampled_from([1, 2, 8, STRETCH_BYTES]),
)
def test_wherever_the_stretches_end(document, indent, stretch):
    body = json.dumps(document, indent=indent, ensure_ascii=False).encode()
    sizes = {"STRETCH_BYTES": stretch, "_SHORTEST_STRETCH": min(stretch, 64)}
    with mock.patch.multiple(json_outline, **sizes):
        fields = at_once(find_fields(body))
    assert {name: json.loads(bytes(text)) for name, text in fields.items()} == document


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not an object"),
        (b'["a"]', "not an object"),
        (b'{"a":1', "an object with no end"),
        (b'{"a":[1', "a value with no end"),
        (b'{"a":"\\"}', "a value with no end"),
        (b'{"a","b"}', "not a field"),
        (b'{1:"b"}', "not a field"),
        (b'{"a":"" "" ""}', "not a field"),
        (b'{"\\x":1}', "not a field"),
        pytest.param(b'{"%b":1}' % (b"a" * 2000), "too long a name", id="long"),
        (b'{"a":1]', "not a field"),
        (b'{"a":1}{}', "text after the object"),
        pytest.param(b"{" + b'"a":1,' * MAX_FIELDS + b'"a":1}', "too many fields", id="endless"),
    ],
)
def test_anything_else_is_refused(body, reason):
    with pytest.raises(ValueError, match=reason):
        at_once(find_fields(body))


@pytest.mark.parametrize(
    ("opening", "unit", "closing"),
    [
        (b"[", b"9,", b"1]"),
        (b"[", b"[],", b"1]"),
        (b"[", b'"",', b"1]"),
        (b'"', b"\\\\", b'"'),
        (b"", b"9", b""),
        (b"1", b" ", b""),
    ],
)
def test_no_step_passes_over_much_of_a_large_value(opening, unit, closing):
    value = opening + unit * (4_000_000 // len(unit)) + closing
    body = b'{"a":%b,"b":2}' % value
    assert len(list(find_fields(body))) >= len(body) // 2**20
    assert at_once(find_fields(body)) == {"a": value, "b": b"2"}
