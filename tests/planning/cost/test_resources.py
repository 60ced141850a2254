import json
import re
import statistics

import pytest

from sidecar.config import parse_config
from sidecar.journal.layout import JournalRow, StoredSeries, Table, Window
from sidecar.planning.cost.resources import EVENT_BYTES
from sidecar.planning.report.lineages import Population
from sidecar.planning.report.result import add_shared, build
from sidecar.planning.traces import load_trace, trace_from_records
from tests.journal.feed import at
from tests.journal.writer import Writer
from tests.planning.report.made import served
from tests.programs import ROOT

CAPTURES = {
    "openai_chat": "llama.cpp/chat_stream",
    "openai_completions": "llama.cpp/completions_stream",
    "openai_responses": "llama.cpp/responses_stream",
    "anthropic": "llama.cpp/messages_stream",
    "llamacpp": "llama.cpp/native_completion_stream",
    "ollama": "ollama/api_chat_stream",
}


def resources(trace, **settings):
    report = build(everyone := Population(trace))
    add_shared(report, everyone, parse_config(settings))
    return report.resources


def traffic(file, seconds):
    """A request every 20 s, and a reading every 10 s."""
    with Writer(file, hasher=None) as writer:
        for moment in range(0, seconds, 10):
            series = [
                StoredSeries(labels={"gpu": str(n)}, values={"gpu_fault": 0}) for n in range(4)
            ]
            writer.window(Window(at=at(moment), probe="gpu", series=series))
            if moment % 20 == 0:
                writer.record(served(moment, 0, 0, 20))
    return file


def test_an_hour_foretells_the_size_of_a_days_journal(tmp_path):
    trace = load_trace([traffic(tmp_path / "hour.db", 3600)])
    day = traffic(tmp_path / "day.db", 86_400).stat().st_size
    found = resources(trace)
    assert found.requests_per_day == pytest.approx(4320)
    assert found.journal.bytes_per_day == pytest.approx(day, rel=0.1)
    assert 0 < found.journal.readings_bytes_per_day < day / 2
    assert found.journal.days_kept == 30
    capped = resources(trace, retention={"max_size": day * 2}).journal
    # The readings would take over a quarter, so the requests get the other three.
    days = 1.5 * day / (day - found.journal.readings_bytes_per_day)
    assert (capped.days_kept, capped.bytes_kept) == pytest.approx((days, day * 2), rel=0.1)
    unlimited = resources(trace, retention={"max_size": None, "max_age": None}).journal
    assert unlimited.days_kept is unlimited.bytes_kept is None


def test_rows_written_day_and_night_are_counted_and_held_to_a_quarter(tmp_path):
    plain = resources(load_trace([traffic(tmp_path / "plain.db", 3600)])).journal
    body = json.dumps({"at": 1.7e9, "seconds": 5, "filler": "x" * 600}).encode()
    with Writer(file := traffic(tmp_path / "j.db", 3600), hasher=None) as writer:
        for moment in range(0, 3600, 5):
            for table in (Table.OBSERVATIONS, Table.CHARTS):
                writer._put(JournalRow(table, at(moment), "", body))
    found = resources(load_trace([file]), retention={"max_size": "40MiB"}).journal
    assert found.bytes_per_day == pytest.approx(24 * file.stat().st_size, rel=0.1)
    of_requests = plain.bytes_per_day - plain.readings_bytes_per_day
    assert found.days_kept == pytest.approx(30 * 2**20 / of_requests, rel=0.2)
    assert found.bytes_kept == 40 * 2**20


def test_the_network_is_estimated_from_tokens():
    records = [served(0), served(10, dialect="ollama"), served(60, 0, 0, 26.4, stream=False)]
    found = resources(trace_from_records(records))
    assert found.journal is None
    assert found.network.estimated
    assert found.network.request_bytes_per_day == pytest.approx(1000 * 3 * 100 * 4)
    assert found.network.response_bytes_per_day == pytest.approx(1000 * 10 * (236 + 128 + 4))
    unknown = [served(0, input_tokens=None, output_tokens=None)]
    assert resources(trace_from_records(unknown)).network.response_bytes_per_day is None


@pytest.mark.parametrize("dialect", EVENT_BYTES)
def test_the_size_of_an_event_is_that_of_real_ones(dialect):
    capture = json.loads((ROOT / f"tests/captures/{CAPTURES[dialect]}.json").read_text())
    body = "".join(text for _, text in capture["response"]["chunks"])
    events = re.findall(".+?\n" if dialect == "ollama" else "(?s).+?\n\n", body)
    assert statistics.median(map(len, events)) == pytest.approx(EVENT_BYTES[dialect], abs=1)
