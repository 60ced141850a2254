"""What a running sidecar puts in its journal."""

import threading

import pytest

from sidecar import __version__
from sidecar.config import parse_config
from sidecar.journal.journal import Journal, config_digest
from sidecar.journal.store import Store
from sidecar.observers import Reading, Sample
from sidecar.planning.traces import load_trace
from sidecar.record import Cause, Event, EventKind, Hasher, Objective, Outcome, Phase, Verdict
from tests.fake_clock import FakeClock
from tests.journal.feed import DETAIL, HASHER, at, ids, ids_in, read, record, task


def reading(ok=True, **values):
    samples = [Sample(name, {"upstream": "e"}, value) for name, value in values.items()]
    return Reading("engine", ok, 0.0, samples, 10.0)


def test_a_request_is_one_row_from_arrival_to_its_last_verdict(run, file):
    sidecar = run()
    revised = record(1, verdicts={Objective.ON_TIME: Verdict.MISSED})
    for tell, row, *detail in [
        (sidecar.journal.request_in_flight, record(1, outcome=None, phase=Phase.QUEUED)),
        (sidecar.journal.request_ended, record(1), DETAIL),
        (sidecar.journal.request_revised, revised),
    ]:
        tell(row, *detail)
        assert sidecar.step()
        assert read(file) == [row]


def test_only_a_run_that_is_gone_has_interrupted_requests(run, file):
    def endings():
        return [(each.outcome, each.cause, each.phase) for each in read(file)]

    died, waiting = (Outcome.INTERRUPTED, Cause.SIDECAR_DIED, None), (None, None, Phase.QUEUED)
    for number in range(2):
        sidecar = run()
        sidecar.journal.request_in_flight(record(number, outcome=None, phase=Phase.QUEUED))
        sidecar.step()
        assert endings() == [died] * number + [waiting]
        sidecar.stop()
        assert endings() == [died] * (number + 1)


def test_a_run_that_is_still_opening_the_file_does_not_revive_the_last(run, file):
    sidecar = run()
    sidecar.journal.request_in_flight(record(1, outcome=None))
    sidecar.stop()
    opening = Store(file, "next", None)
    assert read(file)[0].outcome is Outcome.INTERRUPTED
    opening.close()


def test_ids_of_people_are_kept_only_as_keyed_hashes(run, file, tmp_path):
    names = {"task": "ticket-of-ada", "tenant": "ada@example.org\udcff"}
    sidecar = run()
    sidecar.serve([1], **names)
    sidecar.journal.task_ended(given := task(**names))
    sidecar.step()
    on_disk = b"".join(each.read_bytes() for each in tmp_path.iterdir())
    assert b'"r1"' in on_disk
    assert b"of-ada" not in on_disk
    assert b"ada@" not in on_disk
    hashes = [HASHER.digest(purpose, name) for purpose, name in names.items()]
    assert [[row.task, row.tenant] for row in read(file) + read(file, "tasks")] == [hashes] * 2
    assert Hasher(b"another key").digest("task", names["task"]) != hashes[0]
    assert given.task == names["task"]


def test_a_marked_task_replaces_its_row_and_equal_events_do_not(run, file):
    sidecar = run()
    action = Event(at=at(1), kind=EventKind.OPERATOR_ACTION, detail={"action": "pause"})
    sidecar.journal.task_ended(task())
    sidecar.step()
    sidecar.journal.task_marked(task(accepted=False))
    sidecar.journal.event(action)
    sidecar.journal.event(action)
    sidecar.step()
    assert [each.accepted for each in read(file, "tasks")] == [False]
    assert read(file, "events") == [action, action]


def test_readings_are_thinned_without_losing_a_peak(run, file):
    sidecar = run()
    for waiting, done in [(1, 50), (9, 60), (2, 0), (float("nan"), 5), (4, 7)]:
        sidecar.journal.probed(reading(waiting=waiting, done_total=done))
        sidecar.clock.advance(3)
    sidecar.journal.probed(reading(ok=False))
    sidecar.journal.probed(Reading("gpu", None, 0.0, [], 10.0))
    sidecar.step()
    assert [(s.at, s.name, s.value, s.peak) for s in read(file, "samples")] == [
        (at(0), "waiting", 2, 9),
        (at(0), "done_total", 5, None),
        (at(0), "probe_up", 1, 1),
        (at(12), "waiting", 4, 4),
        (at(12), "done_total", 7, None),
        (at(12), "probe_up", 0, 1),
    ]


def test_the_environment_is_recorded_at_the_start_and_when_it_changes(run, file):
    sidecar = run()
    for _ in range(3):
        sidecar.clock.advance(5)
        sidecar.observed = {"engine": "vllm", "gpus": [{"name": "H100"}]}
        sidecar.journal.probed(reading())
        sidecar.step()
    first, second = read(file, "environments")
    assert (first.at, first.observed) == (at(0), {"engine": None})
    assert (second.at, second.observed) == (at(5), sidecar.observed)
    assert second.sidecar_version == __version__
    assert second.config_digest == config_digest(parse_config({"journal": str(file)}))


def test_the_config_digest_follows_settings_and_not_secrets():
    def digest(secret, **settings):
        rule = {"class": "batch", "credential_sha256": secret * 64, "headers": {"x-key": secret}}
        upstream = {"url": f"http://me:{secret}@127.0.0.1:1"}
        return config_digest(
            parse_config({"upstreams": [upstream], "class_rules": [rule]} | settings)
        )

    assert digest("a") == digest("b") != digest("a", retry_window="61s")


def test_a_full_queue_drops_and_counts_but_never_the_end_of_a_request_that_it_took(run, file):
    sidecar = run(limits={"max_journal_queue": 4})
    for number in range(5):
        sidecar.journal.request_in_flight(record(number, outcome=None))
    for number in range(5):
        sidecar.journal.request_ended(record(number), DETAIL)
    assert (sidecar.health("exporter_up"), sidecar.health("exporter_dropped_total")) == (0, 4)
    sidecar.stop()
    assert read(file) == [record(number) for number in range(3)]
    assert (sidecar.health("exporter_up"), sidecar.health("exporter_written_total")) == (1, 7)


def test_dropped_rows_leave_a_sign_that_a_report_shows(run, file):
    sidecar = run(limits={"max_journal_queue": 8})
    sidecar.serve(range(10))
    sidecar.step()
    dropped = sidecar.health("exporter_dropped_total")
    sidecar.serve([10])
    sidecar.stop()
    trace = load_trace([file])
    assert [(e.kind, e.detail) for e in trace.events] == [("rows_dropped", {"rows": dropped})]
    assert any("Requests may be missing" in note for note in trace.notes)


def test_readings_leave_room_in_the_queue_for_requests(run, file):
    sidecar = run(limits={"max_journal_queue": 40})
    for _ in range(100):
        sidecar.journal.probed(reading())
    sidecar.serve(range(15))
    sidecar.step()
    assert ids_in(file) == ids(range(15))


@pytest.fixture
def threaded(tmp_path, file):
    return Journal(parse_config({"journal": str(file)}), tmp_path, HASHER, FakeClock(), dict)


async def test_closing_writes_what_is_queued_and_leaves_one_private_file(threaded, file):
    threaded.start()
    for number in range(1000):
        threaded.request_ended(record(number), DETAIL)
    await threaded.close()
    await threaded.close()
    assert ids_in(file) == ids(range(1000))
    assert {each.name for each in file.parent.iterdir()} == {"j.db", "j.db.lock"}
    assert file.stat().st_mode & 0o777 == 0o600


async def test_a_disk_that_hangs_holds_up_neither_requests_nor_exit(threaded, errors, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(Store, "write", lambda *_: released.wait())
    monkeypatch.setattr("sidecar.journal.journal._CLOSE_SECONDS", 0.01)
    threaded.start()
    threaded.request_ended(record(1), DETAIL)
    await threaded.close()
    released.set()
    threaded._writer.join()
    assert errors() == [{"rows": 2}]
