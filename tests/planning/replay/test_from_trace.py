"""What a schedule takes from a trace."""

import dataclasses
import os.path

import polars as pl
import pytest

from sidecar.config import parse_config
from sidecar.planning.replay.from_trace import schedule_of, with_classes_of
from sidecar.planning.replay.prompts import Calibration, Prompts
from sidecar.planning.replay.schedule import ReplayError
from sidecar.planning.traces import ClassTargets, trace_from_records
from sidecar.record import Record, rfc3339

CONFIG = parse_config({})


def record(name, at, **fields):
    usual = {"root_id": name, "class_name": "interactive", "dialect": "openai_chat", "model": "m"}
    usual |= {"stream": True, "outcome": "completed", "token_source": "reported", "ended_s": 1.0}
    usual |= {"input_tokens": 100, "output_tokens": 10, "before_s": 0.0}
    return Record(id=name, received_at=rfc3339(1e9 + at), route="/", **usual | fields)


def schedule(*records, speed=1.0):
    return schedule_of(trace_from_records(records), CONFIG, speed)


def test_a_lineage_is_one_call_with_the_lengths_of_its_served_attempt():
    nothing = {"input_tokens": None, "output_tokens": None}
    found = schedule(
        record("a", 0, outcome="abandoned", ended_s=5.0, deadline_s=30.0, **nothing),
        record("a2", 6, root_id="a", before_s=6.0, ended_s=9.0, input_tokens=700, output_tokens=70),
        record("b", 8, outcome="abandoned", ended_s=4.0, input_estimate=55, **nothing),
        record("c", 9, class_name="batch", stream=False, output_tokens=900),
    )
    retried, left, batch = found.calls()
    assert (retried.input_tokens, retried.output_tokens, retried.deadline_s) == (700, 70, 30)
    assert (retried.patience_s, retried.retries_on_timeout) == (5, True)
    assert (left.patience_s, left.retries_on_timeout) == (4, False)
    assert (left.input_tokens, left.output_tokens) == (55, 70)
    assert "lengths of 1 call are assumed" in " ".join(found.notes)
    assert (batch.class_name, batch.stream, batch.patience_s) == ("batch", False, None)
    assert not found.lengths_assumed_for("m")


def test_speed_moves_jobs_and_leaves_a_tasks_gaps():
    found = schedule(
        record("alone", 0),
        record("a", 10, task="t", ended_s=2.0),
        record("parallel", 11, task="t", ended_s=3.0),
        record("after both", 17, task="t"),
        record("another tenant's", 20, task="t", tenant="other"),
        speed=2,
    )
    assert [job.at for job in found.jobs] == [0, 5, 10]
    assert [(c.waits_for, c.gap_s) for c in found.jobs[1].calls] == [((), 0), ((), 1), ((0, 1), 3)]


def test_what_is_left_out_or_changed_is_said():
    found = schedule(
        record("a", 0, class_name="nightly"),
        record("b", 1, outcome="client_error"),
        record("c", 2, dialect="openai_embeddings"),
        record("d", 3, cause="model_load"),
    )
    assert [call.class_name for call in found.calls()] == ["interactive"]
    for phrase in ("mistakes are left out: 1", "no text are left out: 2", "no class nightly"):
        assert phrase in " ".join(found.notes)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"outcome": "client_error"}, "no call to send"),
        ({"output_tokens": None}, "no output_tokens"),
        ({"input_tokens": 10**12}, "cannot be sent"),
    ],
)
def test_a_trace_that_cannot_be_sent_is_refused(fields, message):
    with pytest.raises(ReplayError, match=message):
        schedule(record("a", 0, **fields))


@pytest.mark.parametrize(("replace", "wait"), [(True, 2), (False, 5)])
def test_recorded_targets_fill_in_for_a_config(replace, wait):
    recorded = ClassTargets(goal=0.9, targets={"wait": 2})
    targets = {"interactive": recorded, "nightly": recorded}
    trace = dataclasses.replace(trace_from_records([record("a", 0)]), targets=targets)
    classes = with_classes_of(trace, CONFIG, replace=replace).classes
    assert (classes["interactive"].targets.wait, classes["nightly"].goal) == (wait, 0.9)


def test_small_blocks_share_the_right_amount_in_few_parts():
    system, history = list(range(100)), list(range(1000, 1300))
    blocks = {
        "first": [*system, *history, 5000],
        "next turn": [*system, *history, 5001, 5002],
        "same system prompt": [*system, 6000],
        "first block only": [0, 7000, 7001],
        "same ids after another beginning": [8000, *system[1:]],
        "none": [],
    }
    trace = trace_from_records(record(name, n, input_tokens=8000) for n, name in enumerate(blocks))
    ids = pl.Series("prefix_ids", list(blocks.values()), trace.requests.schema["prefix_ids"])
    trace = dataclasses.replace(trace, requests=trace.requests.with_columns(ids), block_tokens=16)
    calls = list(schedule_of(trace, CONFIG).calls())
    assert [len(call.prefix) for call in calls] == [3, 3, 2, 1, 0, 0]
    prompts = Prompts("m", Calibration(forces_length=True))
    first, *others = (prompts.body(call)["messages"][0]["content"].split() for call in calls)
    for other, expected in zip(others, (6400, 1600, 16, 0, 0), strict=True):
        assert len(other) == 8000
        # The next few words may be the same by chance.
        assert 0 <= len(os.path.commonprefix([first, other])) - expected <= 5  # noqa: RUF071
