"""Parses the cells that are neither numbers nor times."""

import polars as pl

from sidecar.journal.formats import text_from_spreadsheet
from sidecar.planning.traces.cells import CellError, evaluate, refuse, shown, trimmed
from sidecar.planning.traces.columns import REQUESTS, verdict_column
from sidecar.planning.traces.records import VERDICTS, prefix_ids
from sidecar.record import Objective, Outcome, TokenSource, Verdict

_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_VOCABULARIES: dict[str, list[str]] = {
    "outcome": [word.value for word in Outcome],
    "token_source": [word.value for word in TokenSource],
    **{verdict_column(o): [word.value for word in Verdict] for o in Objective},
}


def parse_values(field: str, cells: pl.Series, *, escaped: bool) -> list[pl.Series]:
    """The columns that a field gives. `escaped` is for a CSV file that `sidecar export` wrote."""
    if field == "verdicts":
        by_objective = _decoded(cells, VERDICTS).struct.unnest()
        return [
            parse_values(verdict_column(each.name), each, escaped=False)[0] for each in by_objective
        ]
    if field in ("prefix_ids", "prefix_hashes"):
        hashes = _decoded(cells, pl.List(pl.String))
        base = 16 if field == "prefix_hashes" else 10
        return [evaluate(hashes, prefix_ids(pl.first(), base)).alias("prefix_ids")]
    require_text(cells)
    if REQUESTS[field] == pl.Boolean:
        return [
            _word(cells, list(_TRUTH)).replace_strict(_TRUTH, return_dtype=pl.Boolean).alias(field)
        ]
    if field in _VOCABULARIES:
        text = _word(cells, _VOCABULARIES[field])
    else:
        text = cells.str.strip_chars()
        text = _unescaped(text) if escaped else text
        if REQUESTS[field] == pl.Categorical:
            text = _one_spelling(text, lower=field == "class")
    kept = pl.when(pl.first() != "").then(pl.first()).cast(REQUESTS[field])
    return [evaluate(text, kept).alias(field)]


def require_text(cells: pl.Series) -> None:
    if cells.dtype != pl.String:
        raise CellError(int(cells.is_not_null().arg_max() or 0), "is not a single number or text")


def _word(cells: pl.Series, words: list[str]) -> pl.Series:
    if cells.is_in(words).all():
        return cells
    text = trimmed(cells).str.to_lowercase()
    refuse(cells, ~text.is_in(words), f"is not one of {', '.join(words)}")
    return text


def _one_spelling(names: pl.Series, *, lower: bool) -> pl.Series:
    """Class names are lower case in a config, and macOS stores an accent apart from its letter."""
    found = names.unique().drop_nulls()
    plain = (found.str.to_lowercase() if lower else found).str.normalize("NFC")
    return names if plain.equals(found) else names.replace(found, plain)


def _unescaped(cells: pl.Series) -> pl.Series:
    guarded = cells.filter(cells.str.contains(r"'|\\x")).unique()
    return cells.replace({text: text_from_spreadsheet(text) for text in guarded})


def _decoded(cells: pl.Series, kind: pl.DataType) -> pl.Series:
    """From JSON text, or from a syntax that has lists and maps of its own."""
    try:
        if cells.dtype != pl.String:
            return cells.cast(kind)
        return evaluate(trimmed(cells), pl.first().str.json_decode(kind))
    except pl.exceptions.PolarsError:
        if cells.len() == 1:
            what = "list" if isinstance(kind, pl.List) else "object"
            raise CellError(0, f"{shown(cells[0])} is not a JSON {what}") from None
    # Polars does not say where.
    half = cells.len() // 2
    first = _decoded(cells[:half], kind)
    try:
        return first.append(_decoded(cells[half:], kind))
    except CellError as error:
        raise CellError(half + error.index, str(error)) from None
