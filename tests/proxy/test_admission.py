import asyncio
import random

import pytest

from tests.rig import has
from tests.wire import CHAT, DONE, chat_body, delta, until

BATCH = {"X-Sidecar-Class": "batch"}


async def limited(rig, limit=1, settings=(), **admission):
    await rig.start(admission={"max_concurrency": limit, **admission}, **dict(settings))
    await rig.ready()


async def served_in_order(rig, call, count):
    """Finishes the running call, and returns the `user` of each one that follows."""
    users = []
    for _ in range(count):
        call.respond()
        call = await rig.upstream.next()
        users.append(call.json()["user"])
    call.respond()
    return users


async def test_time_in_the_queue_is_the_requests_wait(rig):
    await limited(rig)
    _, running = await rig.chat()
    client = await rig.enqueue(stream=True)
    rig.clock.advance(7)
    scrape = await rig.scrape()
    assert scrape("in_flight_requests", phase="queued") == 1
    assert scrape("overdue_requests", objective="wait") == 1
    assert scrape("oldest_wait_seconds") == 7
    assert scrape("queue_expected_wait_seconds", class_="interactive") == 14
    assert scrape("concurrency_limit_requests", upstream="engine") == 1
    running.respond()
    (await rig.upstream.next()).stream(delta("stop", content="a"), DONE)
    has(await rig.record(await client.whole()), queue_s=7, wait_s=7, outcome="completed")


async def test_a_busy_sidecar_answers_429_with_distinct_reasons(rig):
    await limited(rig, max_queue=2, max_wait="1s")
    first, call = await rig.chat()
    waiting = [await rig.enqueue(), await rig.enqueue()]
    fourth = await (await rig.send("POST", CHAT, chat_body())).whole()
    assert (fourth.status, fourth.header("retry-after")) == (429, "1")
    assert "the queue is full" in fourth.json()["error"]["message"]
    has(await rig.record(fourth), outcome="rejected", cause="queue_full", upstream=None)

    rig.clock.advance(1.15)
    for client in waiting:
        assert (await client.whole()).status == 429
        assert int(client.header("retry-after")) >= 1
        has(await rig.record(client), outcome="rejected", cause="queue_timeout", wait_s=1.15)
    call.respond()
    assert (await first.whole()).status == 200
    assert rig.upstream.calls.empty()
    assert (await rig.scrape())("refusals_total", cause="queue_timeout") == 2


async def test_other_routes_do_not_queue(rig):
    await limited(rig)
    await rig.chat()
    await rig.send("GET", "/v1/models")
    assert (await rig.upstream.next()).target == b"/v1/models"


async def test_prompt_size_chooses_the_queue(rig):
    await limited(
        rig, settings={"class_rules": [{"class": "long_running", "min_input_tokens": 500}]}
    )
    _, call = await rig.chat()
    await rig.enqueue(user="long", messages=[{"role": "user", "content": "word " * 1000}])
    await rig.enqueue(user="short")
    assert await served_in_order(rig, call, 2) == ["short", "long"]


@pytest.mark.parametrize(
    ("policy", "header"),
    [
        ("priority", {"X-Sidecar-Class": "interactive"}),
        ("priority", {"X-Sidecar-Tenant": "new"}),
        ("deadline", {"X-Sidecar-Deadline": "20s"}),
    ],
)
@pytest.mark.parametrize("trusted", [False, True])
async def test_only_a_trusted_peer_moves_up_with_a_header(rig, policy, header, trusted):
    settings = {"default_class": "batch", "trusted_proxies": ["127.0.0.1"] * trusted}
    await limited(rig, settings=settings, policy=policy)
    _, call = await rig.chat()
    await rig.enqueue(user="plain")
    await rig.enqueue(header, user="pushy")
    rig.clock.advance(1)
    assert (await served_in_order(rig, call, 2))[0] == ("pushy" if trusted else "plain")


async def test_a_client_that_leaves_as_its_slot_is_granted_never_reaches_the_engine(rig):
    await limited(rig)
    scheduler, control = rig.sidecar.scheduler, rig.sidecar.control
    scheduler.paused = True
    await rig.enqueue(user="gone")
    control.resume(None)
    assert scheduler.replicas.by_name["engine"].running == 1
    (exchange,) = control.exchanges
    exchange.client_left()
    assert (await rig.call(user="next"))["outcome"] == "completed"
    has((await rig.records())[0], outcome="abandoned", cause="queued", upstream=None)


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/api/chat"])
async def test_no_mix_of_endings_leaks_a_slot(rig, path):
    await limited(rig, 2)
    choose, scheduler = random.Random(1), rig.sidecar.scheduler
    running = [await rig.chat(path=path, stream=True) for _ in range(2)]
    for number in range(100):
        leaver = await rig.enqueue(user="leaves")
        leaver.close()
        await until(lambda: not scheduler.queued)
        racer = await rig.send("POST", path, chat_body(user=number, stream=True))
        await until(lambda: scheduler.queued)
        client, call = running.pop(0)
        ending = choose.randrange(4)
        if ending == 0:
            call.stream(delta("stop", content="a"), DONE)
        elif ending == 1:
            call.respond({"error": "no"}, 500)
        elif ending == 2:
            call.start()
            (await client.head()).close()
        else:
            call.start()
            call.end.close()
        running.append((racer, call := await rig.upstream.next()))
        assert call.json()["user"] == number
        # This one leaves while the slot is on its way to it, and may or may not get that far.
        late = await rig.enqueue(user="late")
        running.pop(0)[0].close()
        late.close()
        await until(lambda: len(rig.sidecar.tracker.in_flight) == 1)
        fresh = await rig.send("POST", path, chat_body(user="fresh", stream=True))
        while (call := await rig.upstream.next()).json()["user"] != "fresh":
            assert call.json()["user"] == "late"
        running.append((fresh, call))
    for client, _ in running:
        client.close()
    await until(lambda: not rig.sidecar.tracker.in_flight)
    scrape = await rig.scrape()
    assert scrape("arrivals_total") == scrape("outcomes_total") == 402
    await rig.chat()
    await rig.chat()


async def test_a_limit_of_300_lets_180_in_together(rig):
    await limited(rig, 300)
    for _ in range(180):
        await rig.chat()
    assert (await rig.scrape())("upstream_in_flight_requests") == 180


async def test_a_drain_serves_the_queue_and_turns_away_what_is_paused(rig):
    await limited(rig)
    _, call = await rig.chat()
    rig.sidecar.control.pause("batch")
    queued, paused = await rig.enqueue(user="queued"), await rig.enqueue(BATCH)
    stopping = asyncio.create_task(rig.sidecar.stop())
    assert ((await paused.whole()).status, paused.header("retry-after")) == (503, "1")
    assert await served_in_order(rig, call, 1) == ["queued"]
    assert (await queued.whole()).status == 200
    await stopping


async def test_a_stopping_rule_is_recorded_and_lets_go(rig, events):
    rule = {"after": "10s", "resume_after": "30s"}
    await limited(rig, 4, {"classes": {"interactive": {"stopping_rule": rule}}})
    seen = events(rig)
    for _ in range(2):
        client, call = await rig.open_stream()
        await rig.after(16, call, client, delta("stop", content="late"))
        call.finish(DONE)
        await rig.record(client)
    await rig.enqueue(BATCH)
    assert (await rig.scrape())("class_held", by="stopping_rule") == 2
    rig.clock.advance(30)
    await rig.upstream.next()
    assert [(event.kind, event.detail) for event in seen if "classes" in event.kind] == [
        ("classes_stopped", {"protected_class": "interactive", "action": "pause"}),
        ("classes_resumed", {"protected_class": "interactive"}),
    ]


async def test_auto_takes_its_limit_from_the_engines_queue(rig):
    await limited(rig, "auto")
    for _ in range(4):
        await rig.chat()
    page = b"vllm:num_requests_running 2\nvllm:num_requests_waiting 2\n"
    rig.upstream.probe_replies["/metrics"] = page, 200, [("Content-Type", "text/plain")]
    replica = rig.sidecar.scheduler.replicas.by_name["engine"]
    await until(lambda: rig.clock.advance(1) or replica.limit == 2)
