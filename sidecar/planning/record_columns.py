"""Turns records' JSON into columns, which is the part of reading them that holds Python's lock.

Worker processes run it for a large journal, so it is outside `traces`, which imports polars.
"""

import itertools
import multiprocessing
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from sidecar.journal.layout import DamagedError
from sidecar.record import Objective, Record, Verdict

# Counts of records, and their JSON Lines.
Pages = Iterable[tuple[int, bytes]]
# Long, different in every row, and of use only for finding one request.
UNREAD_IDS = ("trace_id", "client_request_id", "response_id")
_Verdicts = msgspec.defstruct(
    "_Verdicts", [(each.value, Verdict | None, None) for each in Objective], frozen=True, gc=False
)
# Types and defaults that differ from the record's. A later release may add causes.
_READ_AS: dict[str, tuple[Any, Any]] = {
    "cause": (str | None, None),
    "prefix_hashes": (msgspec.Raw, msgspec.Raw(b"[]")),
    "verdicts": (_Verdicts, _Verdicts()),
}
FIELDS = {
    field.encode_name: _READ_AS.get(field.name, (field.type, field.default))
    for field in msgspec.structs.fields(Record)
    if field.name not in UNREAD_IDS
}
_Stored = msgspec.defstruct("_Stored", [(n, *f) for n, f in FIELDS.items()], kw_only=True, gc=False)
_decoder = msgspec.json.Decoder(_Stored)


class Kinds(NamedTuple):
    """The names of the fields, by how they are packed."""

    few: list[str]
    floats: list[str]
    others: list[str]


class Packed(NamedTuple):
    """It leaves out the floats and the others that no row has."""

    # Each combination of the fields that take few values, followed by the verdicts.
    combinations: list[tuple[Any, ...]]
    combination_of_row: NDArray[np.uint32]
    # NaN for null.
    floats: dict[str, NDArray[np.float64]]
    # A JSON array for each page.
    others: dict[str, list[str]]


def pack(pages: Pages, kinds: Kinds) -> Packed:
    """Raises ValueError if a row is not a record.

    Polars' own JSON reader takes twice as long. No object outlasts its page, and no line here runs
    once for each row.
    """
    combinations = defaultdict[tuple[Any, ...], int](itertools.count().__next__)
    of_rows, present = [np.empty(0, np.uint32)], set[str]()
    parts = defaultdict[str, list[Any]](list)
    for count, lines in pages:
        if len(rows := _decoder.decode_lines(lines)) != count:
            raise ValueError("a row is not one record")
        if not count:
            continue
        page = dict(zip(FIELDS, zip(*map(astuple, rows), strict=True), strict=True))
        few = zip(*(page[name] for name in (*kinds.few, "verdicts")), strict=True)
        of_rows.append(np.fromiter(map(combinations.__getitem__, few), np.uint32, count))
        nulls, unknown = (None,) * count, np.full(count, np.nan)
        filled = {name for name in (*kinds.floats, *kinds.others) if page[name] != nulls}
        present |= filled
        for name in kinds.floats:
            parts[name].append(np.fromiter(page[name], float, count) if name in filled else unknown)
        for name in kinds.others:
            parts[name].append(msgspec.json.encode(page[name]).decode())
    return Packed(
        msgspec.to_builtins([(*few, *astuple(last)) for *few, last in combinations]),
        np.concatenate(of_rows),
        {name: np.concatenate(parts[name]) for name in kinds.floats if name in present},
        {name: parts[name] for name in kinds.others if name in present},
    )


def pack_if_whole(
    read: Callable[[list[str]], Pages], kinds: Kinds, edges: list[str]
) -> Packed | None:
    """The pages between these edges, or None if any row of them is damaged."""
    # Once it has freed a block this large, glibc stops returning each page's memory to the system.
    bytes(2**21)
    try:
        return pack(read(edges), kinds)
    except (DamagedError, ValueError):
        return None


def start_worker() -> None:
    """Leaves Ctrl-C to the parent, and ends with the parent even if that is killed."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
