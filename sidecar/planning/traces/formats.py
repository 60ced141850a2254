"""What is known of each tool's files: how to tell them, and which columns hold what."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from sidecar.planning.traces.columns import REQUESTS, verdict_column
from sidecar.record import Objective, Outcome
from sidecar.stream.errors import failure_of_event

RECORD_FIELDS = [name for name in REQUESTS if name not in ("at", "root")]
# What a format may read beside the record's fields. Any other name is read as text.
MOMENTS = ("time", "first_token_at", "ended_at")
NUMBERS = {"first_token_ms": pl.Float64(), "ended_ms": pl.Float64(), "requests": pl.Int64()}
ENDING_FIELDS = ("first_token_at", "ended_at", "first_token_ms", "ended_ms", "code")
# By nginx's custom, the status of a request whose client left.
_CLIENT_LEFT = "499"


@dataclass(frozen=True, kw_only=True)
class Format:
    """In `marks` and `columns`, `a|b` is whichever is there, and `a.b` is a key inside `a`."""

    # The columns by which it is known.
    marks: tuple[str, ...]
    # By field. Other fields are looked for under their usual names, unless the file is `ours`.
    columns: Mapping[str, str] = field(default_factory=dict)
    ours: bool = False
    time_unit: str | None = None
    # Of times that name none.
    zone: str | None = None
    # Rows that ask no generation of an engine, by what they are.
    left_out: Mapping[str, pl.Expr] = field(default_factory=dict)
    derived: Mapping[str, pl.Expr] = field(default_factory=dict)
    # Null where the request has not ended. The field `code` may give the failure's HTTP status.
    failed: pl.Expr | None = None


def _says(name: str, pattern: str) -> pl.Expr:
    return pl.col(name).cast(pl.String).str.contains(f"(?i){pattern}").fill_null(False)


def _above_zero(value: pl.Expr) -> pl.Expr:
    """Some tools write 0 for what they do not know."""
    return pl.when(value > 0).then(value)


def _usage(keys: str) -> pl.Expr:
    """Langfuse counts each kind of token apart, so the input is the sum of several keys."""
    pairs = pl.col("usage").str.extract_all(rf'"\w*(?:{keys})\w*":\s*"?\d+')
    return _above_zero(
        pairs.list.eval(pl.element().str.extract(r"(\d+)$").cast(pl.Int64, strict=False)).list.sum()
    )


_OUR_COLUMNS = {name: name for name in (*RECORD_FIELDS, "root")}
_LANGFUSE_OUTPUT = pl.coalesce(_usage("output|completion"), _above_zero(pl.col("output_tokens")))
# A failure has no output. It may have no type either, or its route for one.
_LITELLM_GENERATION = r"completion|\ba?responses$|(c_|/)messages|generate_?content"
_LITELLM_OTHER = _says("kind", "batch|image|video|speech|transcription") | (
    pl.col("kind").is_not_null()
    & ~_says("kind", _LITELLM_GENERATION)
    & _above_zero(pl.col("output_tokens")).is_null()
)

SANITISED = Format(
    marks=("sidecar_trace",), ours=True, columns=_OUR_COLUMNS | {"time": "at"}, time_unit="s"
)
EXPORT = Format(
    marks=("id", "root_id", "received_at"),
    ours=True,
    columns=_OUR_COLUMNS
    | {"time": "received_at", "prefix_hashes": "prefix_hashes"}
    | {verdict_column(objective): f"verdicts.{objective}" for objective in Objective},
)
# GuideLLM's data sets have these keys too.
MOONCAKE = Format(marks=("timestamp", "input_length", "output_length"))
ANY_TABLE = Format(marks=())
FORMATS = {
    "a sanitised trace": SANITISED,
    "an export": EXPORT,
    "Mooncake": MOONCAKE,
    "BurstGPT": Format(
        marks=("Timestamp", "Request tokens", "Response tokens", "Log Type"),
        time_unit="s",
        failed=pl.col("output_tokens") == 0,
    ),
    # As `benchmarks` lists them.
    "a benchmark": Format(
        marks=("benchmark_run", "first_token_ms"),
        columns={name: name for name in ENDING_FIELDS},
        time_unit="s",
        failed=pl.col("code").is_not_null(),
    ),
    "AIPerf": Format(
        marks=("metadata.request_start_ns", "metadata.benchmark_phase"),
        columns={
            "time": "metadata.request_start_ns",
            "ended_at": "metadata.request_end_ns",
            "first_token_ms": "metrics.time_to_first_token.value",
            "ended_ms": "metrics.request_latency.value",
            "input_tokens": "metrics.input_sequence_length.value|metrics.error_isl.value",
            "cached_tokens": "metrics.usage_prompt_cache_read_tokens.value",
            "output_tokens": "metrics.output_sequence_length.value",
            "reasoning_tokens": "metrics.reasoning_token_count.value",
            "stage": "metadata.benchmark_phase",
            "code": "error.code|error.type|error.message",
        },
        left_out={"warm-up requests": _says("stage", "warmup")},
        failed=pl.col("code").is_not_null(),
    ),
    "LiteLLM": Format(
        marks=("call_type", "startTime", "endTime"),
        columns={
            "time": "startTime",
            "first_token_at": "completionStartTime",
            "ended_at": "endTime",
            "team": "team|team_alias|metadata.user_api_key_team_alias|team_id",
            "cached_tokens": "metadata.additional_usage_values.prompt_tokens_details.cached_tokens",
            "kind": "call_type",
            "cache_hit": "cache_hit",
            "ending": "status|metadata.status",
            "code": "metadata.error_information.error_code",
        },
        zone="UTC",
        left_out={
            "embeddings and other calls that generate no text": _LITELLM_OTHER,
            "answers from its cache": _says("cache_hit", "true"),
        },
        derived={"input_tokens": _above_zero(pl.col("input_tokens"))},
        failed=_says("ending", "fail"),
    ),
    "Langfuse": Format(
        marks=("type", "startTime", "completionStartTime|parentObservationId"),
        columns={
            "time": "startTime",
            "first_token_at": "completionStartTime",
            "ended_at": "endTime",
            "model": "providedModelName|model",
            "team": "team|metadata.team|metadata.user_api_key_team_alias",
            "usage": "usageDetails",
            "input_tokens": "inputUsage|promptTokens|usage.input",
            "output_tokens": "outputUsage|completionTokens|usage.output",
            "kind": "type",
            "level": "level",
        },
        zone="UTC",
        left_out={
            # Before it had a type for embeddings, they were generations with no output.
            "embeddings, spans and other observations that generate no text": ~_says(
                "kind", "generation"
            )
            | (_says("model", "embed") & _LANGFUSE_OUTPUT.is_null())
        },
        derived={
            "input_tokens": pl.coalesce(
                _usage("input|prompt"), _above_zero(pl.col("input_tokens"))
            ),
            "cached_tokens": _usage("cached|cache_read"),
            "output_tokens": _LANGFUSE_OUTPUT,
            "reasoning_tokens": _usage("reasoning"),
        },
        failed=_says("level", "error") | pl.when(pl.col("ended_at").is_not_null()).then(False),
    ),
    "a table": ANY_TABLE,
}


def how_they_ended(rows: pl.DataFrame, failed: pl.Expr) -> dict[str, pl.Expr]:
    """The record's outcome and timings, from the fields that the formats share."""

    def since_arrival(name: str, moment: pl.Expr) -> pl.Expr:
        seconds = pl.coalesce(pl.col(name) / 1e3, (moment - pl.col("time")) / 1e6)
        return _above_zero(seconds.round(6))

    # Of a reply that did not stream, a log gives the end as the first token.
    streamed = pl.col("first_token_at").ne_missing(pl.col("ended_at"))
    first = since_arrival("first_token_ms", pl.when(streamed).then("first_token_at"))
    ended = since_arrival("ended_ms", pl.col("ended_at"))
    final, written = pl.when(~failed).then(ended), pl.col("output_tokens")
    codes = rows["code"].drop_nulls().unique()
    by_code = {code: failure_of_event({"code": code}).outcome.value for code in codes}
    left = pl.when(first.is_null()).then(pl.lit(Outcome.ABANDONED.value))
    outcome = (
        pl.when(~failed)
        .then(pl.lit(Outcome.COMPLETED.value))
        .when(pl.col("code") == _CLIENT_LEFT)
        .then(left.otherwise(pl.lit(Outcome.CANCELLED.value)))
        .when(failed)
        .then(pl.col("code").replace(by_code).fill_null(Outcome.UPSTREAM_ERROR.value))
    )
    return {
        "outcome": outcome.cast(pl.Categorical),
        # How much a failure would have written is unknown.
        "output_tokens": pl.when(~failed).then(written),
        "first_token_s": first,
        "final_s": final,
        "ended_s": ended,
        "tpot_s": pl.when(written > 1).then(_above_zero(final - first) / (written - 1)),
        "stream": pl.when(first.is_not_null()).then(True).when(final.is_not_null()).then(False),
    }
