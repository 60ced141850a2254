"""Jumps of the wall clock that are further, or more exactly timed, than in a seeded run."""

import pytest

from tests.faults import healthy
from tests.faults.conditions import DAY
from tests.faults.stage import NEEDS_LINUX, Setup, Stage
from tests.journal.feed import Stepped, ids, ids_in
from tests.telemetry.otel.collector import PROTOCOLS


@pytest.fixture
def sidecar(tmp_path):
    sidecar = Stepped(tmp_path, retention={"max_age": "30d"})
    yield sidecar
    sidecar.stop()


def jump(sidecar, days):
    sidecar.clock._wall_offset += days * DAY


def kept_after(sidecar, days):
    sidecar.clock.advance(days * DAY)
    assert sidecar.step()
    return ids_in(sidecar.file)


def test_a_leap_ahead_expires_nothing_early_and_is_believed_in_the_end(sidecar):
    sidecar.serve([0])
    jump(sidecar, 400)
    sidecar.serve([400 * DAY])
    assert kept_after(sidecar, 29) == ids([0, 400 * DAY])
    sidecar.serve([429 * DAY])
    assert kept_after(sidecar, 2) == ids([429 * DAY])


def test_rows_dated_while_the_clock_was_behind_outlive_its_correction(sidecar):
    jump(sidecar, -400)
    sidecar.serve([-400 * DAY])
    assert kept_after(sidecar, 1) == ids([-400 * DAY])
    jump(sidecar, 400)
    assert kept_after(sidecar, 28) == ids([-400 * DAY])
    assert kept_after(sidecar, 3) == []


def test_a_leap_after_a_long_run_is_doubted_too(sidecar):
    for _ in range(100):
        kept_after(sidecar, 1)
    sidecar.serve([100 * DAY])
    jump(sidecar, 400)
    assert kept_after(sidecar, 1) == ids([100 * DAY])


@NEEDS_LINUX
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_jump_back_does_not_hide_an_export_that_gets_no_answer(tmp_path, protocol):
    async with Stage(tmp_path, Setup(seed=0, otlp=protocol)).opened() as stage:
        accepts = stage.collector._accepts

        def jumps_first(export):
            if export.signal == "traces":
                stage.shift_clock(-3 * DAY)
            return accepts(export)

        stage.collector.mode, stage.collector._accepts = "silent", jumps_first
        await healthy.one(stage)
        await stage.child.reaches(0, "exporter_up", exporter="otlp_traces")
        await healthy.one(stage)
