import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from sidecar.steps import at_once
from sidecar.stream import nesting
from sidecar.stream.nesting import is_too_deep
from sidecar.stream.request_json import decode_request

TEXT = st.text('[]{}"\\a', max_size=6)
VALUES = st.recursive(
    TEXT, lambda v: st.lists(v, max_size=3) | st.dictionaries(TEXT, v, max_size=3)
)


def depth(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@given(VALUES, st.booleans())
def test_the_limit_is_exact_and_brackets_in_text_do_not_count(value, decoded):
    document = {"a": [value]}
    body, known = json.dumps(document).encode(), document if decoded else {}
    assert not is_too_deep(body, known, depth(document))
    assert is_too_deep(body, known, depth(document) - 1)


@pytest.mark.parametrize(("limit", "expected"), [(11, False), (10, True)])
def test_a_field_that_was_not_built_is_checked_as_text(limit, expected):
    body = b'{"input":%b%b""%b}' % (b"[" * 10, b'"",' * 30_000, b"]" * 10)
    assert is_too_deep(body, at_once(decode_request(body, "", 2**20)), limit) is expected


def test_many_unbuilt_fields_take_no_more_searching_than_one(monkeypatch):
    searched = []
    monkeypatch.setattr(nesting, "deepest", lambda text: searched.append(len(text)) or 0)
    document = dict.fromkeys(map(str, range(100)), Raw(b"[%b1]" % (b"[]," * 30_000)))
    assert not is_too_deep(b"".join(document.values()), document, 256)
    assert 0 < sum(searched) <= 128 * 1024
