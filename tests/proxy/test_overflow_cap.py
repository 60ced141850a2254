"""The daily cap through a real sidecar. A call of `LIMITED` could cost 1."""

import shutil

import pytest

from sidecar.cli.queue_tables import print_state
from sidecar.config import ConfigError, parse_config
from tests.rig import Rig, has
from tests.scheduling.desk import OVERFLOW
from tests.wire import ANSWER, CHAT, DONE, chat_body, delta, until, usage

PRICE = OVERFLOW["price"] | {"input_per_million": 0, "output_per_million": 1000}
LIMITED = {"max_tokens": 1000}


async def overloaded(rig, cap):
    rig.remote = await rig.another_server()
    rig.overflow = OVERFLOW | {"url": rig.remote.url, "price": PRICE, "daily_cap": cap}
    await rig.start(admission={"max_concurrency": 1}, overflow=rig.overflow, journal=None)
    await rig.ready()
    rig.local = await rig.chat()
    rig.clock.advance(11)


async def overflowing(rig, **fields):
    client = await rig.send("POST", CHAT, chat_body(**fields))
    return client, await rig.remote.next()


async def spent(rig):
    return (await rig.scrape())("overflow_spent_today", currency="USD")


async def stays_queued(rig):
    await rig.enqueue(**LIMITED)
    await until(lambda: rig.sidecar.scheduler.queued == 1)
    assert rig.remote.calls.empty()


@pytest.fixture
async def second(tmp_path):
    yield (second := Rig(tmp_path / "second"))
    await second.close()


async def test_past_the_cap_requests_wait_and_the_operator_is_told(rig, caplog, capsys):
    await overloaded(rig, 2.5)
    for _ in range(2):
        await overflowing(rig, **LIMITED)
    client = await rig.enqueue(**LIMITED)
    rig.reload()
    rig.clock.advance(20)
    scrape = await rig.scrape()
    gauges = "overflow_spent_today", "overflow_daily_cap", "overflow_capped"
    assert [*map(scrape, gauges)] == [2, 2.5, 1]
    assert caplog.text.count("reached its daily cap") == 1
    print_state(await (await rig.admin("/api/queue")).json())
    assert "overflow cap reached 2 2.00 USD 2.50 USD" in " ".join(capsys.readouterr().out.split())
    rig.local[1].respond()
    (await rig.upstream.next()).respond()
    has(await rig.record(await client.whole()), served_by="local", attempt=1, queue_s=20)
    assert rig.remote.calls.empty()


async def test_a_reload_that_raises_the_cap_lets_them_go(rig):
    await overloaded(rig, 0.5)
    await stays_queued(rig)
    rig.clock.advance(11)
    rig.reload(overflow=rig.overflow | {"daily_cap": 1})
    await rig.remote.next()
    assert await spent(rig) == 1


@pytest.mark.parametrize(
    ("fields", "most"),
    [
        ({"max_completion_tokens": 2000, "max_tokens": 10}, 2),
        ({"max_tokens": 1000, "n": 3}, 3),
        ({}, 32.768),
        ({"max_tokens": -1}, 32.768),
        ({"max_tokens": None}, 32.768),
        ({"max_output_tokens": 1}, 32.768),
    ],
)
async def test_a_call_in_flight_counts_as_its_limit(rig, fields, most):
    await overloaded(rig, 100)
    await overflowing(rig, **fields)
    assert await spent(rig) == pytest.approx(most)


@pytest.mark.parametrize(
    ("ending", "cost"),
    [("counted", 0.2), ("uncounted", 1), ("cut", 1), ("left", 1), ("left early", 1)],
)
async def test_only_the_services_count_of_a_whole_reply_frees_the_rest(rig, ending, cost):
    await overloaded(rig, 5)
    client, call = await overflowing(rig, stream=True, **LIMITED)
    if ending != "left early":
        call.start()
        await rig.after(0, call, await client.head(), delta(content="Hi"))
    stop = delta("stop", content="!")
    rest = {"counted": (stop, usage(9, 200), DONE), "uncounted": (stop, DONE), "cut": ()}
    if ending in rest:
        call.finish(*rest[ending])
    else:
        client.close()
    await until(lambda: not rig.sidecar.scheduler.overflowing)
    assert await spent(rig) == pytest.approx(cost)


@pytest.mark.parametrize(("status", "cost"), [(401, 0), (503, 0), (504, 1), (None, 0)])
async def test_a_refusal_costs_nothing_but_a_gateways_timeout_may(rig, status, cost):
    await overloaded(rig, 5)
    if status is None:
        rig.remote.stop()
    await rig.send("POST", CHAT, chat_body(**LIMITED))
    if status:
        (await rig.remote.next()).respond({}, status)
    await until(lambda: rig.sidecar.scheduler.queued)
    assert await spent(rig) == cost


async def test_a_call_is_on_disk_before_it_is_sent_so_a_kill_forgets_nothing(rig, second, tmp_path):
    await overloaded(rig, 1.5)
    await overflowing(rig, **LIMITED)
    shutil.copytree(tmp_path / "state/overflow", tmp_path / "second/overflow")
    await overloaded(second, 1.5)
    await stays_queued(second)
    assert await spent(second) == 1


async def test_a_restart_keeps_what_was_really_spent(rig, tmp_path):
    before = Rig(tmp_path / "state")
    await overloaded(before, 5)
    client, call = await overflowing(before, **LIMITED)
    call.respond(ANSWER | {"usage": {"prompt_tokens": 9, "completion_tokens": 250}})
    await client.whole()
    await before.close()
    await overloaded(rig, 5)
    await until(lambda: rig.sidecar.scheduler.spending.total)
    assert await spent(rig) == 0.25


async def test_sidecars_with_one_state_folder_share_the_cap(rig, second, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "second").symlink_to(tmp_path / "state")
    await overloaded(second, 1.5)
    await overloaded(rig, 1.5)
    await overflowing(rig, **LIMITED)
    await stays_queued(second)


async def test_nothing_leaves_while_spending_cannot_be_saved(rig, tmp_path, caplog):
    file = tmp_path / "state/overflow/spending.sqlite"
    file.parent.mkdir(parents=True)
    file.write_text("not a database" * 100)
    await overloaded(rig, 5)
    await stays_queued(rig)
    assert (await rig.scrape())("overflow_capped") == 1
    assert caplog.text.count("cannot save the overflow's spending") == 1
    file.unlink()

    def mended():
        rig.clock.advance(1)
        return not rig.remote.calls.empty()

    await until(mended)


@pytest.mark.parametrize("cap", [{}, {"daily_cap": None}, {"daily_cap": "off"}])
def test_a_config_with_no_word_on_the_cap_is_told_what_to_add(cap):
    overflow = {key: value for key, value in OVERFLOW.items() if key != "daily_cap"} | cap
    with pytest.raises(ConfigError, match=r"`daily_cap: 50`.* 50 USD a day.*`daily_cap: none`"):
        parse_config({"overflow": overflow})


@pytest.mark.parametrize("cap", ["-1", "nan", "inf", "$50", "1,000", "false"])
def test_a_cap_is_a_plain_amount(cap):
    with pytest.raises(ConfigError, match=r"overflow\.daily_cap"):
        parse_config({"overflow": OVERFLOW | {"daily_cap": cap}})
