from sidecar.observers import Reading, Sample
from sidecar.record import Event, EventKind
from tests.journal.feed import at, ids, ids_in, read, record, task, written

DAY = 86400
LIMIT = 512 * 2**10


def disk_used(file):
    return sum(each.stat().st_size for each in file.parent.iterdir())


def test_old_rows_leave_every_table_but_the_environment_in_force_stays(run, file):
    sidecar = run(retention={"max_age": "1d"})
    sidecar.serve([0, 99, 100, 101])
    sidecar.journal.task_ended(task())
    sidecar.journal.probed(Reading("host", True, 0.0, [], 10.0))
    sidecar.clock.advance(50)
    sidecar.observed = {"engine": "vllm"}
    sidecar.journal.event(Event(at=at(50), kind=EventKind.UPSTREAM_READY))
    tables = ("records", "tasks", "events", "samples", "environments")
    sidecar.step()
    assert [len(read(file, table)) for table in tables] == [4, 1, 1, 1, 2]
    sidecar.clock.advance(DAY + 50)
    sidecar.step()
    assert [len(read(file, table)) for table in tables] == [2, 0, 0, 0, 1]
    assert ids_in(file) == ["r100", "r101"]
    assert read(file, "environments")[0].observed == {"engine": "vllm"}


def test_the_newest_rows_are_kept_within_the_size(run, file):
    sidecar = run(retention={"max_size": LIMIT})
    for start in range(0, 2000, 20):
        sidecar.serve(range(start, start + 20))
        assert sidecar.step()
        assert sidecar.health("journal_size_bytes") <= disk_used(file) <= LIMIT
    kept = ids_in(file)
    assert kept == ids(range(2000 - len(kept), 2000))
    assert file.stat().st_size > LIMIT / 2
    assert len(read(file, "environments")) == 1


def test_a_lowered_limit_gives_the_disk_back(run, file):
    written(file, map(record, range(3000)))
    assert disk_used(file) > 4 * LIMIT
    run(retention={"max_size": LIMIT}).step()
    assert disk_used(file) <= LIMIT
    assert ids_in(file)[-100:] == ids(range(2900, 3000))


def test_a_limit_too_small_for_any_row_does_not_empty_the_journal(run, file):
    sidecar = run(retention={"max_size": "1KiB"})
    sidecar.serve(range(20))
    sidecar.step()
    assert ids_in(file) == ids(range(20))


def test_readings_do_not_push_out_a_quiet_services_requests(run, file):
    sidecar = run(retention={"max_size": LIMIT})
    sidecar.serve(range(20))
    samples = [Sample("gpu_memory_used_bytes", {"gpu": str(gpu)}, 1.0) for gpu in range(50)]
    for _ in range(300):
        sidecar.clock.advance(10)
        sidecar.journal.probed(Reading("gpu", True, 0.0, samples, 10.0))
    sidecar.step()
    times = [sample.at for sample in read(file, "samples")]
    assert at(10) < times[0] < times[-1] == at(3000)
    assert ids_in(file) == ids(range(20))


def test_no_limits_keep_everything(run, file):
    sidecar = run(retention={"max_age": None, "max_size": None})
    sidecar.serve([0])
    sidecar.clock.advance(4000 * DAY)
    sidecar.step()
    assert ids_in(file) == ["r0"]
