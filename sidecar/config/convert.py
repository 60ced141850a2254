"""Turns plain values into the schema's types, and says exactly which key is wrong and why."""

import contextlib
import difflib
import math
import os
import time
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from msgspec import inspect

from sidecar.config.yaml_file import KeyPath

T = TypeVar("T")
# None of these leaves a doubt about which number is the day.
_DATES = (
    "%Y-%m-%d",
    "%Y%m%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# A number that may not pass this is a share of something, and may be written as a percentage.
_LARGEST_SHARE = 10


class SettingError(Exception):
    def __init__(self, at: KeyPath, problem: str) -> None:
        super().__init__(problem)
        self.at = at

    def located(self, source: str | None = None) -> str:
        """As in `sidecar.yaml:3: upstreams[0].url: the problem`."""
        key = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in self.at)
        return ": ".join(filter(None, (source, key.removeprefix("."), str(self))))


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"


def convert(document: dict[str, Any], schema: type[T]) -> T:
    converted: T = _convert(document, inspect.type_info(schema), ())
    return converted


def with_lower_keys(mapping: dict[str, Any], at: KeyPath) -> dict[str, Any]:
    written: dict[str, str] = {}
    for key in mapping:
        if (first := written.setdefault(key.lower(), key)) != key:
            raise SettingError((*at, key), f"differs from {first!r} only in case")
    return {lower: mapping[key] for lower, key in written.items()}


def _convert(value: Any, kind: inspect.Type, at: KeyPath) -> Any:
    match kind:
        case inspect.UnionType(types=options):
            return _convert_union(value, options, at)
        case inspect.StructType():
            required = [field.encode_name for field in kind.fields if field.required]
            return _convert_section(_mapping(value, at, required), kind, at)
        case inspect.Metadata(type=inner, extra={"lower": True}):
            return _convert(value, inner, at).lower()
        case inspect.DictType(key_type=key, value_type=item):
            given = _mapping(value, at)
            if isinstance(key, inspect.Metadata):
                given = with_lower_keys(given, at)
            return {k: _convert(v, item, (*at, k)) for k, v in given.items()}
        case inspect.ListType(item_type=item):
            values = value if isinstance(value, list) else [] if value is None else [value]
            if len(values) < (kind.min_length or 0):
                raise SettingError(at, "must not be empty")
            return [_convert(v, item, (*at, i)) for i, v in enumerate(values)]
    if value is None:
        raise SettingError(at, "needs a value")
    if isinstance(value, list | dict):
        raise SettingError(at, "expected a single value, not a list or a mapping")
    try:
        return _convert_scalar(value, kind)
    except ValueError as error:
        raise SettingError(at, str(error)) from None


def _convert_union(value: Any, options: tuple[inspect.Type, ...], at: KeyPath) -> Any:
    """Every union in the schema is one type, with nothing or a keyword as the alternative."""
    kinds = [option for option in options if not isinstance(option, inspect.NoneType)]
    wanted = next((k for k in kinds if not isinstance(k, inspect.LiteralType)), kinds[0])
    keywords = [
        v for k in kinds if isinstance(k, inspect.LiteralType) and k is not wanted for v in k.values
    ]
    word = str(value).lower()
    if value is not None and word in keywords:
        return word
    off_is_a_value = isinstance(wanted, inspect.BoolType | inspect.StrType | inspect.Metadata)
    if len(kinds) < len(options) and (value is None or (word == "off" and not off_is_a_value)):
        return None
    try:
        return _convert(value, wanted, at)
    except SettingError as error:
        hint = "".join(f"; {keyword!r} is also allowed" for keyword in keywords)
        raise SettingError(error.at, f"{error}{hint}") from None


def _mapping(value: Any, at: KeyPath, required: Iterable[str] = ()) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        keys = " and ".join(map(repr, required))
        problem = "expected `key: value` settings" + (keys and f", with {keys}")
        hint = " (retype its no-break space)" if ":\xa0" in str(value) else ""
        raise SettingError(at, problem + hint)
    return value or {}


def _convert_section(values: dict[str, Any], kind: inspect.StructType, at: KeyPath) -> Any:
    fields = {field.encode_name: field for field in kind.fields}
    for key in values:
        if key not in fields:
            raise SettingError((*at, key), f"unknown key; {suggestion(key, fields)}")
    for key, field in fields.items():
        if field.required and key not in values:
            raise SettingError(at, f"needs the key {key!r}")
    return kind.cls(
        **{fields[k].name: _convert(v, fields[k].type, (*at, k)) for k, v in values.items()}
    )


def _convert_scalar(value: Any, kind: inspect.Type) -> Any:
    text = str(value)
    match kind:
        case inspect.CustomType(cls=cls) if cls is Path:
            # `Path.expanduser` would raise for a user that does not exist.
            return Path(os.path.expanduser(text))  # noqa: PTH111
        case inspect.CustomType(cls=cls):
            return cls.parse(value)  # type: ignore[attr-defined]
        case inspect.LiteralType(values=choices):
            if text.lower() not in choices:
                raise ValueError(f"{text!r} is not known; {suggestion(text, map(str, choices))}")
            return text.lower()
        case inspect.BoolType():
            if text.lower() not in _BOOLEANS:
                raise ValueError(f"{text!r} is neither true nor false")
            return _BOOLEANS[text.lower()]
        case inspect.DateType():
            return _convert_date(text)
        case inspect.IntType() | inspect.FloatType():
            return _convert_number(text, kind)
    return text


def _convert_date(text: str) -> date:
    for pattern in _DATES:
        with contextlib.suppress(ValueError):
            return date(*time.strptime(text.replace(",", ""), pattern)[:3])
    raise ValueError(f"{text!r} is not a date; write it like 2026-03-01")


def _convert_number(text: str, kind: inspect.IntType | inspect.FloatType) -> float:
    whole = isinstance(kind, inspect.IntType)
    is_share = not whole and (kind.le or kind.lt or math.inf) <= _LARGEST_SHARE
    # By the exponent, because 99.9 / 100 is not quite 0.999.
    digits = f"{text[:-1].strip()}e-2" if is_share and text.endswith("%") else text
    try:
        number = int(text) if whole else float(digits)
    except ValueError:
        raise ValueError(f"{text!r} is not a {'whole ' if whole else ''}number") from None
    hint = (
        f"; for a percentage, write {text}%"
        if is_share and digits == text and 1 < number < 100
        else ""
    )
    if kind.ge is not None and not number >= kind.ge:
        raise ValueError(f"{text} must be at least {kind.ge}")
    if kind.le is not None and not number <= kind.le:
        raise ValueError(f"{text} must be at most {kind.le}{hint}")
    if number == math.inf:
        raise ValueError(f"{text!r} is not a number")
    if kind.gt is not None and kind.lt is not None and not kind.gt < number < kind.lt:
        raise ValueError(f"{text} must be above {kind.gt:g} and below {kind.lt:g}{hint}")
    return number
