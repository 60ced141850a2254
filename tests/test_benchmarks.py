"""Each benchmark still runs to its verdicts, and judges rightly. No test looks at a real timing."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys

import pytest

from benchmarks import aiperf
from benchmarks.cost import compare, figures, footprint, growth, table
from benchmarks.cost.figures import LOAD, MACHINE, PROXY, Spread, Window
from benchmarks.cost.turn import Bench
from benchmarks.load.clients import Client, Crowd, arrived
from benchmarks.load.exchange import Exchange, LoadError
from benchmarks.load.upstream import Upstream
from tests.programs import ROOT

SHORT_RUNS = [
    "timing_error --streams 2 --seconds 1.1",
    "wait_estimate --engine simulated --bursts 1",
    "auto_limit --seconds 0.5 --scenario=2",
    "replay_lag --rate 20 --seconds 0.5",
]
# With the number of targets that each judges.
COST_PARTS = {"events,requests,first-token": 2, "stalls": 8, "memory,leak,start": 4}
COST_PARTS |= {"streams,queue,body": 7}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the cost benchmark needs Linux")


def run(command):
    arguments = [sys.executable, "-m", *f"benchmarks.{command}".split()]
    return subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("command", SHORT_RUNS, ids=lambda command: command.split()[0])
def test_it_reaches_a_verdict(command):
    result = run(command)
    assert re.search(r"  (met|MISSED)\b", result.stdout), result.stderr
    assert result.returncode == ("MISSED" in result.stdout)


@on_linux
@pytest.mark.parametrize(("parts", "targets"), COST_PARTS.items())
def test_each_part_of_the_cost_benchmark_passes_its_own_checks(parts, targets, tmp_path):
    file = tmp_path / "saved.json"
    result = run(
        f"cost --only {parts} --proxies sidecar --rounds 1 --scale 0.01 --json --save {file}"
    )
    assert "failed" not in result.stderr
    printed = json.loads(result.stdout)
    verdicts = [row["met"] for row in printed["rows"] if row["target"]]
    assert set(printed["samples"]) == set(parts.split(","))
    assert len(verdicts) == targets
    assert result.returncode == (False in verdicts)
    assert json.loads(file.read_text())["samples"] == printed["samples"]


@pytest.mark.parametrize("flag", ["--only=event", "--proxies=envoy", "--rounds=0", "--scale=2"])
def test_a_bad_flag_is_named(flag):
    result = run(f"cost {flag}")
    assert result.returncode == 2
    assert flag.split("=")[0] in result.stderr.splitlines()[-1]


@on_linux
async def test_requests_that_the_sidecar_did_not_count_fail_the_run():
    async with Upstream() as upstream:
        bench = Bench(upstream, min(os.sched_getaffinity(0)), [sys.executable], 1, 1)
        async with bench.turn() as turn:
            through, around = turn.crowd(), turn.crowd()
            around.port = upstream.port
            with contextlib.closing(Client(through)) as client:
                await client.ask(Exchange(tokens=50))
            assert await turn.verify() == {}
            with contextlib.closing(Client(around)) as client:
                await client.ask(Exchange())
            with pytest.raises(LoadError, match="completed 2 requests; it counted 1"):
                await turn.verify()


async def test_a_changed_byte_fails_the_run():
    async with Upstream() as upstream:

        async def rewrite(reader, writer):
            answers, asks = await asyncio.open_connection("127.0.0.1", upstream.port)
            asks.write(await reader.readuntil(b"]}"))
            writer.write((await answers.readuntil(b"\r\n0\r\n\r\n")).replace(b"Well", b"Wall"))
            asks.close()
            writer.close()

        async with await asyncio.start_server(rewrite, "127.0.0.1", 0) as server:
            crowd = Crowd(upstream, server.sockets[0].getsockname()[1])
            with contextlib.closing(Client(crowd)) as client, pytest.raises(LoadError) as raised:
                await client.ask(Exchange(tokens=3))
    assert "did not arrive whole" in str(raised.value)


@pytest.mark.parametrize(
    ("events", "body_bytes", "whole"), [(5, 100, True), (4, 100, False), (5, 99, False)]
)
def test_a_proxy_that_rewrites_must_still_deliver_everything(events, body_bytes, whole):
    exchange = Exchange(written_tokens=5, read_events=events, read_crc=1, received_bytes=body_bytes)
    assert arrived(exchange, 100, exact=False) == whole


@pytest.mark.parametrize(
    ("events", "written", "proxy_s", "load_s", "cause"),
    [
        (2000, 2000, 1.0, 1.0, None),
        (2000, 2000, 1.9, 1.0, PROXY),
        (100, 2000, 2.0, 2.0, PROXY),
        (2000, 2000, 1.0, 1.9, LOAD),
        (1800, 1800, 1.0, 1.0, MACHINE),
        (2000, 2200, 1.0, 1.0, MACHINE),
    ],
)
def test_saturation_is_put_down_to_what_ran_out(events, written, proxy_s, load_s, cause):
    window = Window(2, proxy_s, load_s, events=events, written_events=written)
    sample = window.per_event(nominal_rate=1000)
    assert sample["saturated"] == cause
    assert (sample["rate"], sample["cpu_us"]) == pytest.approx((events / 2, proxy_s / events * 1e6))


def rounds(key, *values, **fields):
    common = {"rate": 1000, "load_busy": 0.5, "proxy_busy": 0.5, "dropped": {}}
    return [common | {key: value} | fields for value in values]


def test_one_saturated_round_in_three_is_noted_and_two_decide():
    calm, saturated = {"saturated": None}, {"saturated": PROXY}
    assert table.marks([calm, calm, saturated]) == "saturated in 1 of 3 rounds"
    assert table.marks([calm, saturated, saturated]) == "**saturated**"


def test_a_busy_machine_is_marked():
    sample = Window(2, 0.5, 0.5, machine_cpu_s=2, stolen_s=0.1, requests=1).per_request()
    assert table.marks([sample]) == "**other processes used 50% of a core**; the host took 5.0%"


def test_ratios_are_taken_round_by_round():
    ours, nginx = rounds("cpu_us", 13, 40, 14), rounds("cpu_us", 10, 20, 10)
    _, row = compare.event_rows({"sidecar": ours, "nginx": nginx})
    assert row.result == "1.40x nginx (1.30 to 2.00); 14.0 µs (13.0 to 40.0); 1,000 events/s"
    assert row.met


@pytest.mark.parametrize(
    ("ours", "nginx"),
    [
        ({"cpu_us": 17.6}, {}),
        ({"saturated": PROXY}, {}),
        ({}, {"saturated": LOAD}),
        ({"dropped": {"journal": 1}}, {}),
        ({"cpu_us": None}, {}),
    ],
)
def test_a_cost_that_is_high_or_unsound_misses(ours, nginx):
    samples = {"sidecar": rounds("cpu_us", 10, **ours), "nginx": rounds("cpu_us", 10, **nginx)}
    assert [row.met for row in compare.event_rows(samples)] == [None, False]


def first_token_row(ours, nginx):
    errors = {f"{name}_error_p99_ms": 1 for name in ("first_token", "first_usable", "final")}
    samples = {
        "direct": rounds("transit_p99_ms", 1),
        "nginx": rounds("transit_p99_ms", None, **nginx),
        "sidecar": rounds("transit_p99_ms", None, **errors | ours),
    }
    return list(compare.first_token_rows(samples))[2]


@pytest.mark.parametrize(
    ("ours", "nginx", "nginx_saturated", "met"),
    [
        (6.0, 1.1, None, True),
        (6.1, 1.1, None, False),
        (10.0, 4.0, None, True),
        (10.1, 4.0, None, False),
        (10.0, 4.0, PROXY, False),
    ],
)
def test_the_first_token_limit_is_5_ms_or_3x_a_sound_nginx(ours, nginx, nginx_saturated, met):
    peer = {"transit_p99_ms": nginx, "saturated": nginx_saturated}
    assert first_token_row({"transit_p99_ms": ours}, peer).met == met


def test_a_saturated_proxy_gets_no_latency_figure():
    row = first_token_row({"transit_p99_ms": 2, "saturated": PROXY}, {"transit_p99_ms": 2})
    assert (row.result, row.met) == ("no figure; 1,000 events/s; **saturated**", False)


def test_timing_errors_are_against_the_upstreams_own_times():
    upstream = {"received_at": 10.001, "first_written_at": 10.101, "last_written_at": 11.001}
    exchange = Exchange(sent_at=10.0, first_read_at=10.104, **upstream)
    times = {"first_token_s": 0.102, "first_usable_s": 0.097, "final_s": 1.004}
    errors = compare.timestamp_errors([(times | {"outcome": "completed"}, exchange)])
    assert [error for (error,) in errors.values()] == pytest.approx([2, 3, 4])
    assert exchange.transit == pytest.approx(0.004)


@pytest.mark.parametrize(
    ("cost", "met"),
    [(lambda size: 500 + size / 1e3, True), (lambda size: 500 + (size / 1e4) ** 1.5, False)],
)
def test_only_a_linear_cost_of_the_body_is_met(cost, met):
    samples = {
        f"{shape} {size}": rounds("cpu_us", cost(size), bytes=size)
        for shape in growth.SHAPES
        for size in growth.BODY_BYTES
    }
    assert [row.met for row in growth.body_rows(samples)] == [True, met] * 2


@pytest.mark.parametrize(("many", "met"), [([125], True), ([126], False), ([], False)])
def test_flat_allows_a_quarter_more(many, met):
    samples = {"request 100": rounds("cpu_us", 100), "request 10000": rounds("cpu_us", *many)}
    assert [row.met for row in growth.queue_rows(samples)] == [met]


@pytest.mark.parametrize(("later", "met"), [([104] * 5, True), ([100, 110, 100, 100, 100], False)])
def test_memory_is_flat_by_the_peak_of_the_second_half(later, met):
    sample = {"requests": 10, "rss_mb": [60, 70, 80, 90, 100, *later]}
    assert [row.met for row in footprint.many_request_rows({"sidecar-traced": [sample]})] == [met]


def test_rounds_go_back_and_forth():
    assert "".join(figures.interleaved("abc", 3)) == "abccbaabc"


def test_a_round_without_a_value_leaves_no_figure():
    assert Spread.of([1, None, 3]) is None


def test_aiperf_is_joined_by_request_id_and_a_lost_request_misses():
    def theirs(name, first):
        values = {"time_to_first_token": first, "inter_token_latency": 20}
        values |= {"output_sequence_length": 32}
        metrics = {key: {"value": value} for key, value in values.items()}
        return {"metadata": {"x_request_id": name}, "metrics": metrics}

    ours = [
        {"task": "b", "first_token_s": 0.5, "tpot_s": 0.021, "output_tokens": 32},
        {"task": "a", "first_token_s": 0.1, "tpot_s": 0.021, "output_tokens": 32},
    ]
    pairs = aiperf.join([theirs("a", 101), theirs("b", 503), theirs("c", 9)], ours)
    count, first, _, inter = aiperf.rows(pairs, 3)
    assert (count.result, count.met) == ("2 of 3", False)
    assert (first.result.split(";")[0], first.met) == ("median 2.00 ms, p99 3.00 ms", True)
    assert (inter.result.split(",")[0], inter.met) == ("median 5.00%", False)
