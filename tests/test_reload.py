import pytest

from tests.rig import has
from tests.scheduling.desk import OVERFLOW
from tests.wire import DONE, delta

RAG = {"X-Sidecar-Class": "rag", "X-Sidecar-Task": "job"}


async def test_new_targets_judge_new_requests_and_get_a_bucket(rig):
    await rig.start()
    await rig.call(4)
    client, call = await rig.open_stream()
    rig.reload(classes={"interactive": {"targets": {"wait": "3.3s", "silence": None}}})
    await rig.after(4, call, client, delta(content="a"))
    await rig.after(4, call, client, delta("stop", content="b"))
    call.finish(DONE)
    assert (await rig.record(client))["verdicts"]["wait"] == "met"
    await rig.open_stream()
    # It has learned 4 s of prefill, so this is a wait of 3.5 s.
    rig.clock.advance(7.5)
    assert (await rig.verdicts())["wait missed"] == 1

    scrape = await rig.scrape()
    assert scrape("slo_target_seconds", class_="interactive", objective="wait") == 3.3
    assert not scrape.select("slo_target_seconds", class_="interactive", objective="silence")
    for name in ("time_to_final_seconds_bucket", "output_gap_seconds_bucket"):
        assert (scrape(name, le="3.3"), scrape(name, le="5.0")) == (0, 1)


async def test_a_removed_class_finishes_its_requests_and_an_added_one_starts_at_zero(rig):
    admission = {"max_concurrency": 1}
    await rig.start(admission=admission, classes={"rag": {"targets": {"wait": 1}}})
    running, call = await rig.open_stream(RAG)
    waiting = await rig.enqueue(RAG)
    rig.reload(classes={"agents": {}})
    rig.clock.advance(2)
    scrape = await rig.scrape()
    assert scrape("in_flight_requests", class_="rag") == 2
    assert scrape("outcomes_total", class_="agents") == 0
    assert (await rig.admin("/live/state")).status == 200
    call.finish(delta("stop", content="a"), DONE)
    (await rig.upstream.next()).respond()
    for client in (running, waiting):
        has(await rig.record(await client.whole()), class_="rag", outcome="completed")
    assert (await rig.call(headers=RAG))["class"] == "interactive"


async def test_a_new_limit_applies_at_once_and_replaces_an_operators(rig):
    await rig.start(admission={"max_concurrency": 5})
    rig.sidecar.control.limit(1, None)
    await rig.chat()
    await rig.enqueue()
    rig.reload(default_class="batch")
    assert rig.sidecar.scheduler.queued == 1
    rig.reload(admission={"max_concurrency": 2})
    await rig.upstream.next()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"default_class": "nope"}, "default_class: no class 'nope'"),
        ({"listen": "127.0.0.1:1", "log": {"level": "debug"}}, "listen, log.level needs a restart"),
        ({"notify": {"webhook": "http://127.0.0.1/secret"}}, "notify.webhook needs a restart"),
        ({"overflow": OVERFLOW | {"api_key_env": "KEY"}}, "KEY holds no key"),
    ],
)
async def test_a_bad_config_changes_nothing_and_says_why(rig, caplog, events, change, reason):
    await rig.start()
    config, seen = rig.sidecar.config, events(rig)
    rig.reload(admission={"max_concurrency": 7}, **change)
    assert rig.sidecar.config is config
    assert reason in seen[-1].detail["refused"]
    assert "reload refused" in caplog.text
    scrape = await rig.scrape()
    assert (scrape("config_reload_ok"), scrape.select("concurrency_limit_requests")) == (0, [])
    rig.reload()
    assert (await rig.scrape())("config_reload_ok") == 1
