"""Decodes a large or compressed request for measuring, at a cost that the caller cannot blow up.

Only the start of a long field is built. The rest stays as `msgspec.Raw`, which the decoder passes
over without building anything, and is sized from a sample. The event loop gets turns in between.
"""

import contextlib
import itertools
import math
import re
from bisect import bisect_right
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.steps import Steps
from sidecar.stream.ask import CHARACTERS_PER_TOKEN, Ask, Prompt, TokenIds
from sidecar.stream.blocks import Blocks
from sidecar.stream.condensing import Condenser
from sidecar.stream.encoding import EncodingError, Inflater
from sidecar.stream.json_text import Decoder
from sidecar.stream.media import DATA_URL

# One pass over this much takes under two milliseconds, whatever it holds.
STEP_BYTES = 512 * 1024
MAX_FIELDS = 1000
# A body within both of these is built whole.
_WHOLE_BYTES, _WHOLE_VALUES = 256 * 1024, 20_000
# Of a larger one, this much is built of each field, and of all together.
_FIELD_BYTES, _ALL_FIELDS_BYTES = 64 * 1024, 512 * 1024
# With more values than this, even to pass over them would hold up the loop.
_MAX_VALUES = 100_000
# Past the start of a field, only what could be an image or a file is opened.
_OPENED_BYTES, _MAX_OPENED_DEPTH = 8 * 1024, 8
# Such as a part's `type`, which says how to read the rest of it.
_LABEL_BYTES = 64
_NOT_MARKS = bytes(set(range(256)) - set(b",[{"))
_NOT_MARKS_OR_QUOTES = _NOT_MARKS.replace(b'"', b"")
_PLAIN_TEXT = _NOT_MARKS.translate(None, b'"\\/bfnrtu')
_TOKEN_IDS = re.compile(rb"\[\s{0,64}\d")
_BASE64 = re.compile(rb'"[\w+/\\]+')
_ENCODED = re.compile(rb"[\w+/-]+")
# Text has a comma in about fifty bytes, and a list of token ids in six.
_MOST_BYTES_PER_ID = 8
# How many unbuilt items are sampled: few if they are alike, and more until the error is this small.
_FEWEST_ITEMS, _MOST_ITEMS, _SAMPLE_ERROR = 48, 2048, 0.05
_WINDOWS, _WINDOW_BYTES = 128, 256
# Multiples of this spread evenly, and do not fall into step with a pattern that repeats.
_GOLDEN = (5**0.5 - 1) / 2
# In UTF-8 these are under three bytes, and under two. Half of a surrogate pair is two.
_NARROW_ESCAPES = re.compile(rb"\\u(?:0[0-7]|[dD][89a-fA-F])"), re.compile(rb"\\u00[0-7]")
# Text shrinks about fourfold. Far more than that is a bomb.
_MAX_INFLATION, _ALWAYS_INFLATED = 20, 256 * 1024
# msgspec takes microseconds over a float that is hard to round, and Python does not.
decode_value = Decoder[Any](Any, float_hook=float).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


class Shortened(dict[str, Any]):
    """A body with too many values, or not strict JSON. Long arrays and strings lost their ends."""

    # The size of the whole body, as text or as token ids.
    tokens = 0


class _FieldName(str):
    """A type of our own, so that the decoder calls back for each field and can be stopped."""


def decode_request(
    body: bytes, content_encoding: str, max_bytes: int
) -> Steps[dict[str, Any] | None]:
    """None if the body is not JSON. Empty if it is not an object, or could not be inflated."""
    try:
        if content_encoding:
            body = yield from _inflate(body, content_encoding, max_bytes)
        values = yield from _count_values(body)
        if values > _MAX_VALUES:
            values = yield from _count_values(body, in_strings=False)
        if len(body) <= _WHOLE_BYTES and values <= _WHOLE_VALUES:
            document = decode_value(body)
        elif values <= _MAX_VALUES and (fields := (yield from _lenient_fields(body))):
            document = yield from _build_starts(fields)
        else:
            document = yield from _shorten(body, values)
    except EncodingError:
        return {}
    except ValueError:
        return None
    return document if isinstance(document, dict) else {}


def size_the_rest(document: dict[str, Any], prompt: Prompt, ask: Ask) -> Steps[None]:
    """Adds what was not built to the request's estimate and its count of media."""
    if isinstance(document, Shortened):
        ask.input_estimate = max(ask.input_estimate or 0, document.tokens) or None
    elif prompt.unbuilt:
        sampler = _Sampler(prompt)
        yield from sampler.measure()
        ask.input_estimate = prompt.estimate(round(sampler.text_bytes))
        ask.media += round(sampler.media)


def fields_of(text: bytes | Raw) -> dict[str, Raw]:
    """Each value in its exact spelling. Raises ValueError if it is not a JSON object."""
    seen = itertools.count(1)

    def name(_: type, text: str) -> _FieldName:
        if next(seen) > MAX_FIELDS:
            raise ValueError("too many fields")
        return _FieldName(text)

    try:
        fields = msgspec.json.decode(text, type=dict[_FieldName, Raw], dec_hook=name)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a JSON object") from None
    return {str(key): raw for key, raw in fields.items()}


def _inflate(body: bytes, content_encoding: str, max_bytes: int) -> Steps[bytes]:
    room = min(max_bytes, max(_ALWAYS_INFLATED, _MAX_INFLATION * len(body)))
    inflater, inflated, step = Inflater(content_encoding, room), Blocks(), STEP_BYTES // 8
    for start in range(0, len(body), step):
        if start:
            yield
        inflated.add(inflater.feed(body[start : start + step]))
        if inflated.size > room:
            raise EncodingError
    return (yield from inflated.take_whole())


def _count_values(body: bytes, *, in_strings: bool = True) -> Steps[int]:
    """At least as many as it has. Commas decide, unless arrays and objects far outnumber them.

    To leave out the marks in strings is several times as slow.
    """
    commas = brackets = 0
    step, quote, escape = 4 * STEP_BYTES if in_strings else STEP_BYTES // 4, b"", b""
    for start in range(0, len(body), step):
        if start:
            yield
        text = escape + body[start : start + step]
        if in_strings:
            marks = text.translate(None, _NOT_MARKS)
        else:
            if b"\\" in text:
                text = text.translate(None, _PLAIN_TEXT).replace(b"\\\\", b"").replace(b'\\"', b"")
            parts = (quote + text.translate(None, _NOT_MARKS_OR_QUOTES)).split(b'"')
            marks = b"".join(parts[::2])
            # The next step may begin inside a string, or inside an escape.
            quote, escape = b'"' * (1 - len(parts) % 2), b"\\" * text.endswith(b"\\")
        commas += (found := marks.count(b","))
        brackets += len(marks) - found
    return max(commas, brackets // 2)


def _lenient_fields(body: bytes) -> Steps[dict[str, Raw] | None]:
    try:
        return fields_of(body)
    except ValueError:
        yield
    # Clients that cut text by its length send half of a surrogate pair, and engines accept that.
    if (mended := body.replace(rb"\ud", rb"\u0")) is body:
        return None
    yield
    try:
        return fields_of(mended)
    except ValueError:
        return None


def _build_starts(fields: dict[str, Raw]) -> Steps[dict[str, Any]]:
    builder, document, left = _StartBuilder(), {}, _ALL_FIELDS_BYTES
    yield from builder.spend(sum(map(len, fields.values())))
    # The smallest first, so that a prompt cannot use up the room before `model` and `stream`.
    for name, raw in sorted(fields.items(), key=lambda field: len(field[1])):
        builder.room = min(_FIELD_BYTES, left)
        left -= min(len(raw), builder.room)
        document[name] = yield from builder.build(raw, 0)
    return document


class _Paced:
    _work = 0

    def spend(self, work: int) -> Steps[None]:
        """`work` is in bytes passed over."""
        self._work += work + 1024
        if self._work > 4 * STEP_BYTES:
            self._work = 0
            yield


class _StartBuilder(_Paced):
    """Builds values until text does not fit in `room`. Later ones are only searched for media."""

    room = 0

    def build(self, raw: Raw, depth: int) -> Steps[Any]:
        if len(raw) <= max(self.room, _LABEL_BYTES):
            self.room -= len(raw)
            yield from self.spend(8 * len(raw))
            return decode_value(bytes(raw))
        start = bytes(memoryview(raw)[:200])
        if url := DATA_URL.match(start.decode("latin-1").replace("\\/", "/"), 1):
            return url[0]
        if _TOKEN_IDS.match(start):
            return TokenIds(bytes(raw).count(b",") + 1)
        if start[:1] in b"[{" and len(raw) >= _OPENED_BYTES and depth < _MAX_OPENED_DEPTH:
            with contextlib.suppress(ValueError, RecursionError):
                opened = _decode_items(raw) if start[:1] == b"[" else fields_of(raw)
                yield from self.spend(len(raw))
                return (yield from self._build_inside(opened, depth + 1))
        if not _BASE64.fullmatch(start):
            self.room = 0
        return raw

    def _build_inside(self, opened: Any, depth: int) -> Steps[Any]:
        if type(opened) is dict:
            for name, raw in opened.items():
                opened[name] = yield from self.build(raw, depth)
            return opened
        sizes = list(map(len, opened))
        yield from self.spend(256 * len(sizes))
        # Those that fit are built in one call.
        fit = bisect_right(list(itertools.accumulate(sizes)), self.room)
        self.room -= sum(sizes[:fit])
        opened[:fit] = decode_value(b"[%b]" % b",".join(opened[:fit]))
        for position in range(fit, len(sizes)):
            if self.room > 0 or sizes[position] >= _OPENED_BYTES:
                opened[position] = yield from self.build(opened[position], depth)
        yield from self.spend(256 * len(sizes))
        return opened


class _Sampler(_Paced):
    """Estimates the text and the media in what was not built of a prompt."""

    def __init__(self, prompt: Prompt) -> None:
        self.text_bytes = self.media = 0.0
        self._prompt = prompt

    def measure(self) -> Steps[None]:
        # By size, so that short messages are not lost among images, nor images among them.
        unbuilt, groups = self._prompt.unbuilt, defaultdict(list)
        for start in range(0, len(unbuilt), 1024):
            for raw in (batch := unbuilt[start : start + 1024]):
                groups[len(raw).bit_length()].append(raw)
            yield from self.spend(128 * len(batch))
        sizes = [sum(map(len, group)) for group in groups.values()]
        for group, size in zip(groups.values(), sizes, strict=True):
            yield from self._sample(group, size, size / sum(sizes))

    def _sample(self, group: list[Raw], size: int, share: float) -> Steps[None]:
        """`share` is the group's, of all the unbuilt bytes."""
        count, stride = len(group), round(len(group) * _GOLDEN)
        while math.gcd(stride, count) > 1:  # So that no item comes twice.
            stride += 1
        text, media, seen, low, high = 0.0, 0, 0, math.inf, 0.0
        for taken in range(1, min(count, int(_MOST_ITEMS * share) + _FEWEST_ITEMS) + 1):
            raw = group[taken * stride % count]
            ratio, found, work = self._read(raw, share / count)
            text, media, seen = text + ratio * len(raw), media + found, seen + len(raw)
            low, high = min(low, ratio), max(high, ratio)
            yield from self.spend(work)
            is_settled = (high - low) * (share / taken) ** 0.5 < _SAMPLE_ERROR * text / seen
            if is_settled and not media and taken >= _FEWEST_ITEMS * share**0.5 + 4:
                break
        self.text_bytes += text * size / seen
        self.media += media * size / seen

    def _read(self, raw: Raw, share: float) -> tuple[float, int, int]:
        """Its bytes of text for each of its bytes, its media, and the work that this took."""
        is_string = memoryview(raw)[0] == ord('"')
        if len(raw) < (_OPENED_BYTES if is_string else _FIELD_BYTES):
            text, in_schema = bytes(raw), id(raw) in self._prompt.unbuilt_in_schema
            with contextlib.suppress(ValueError):
                part = Prompt().add([decode_value(text)], in_schema=in_schema)
                size = len("".join(part.texts).encode("utf-8", "replace"))
                size += part.token_ids * CHARACTERS_PER_TOKEN
                marks = len(text.translate(None, _NOT_MARKS))
                return size / len(raw), part.media, 8 * len(raw) + 256 * marks + 4096
        windows = _windows(raw, int(_WINDOWS * share) + 4)
        return _text_ratio(windows), 0, 32 * _WINDOW_BYTES * len(windows)


def _windows(text: bytes | Raw, count: int) -> list[bytes]:
    """One from each of `count` equal stretches."""
    view, stretch = memoryview(text), len(text) / count
    slack = max(stretch - _WINDOW_BYTES, 0)
    starts = (int(n * stretch + n * _GOLDEN % 1 * slack) for n in range(count))
    return [bytes(view[start : start + _WINDOW_BYTES]) for start in starts]


def _text_ratio(windows: list[bytes]) -> float:
    """The bytes of UTF-8 that each byte stands for, in these cuttings of JSON strings."""
    sample = b"".join(windows)
    if b"\\" not in sample:
        return 1
    plain = sample.replace(b"\\\\", b"_")
    size = len(plain) - plain.count(b"\\") - 2 * plain.count(b"\\u")
    size -= sum(len(escape.findall(plain)) for escape in _NARROW_ESCAPES)
    return size / len(sample)


def _whole_tokens(body: bytes, values: int) -> int:
    """From all its bytes but those in base64, which hold no text."""
    windows = _windows(body, 8 * _WINDOWS)
    texts = [w for w in windows if w.islower() or not _ENCODED.fullmatch(w.replace(b"\\/", b""))]
    size = len(body) * len(texts) / len(windows)
    if size <= values * _MOST_BYTES_PER_ID:
        return values
    return int(size * _text_ratio(texts[:: len(texts) // _WINDOWS + 1]) / CHARACTERS_PER_TOKEN)


def _shorten(body: bytes, values: int) -> Steps[dict[str, Any]]:
    condenser, piece, due = Condenser(_WHOLE_BYTES), 8 * 1024, 0
    for start in range(0, len(body), piece):
        # To keep a mark costs about as much as to pass over this many bytes.
        if (work := start + 64 * condenser.marks) >= due:
            due = work + STEP_BYTES // 4
            yield
        condenser.feed(body[start : start + piece])
    if (text := condenser.result()) is None or not isinstance(document := decode_value(text), dict):
        return {}  # It may still be JSON, and it would cost too much to find out.
    shortened = Shortened(document)
    yield
    shortened.tokens = _whole_tokens(body, values)
    return shortened
