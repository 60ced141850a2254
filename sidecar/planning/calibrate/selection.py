"""Selects the journal's requests that show the engine's speed, and extracts their times."""

import itertools

import polars as pl

from sidecar import words
from sidecar.journal.layout import Environment
from sidecar.planning.simulate import PlanError
from sidecar.planning.traces import Trace
from sidecar.planning.traces.columns import one_of
from sidecar.record import NO_GENERATION, SERVED, Outcome, ServedBy, TokenSource, WaitSource

MIN_REQUESTS = 20
# Below this, Ollama's load time is its usual overhead.
LOAD_S = 0.5
_SLOW_CLIENT_S = 0.05
_TICK_S = 1e-6
_HELD_THE_ENGINE = SERVED | {Outcome.ABANDONED, Outcome.TIMEOUT, Outcome.OPERATOR_CANCELLED}


def engine_requests(trace: Trace, notes: list[str]) -> pl.DataFrame:
    """The columns of `RequestSample`, and `upstream`, in order of sending."""
    if not trace.timed:
        raise PlanError(
            f"cannot calibrate on {name_of(trace)}: it says what was asked for, but not how it was "
            "served. Give a benchmark's results, or a journal, such as `sidecar replay` writes"
        )
    held = trace.requests.lazy().filter(
        pl.col("upstream").is_not_null(),
        pl.col("ended_s").is_not_null(),
        pl.col("served_by").ne_missing(ServedBy.OVERFLOW.value),
        one_of("outcome", *_HELD_THE_ENGINE),
        ~one_of("cause", *NO_GENERATION),
        # Embeddings, and routes whose replies are not read.
        ~one_of("outcome", *SERVED) | (pl.col("output_tokens") > 0),
    )
    requests = held.select("model", "token_source", "queue_s", "upstream", **_columns()).collect()
    requests = _since_last_change(_of_commonest_model(requests, notes), trace, notes)
    usable = requests.filter("timed")
    if usable.height < MIN_REQUESTS:
        raise PlanError(
            f"too little to calibrate on: {name_of(trace)} has "
            f"{words.counted(usable.height, 'request')} that the engine served to the end with "
            f"known token counts, and at least {MIN_REQUESTS} are needed. "
            "Record more, for example with `sidecar replay --journal`"
        )
    estimated = (usable["token_source"] == TokenSource.ESTIMATED.value).sum()
    if (share := float(estimated) / usable.height) > 0.1:
        notes.append(
            f"Token counts were estimates for {words.percent(share)} of the requests, so the "
            "model's speeds are in estimated tokens. `request_usage: true` gets the engine's own."
        )
    return requests.sort("sent", maintain_order=True)


def name_of(trace: Trace) -> str:
    return ", ".join(trace.sources) or "the journal"


def engine_name(trace: Trace) -> str | None:
    names = [found.observed.get("engine") for found in trace.environments]
    return next((name for name in reversed(names) if isinstance(name, str)), None)


def _columns() -> dict[str, pl.Expr]:
    submitted = pl.col("at") - pl.col("before_s").fill_null(0)
    sent = pl.col("at") + pl.col("upload_s").fill_null(0) + pl.col("queue_s").fill_null(0)
    ended = pl.max_horizontal(submitted + pl.col("ended_s"), sent + _TICK_S)
    # An estimated wait comes from a model of prefill, so it cannot be evidence for one.
    reported = pl.col("engine_wait_source") == WaitSource.REPORTED.value
    began = pl.when(reported).then(sent + pl.col("engine_wait_s"))
    # Where reasoning is hidden, the first token that was seen is not the first that was made.
    plain = pl.col("tpot_s").is_not_null() | (pl.col("output_tokens") <= 2) | pl.col("id").is_null()
    first = pl.coalesce(
        pl.when(plain).then(submitted + pl.col("first_token_s")), began + pl.col("prefill_s")
    )
    inputs = pl.coalesce("input_tokens", "input_estimate")
    silent = pl.col("stream") & pl.col("first_token_s").is_null() & ~one_of("outcome", *SERVED)
    return {
        "sent": sent,
        "began": began.clip(sent, pl.coalesce(first, ended)),
        "first": pl.when(silent).then(ended).otherwise(first.clip(sent, ended)),
        "ended": ended,
        "input_tokens": inputs.fill_null(1).clip(1),
        "cached_tokens": pl.col("cached_tokens").clip(0, inputs),
        "output_tokens": pl.col("output_tokens").fill_null(1).clip(1),
        "stream": pl.col("stream").fill_null(False),
        "gave_up": ~one_of("outcome", *SERVED),
        "timed": one_of("outcome", *SERVED - {Outcome.CANCELLED})
        & inputs.is_not_null()
        & (pl.col("client_stall_s").fill_null(0) < _SLOW_CLIENT_S)
        & (reported.fill_null(False) | (pl.col("load_s").fill_null(0) < LOAD_S)),
    }


def _of_commonest_model(requests: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    models = requests["model"].cast(pl.String)
    if models.drop_nulls().n_unique() < 2:
        return requests
    name = models.drop_nulls().mode().sort()[0]
    kept = requests.filter(models.fill_null(name) == name)
    notes.append(
        f"Only the model {name} was fitted. Left out: "
        f"{words.counted(requests.height - kept.height, 'request')} for others. "
        "If they shared its engine, it looks slower than it is."
    )
    return kept


def _since_last_change(requests: pl.DataFrame, trace: Trace, notes: list[str]) -> pl.DataFrame:
    def identity(found: Environment) -> tuple[object, object]:
        return found.observed["engine"], found.observed["engine_version"]

    known = [found for found in trace.environments if found.observed.get("engine_version")]
    known = sorted((e for e in known if "engine" in e.observed), key=lambda found: found.at)
    changes = [
        trace.offset(later.at)
        for earlier, later in itertools.pairwise(known)
        if identity(earlier) != identity(later)
    ]
    if not changes:
        return requests
    since = requests.filter(pl.col("sent") >= changes[-1])
    if since["timed"].sum() < MIN_REQUESTS:
        notes.append("The engine changed, and too little came after: the model mixes its versions.")
        return requests
    notes.append("The engine changed during the journal. Only what came after was fitted.")
    return since
