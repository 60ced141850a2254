"""Every expected figure here follows from the story beside it, and not from the code."""

import asyncio
import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.journal.layout import StoredSeries, Window
from sidecar.planning.cost.prices import money
from sidecar.planning.cost.shares import equal_shares
from tests.journal.feed import at, spoil_page
from tests.journal.writer import Writer
from tests.planning.report.made import served, unmeasured, unserved
from tests.wire import DONE, delta, usage

TODAY = datetime.now(UTC).date()
# One for each second.
PRICES = {"currency": "USD", "as_of": str(TODAY), "gpu_hour": 3600}
# One for each second at 100 W.
ENERGY = {"per_kwh": 36_000, "gpu_watts": 300}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def working(since, until, **changes):
    return served(since, wait=0, prefill=0, generation=until - since, **changes)


def journal(file, records, span=None, watts=lambda _: None, gpus=("a",), upstreams=None):
    """One run of a sidecar, which takes a reading every 10 s of `span`."""
    with Writer(Path(file), hasher=None) as writer:
        observed = {"upstreams": {name: {} for name in upstreams}} if upstreams else {}
        writer.environment(at(span[0] if span else 0), "digest", observed)
        for each in records:
            writer.record(each)
        for moment in range(*span, 10) if span else ():
            values = {"gpu_power_watts": watts(moment)} if watts(moment) else {"probe_up": 1}
            series = [StoredSeries(labels={"gpu": "0", "uuid": gpu}, values=values) for gpu in gpus]
            writer.window(Window(at=at(moment), probe="gpu", series=series))
    return file


def run(*arguments, **prices):
    Path("prices.yaml").write_text(json.dumps({"prices": PRICES | prices}))
    return CliRunner().invoke(
        app, ["report", *arguments, "--config", "prices.yaml"], catch_exceptions=False
    )


def cost_of(*arguments, **prices):
    result = run(*arguments, "--json", **prices)
    assert result.exit_code == 0, result.output
    cost = json.loads(result.stdout)["cost"]
    for parts in ("by_use", "by_price"):
        assert sum(filter(None, cost[parts].values())) == pytest.approx(cost["total"])
    return cost


def says(cost, text):
    return any(text in note for note in cost["notes"])


def test_a_worked_example():
    # Alone for 10 s, then shared for 20 s: 20. The late one: 10 shared and 10 alone.
    # One waits 10 s in the queue and is abandoned after 10 s of work. 50 to 80 is idle too.
    gave_up = served(30, 10, 0, 10, missed=["wait"], outcome="abandoned")
    records = [
        working(0, 30, task="job"),
        working(10, 40, missed=["completion"]),
        gave_up,
        unserved(31, "rejected"),
        working(60, 70, upstream="remote", served_by="overflow", charge=5, currency="USD"),
        working(80, 100, task="job"),
    ]
    cost = cost_of(journal("j.db", records, (0, 100)))
    assert cost["by_use"] == pytest.approx(
        {"on_time": 20 + 5 + 20, "other_results": 20, "wasted": 10, "idle": 30}
    )
    wanted = {
        "replica_hours": 100 / 3600,
        "total": 105,
        "per_request": 105 / 6,
        "per_on_time_result": 35,
        "per_task": 105 * 40 / 75,
        "per_million_tokens": 105 / 440 * 1e6,
        "per_million_output_tokens": 105 / 40 * 1e6,
    }
    assert {name: cost[name] for name in wanted} == pytest.approx(wanted)
    assert says(cost, "leaves out energy and upkeep")
    assert not says(cost, "days ago")


async def test_a_real_sidecars_journal_and_metrics_agree(rig):
    await rig.start(journal="j.db", prices=PRICES)
    for idle_s in (7, 0):
        client, call = await rig.open_stream(stream_options={"include_usage": True})
        await rig.after(0, call, client, delta(content="Hi"))
        rig.clock.advance(4)
        await rig.scrape()
        await rig.after(0, call, client, delta("stop", content="!") + usage(30, 2) + DONE)
        call.finish()
        await rig.record(await client.whole())
        rig.clock.advance(idle_s)
        scrape = await rig.scrape()
    await rig.sidecar.stop()
    rig.sidecar = None
    used = (await asyncio.to_thread(cost_of, "j.db"))["by_use"]
    counted = scrape("cost_total", state="busy"), scrape("cost_total", state="idle")
    assert (used["on_time"], used["idle"]) == pytest.approx((8, 7))
    assert counted == pytest.approx((8, 7))


def test_a_damaged_journal_is_priced_as_far_as_it_can_be_read():
    whole = journal("a.db", [working(0, 300)], (0, 300))
    damaged = journal("b.db", [working(n, n + 1) for n in range(1, 300)], (0, 300))
    spoil_page(Path(damaged), b'"id":"r200"')
    assert 450 < cost_of(whole, damaged)["total"] <= 600


def test_shares_agree_with_counting_second_by_second():
    random = np.random.default_rng(3)
    began = random.integers(0, 300, 80)
    ended = began + random.integers(1, 12, 80)
    wanted = np.zeros(80)
    for second in range(320):
        at_work = (began <= second) & (second < ended)
        wanted[at_work] += 1 / max(at_work.sum(), 1)
    assert equal_shares(began * 1.0, ended * 1.0) == pytest.approx(wanted)


def test_a_purchase_and_upkeep_are_spread_over_their_time():
    file = journal("j.db", [working(0, 7200)], (0, 7200))
    bought = {"price": 26_280, "life_years": 3}
    cost = cost_of(file, gpu_hour=None, gpus=4, purchase=bought, upkeep_per_month=365)
    assert (cost["by_price"]["hardware"], cost["by_price"]["upkeep"]) == pytest.approx((2, 1))
    assert cost_of(file, gpu_hour=2.5, gpus=4)["total"] == pytest.approx(20)


def test_energy_is_measured_where_it_can_be_and_assumed_elsewhere():
    def watts(moment):
        return 100 if moment < 20 else 200 if moment < 60 else None

    file = journal("j.db", [working(0, 100)], (0, 100), watts)
    cost = cost_of(file, energy=ENERGY | {"other_watts": 50})
    assert cost["by_price"]["energy_measured"] == pytest.approx(20 * 1 + 40 * 2)
    assert cost["by_price"]["energy_assumed"] == pytest.approx(40 * 3 + 100 * 0.5)
    assert says(cost, "measured for 60% of the time")
    assert says(cost, "Assumed: 300 W for each GPU, for the rest")
    unread = cost_of(journal("k.db", [working(0, 100)], (0, 100)), energy=ENERGY)["by_price"]
    assert (unread["energy_measured"], unread["energy_assumed"]) == (None, pytest.approx(300))


def test_more_gpus_than_are_paid_for_are_pointed_out():
    file = journal("j.db", [working(0, 100)], (0, 100), lambda _: 100, gpus="ab")
    both = cost_of(file, energy=ENERGY, gpus=2)
    assert both["by_price"]["energy_measured"] == pytest.approx(200)
    assert both["by_price"]["energy_assumed"] is None
    assert not says(both, "Check prices.gpus")
    assert says(cost_of(file, energy=ENERGY), "2 times as many GPUs")


def test_a_gap_is_not_paid_for_and_a_new_address_is_not_a_new_replica():
    journal("j.db", [working(0, 10)], (0, 101))
    cost = cost_of(journal("j.db", [working(1090, 1100, upstream="moved")], (1000, 1100)))
    assert (cost["total"], cost["by_use"]["idle"]) == pytest.approx((200, 180))
    assert says(cost, "leaves out 15 min")


def test_each_replica_is_paid_for_while_it_ran_even_if_it_did_nothing():
    files = [
        journal("a.db", [working(0, 100), working(190, 200)], (0, 200)),
        journal("b.db", [working(50, 90)], (50, 101)),
        journal("c.db", [], (0, 200)),
    ]
    cost = cost_of(*files)
    assert (cost["total"], cost["by_use"]["on_time"]) == pytest.approx((450, 150))
    shutil.copy("a.db", "copy.db")
    CliRunner().invoke(app, ["export", "b.db", "--output", "b.jsonl"])
    assert cost_of(*files, "copy.db", "b.jsonl")["by_use"] == pytest.approx(cost["by_use"])


def test_exports_of_two_sidecars_are_two_replicas():
    for name, since in (("a", 0), ("b", 1)):
        file = journal(f"{name}.db", [working(since, 100)])
        CliRunner().invoke(app, ["export", file, "--output", f"{name}.jsonl"])
    cost = cost_of("a.jsonl", "b.jsonl")
    assert (cost["total"], cost["by_use"]["idle"]) == pytest.approx((200, 1))
    assert says(cost, "An export shows no outage")


def test_one_sidecars_upstreams_are_each_a_replica():
    records = [working(0, 100, upstream="x"), working(1, 51, upstream="y")]
    cost = cost_of(journal("j.db", records, (0, 100), upstreams="xyz"))
    assert (cost["total"], cost["by_use"]["idle"]) == pytest.approx((300, 150))


def test_a_period_is_priced_alone():
    records = [working(0, 10), working(100, 110), working(140, 150), working(290, 300)]
    file = journal("j.db", records, (0, 300), lambda _: 100)
    cost = cost_of(file, "--since", at(100), "--until", at(200), energy=ENERGY)
    assert (cost["total"], cost["by_use"]["idle"]) == pytest.approx((100, 60))


def test_a_known_wait_in_the_engine_is_not_work_but_a_bound_on_it_is():
    for source, wasted in (("reported", 4), ("upper_bound", 10)):
        lost = working(0, 10, outcome="timeout", engine_wait_s=6, engine_wait_source=source)
        assert cost_of(journal(f"{source}.db", [lost]))["by_use"]["wasted"] == pytest.approx(wasted)


def test_a_failed_attempt_is_wasted_though_its_retry_was_on_time():
    failed = working(0, 4, outcome="upstream_error", verdicts={})
    again = served(5, 0, 0, 15, root_id="r0", attempt=2, before_s=5)
    cost = cost_of(journal("j.db", [failed, again]))
    assert cost["by_use"] == pytest.approx(
        {"on_time": 10, "other_results": 0, "wasted": 4, "idle": 1}
    )


def test_nothing_to_divide_by_is_null():
    cost = cost_of(journal("j.db", [unserved(0, "rejected", after=2)]))
    assert cost["by_use"]["idle"] == cost["per_request"] == pytest.approx(2)
    assert cost["per_on_time_result"] is cost["per_task"] is cost["per_million_tokens"] is None
    assert cost_of(journal("k.db", [unserved(0, "rejected", after=0)]))["total"] == 0
    assert run("k.db", "--html", "page.html").exit_code == 0


def test_without_prices_nothing_is_priced_and_it_says_how():
    file = journal("j.db", [working(0, 10)])
    assert json.loads(CliRunner().invoke(app, ["report", file, "--json"]).stdout)["cost"] is None
    assert "--config" in CliRunner().invoke(app, ["report", file]).stdout


def test_an_old_or_a_future_date_is_noted():
    file = journal("j.db", [working(0, 10)])
    assert says(cost_of(file, as_of=str(TODAY - timedelta(400))), "days ago")
    assert says(cost_of(file, as_of=str(TODAY + timedelta(30))), "in the future")


def test_a_charge_in_another_currency_is_an_error():
    remote = working(0, 10, served_by="overflow", charge=1, currency="EUR")
    result = run(journal("j.db", [remote]))
    assert result.exit_code == 2
    assert "charged in EUR, but prices.currency is USD" in result.stderr


def test_a_currency_stays_text_on_the_page():
    run(journal("j.db", [working(0, 10)]), "--html", "page.html", currency="<u>x</u>")
    page = Path("page.html").read_text()
    assert "10.0" in page
    assert "<u>x" not in page


def test_small_sums_are_not_rounded_to_nothing():
    shown = [money(amount) for amount in (0, 0.00004567, 0.5, 12.345, 1234.5, None)]
    assert shown == ["0", "0.0000457", "0.500", "12.35", "1,234", "-"]


def test_an_unmeasured_result_is_not_an_on_time_one():
    cost = cost_of(
        journal("a.db", [working(0, 10), unmeasured(10, wait=0, prefill=0, generation=30)])
    )
    assert (cost["by_use"]["on_time"], cost["by_use"]["other_results"]) == pytest.approx((10, 30))
    assert cost["per_on_time_result"] == pytest.approx(40)
    assert says(cost, "1 result could not be measured")
