import pytest

from sidecar.journal.reader import JournalReader
from tests.rig import WITH_TOKEN, has
from tests.wire import BrokenResponseError

BATCH = {"X-Sidecar-Class": "batch"}


@pytest.fixture
async def rig(rig):
    await rig.start(WITH_TOKEN, admission={"max_concurrency": 1})
    await rig.ready()
    return rig


async def state(rig):
    return await (await rig.admin("/api/queue", headers={"Authorization": "Bearer t0ken"})).json()


async def test_the_list_shows_who_runs_and_who_waits(rig):
    await rig.chat()
    rig.clock.advance(3)
    waiting = await rig.enqueue(BATCH)
    listed = await state(rig)
    running, queued = listed["requests"]
    has(running, phase="awaiting_output", upstream="engine", age_s=3, can_retry=True)
    has(queued, id=waiting.queued_id, phase="queued", class_="batch", can_retry=False)
    has(listed["upstreams"][0], running=1, limit=1, overridden=False)
    has(listed["classes"][2], name="batch", queued=1, expected_wait_s=6)


async def test_cancel_ends_a_request_in_the_queue_or_at_the_engine(rig):
    running, call = await rig.open_stream()
    waiting = await rig.enqueue()
    assert (await rig.operate(f"/api/requests/{waiting.queued_id}/cancel")).status == 200
    assert ((await waiting.whole()).status, waiting.header("x-should-retry")) == (503, "false")
    await rig.operate(f"/api/requests/{running.id}/cancel")
    await call.closed.wait()
    with pytest.raises(BrokenResponseError):
        await running.whole()
    assert rig.upstream.calls.empty()
    for client in (running, waiting):
        assert rig.sidecar.tracker.find(client.id).outcome == "operator_cancelled"
    assert (await rig.operate(f"/api/requests/{running.id}/cancel")).status == 404


async def test_retry_runs_it_again_ahead_of_the_queue(rig):
    client, stuck = await rig.chat(user="stuck")
    rig.clock.advance(1)
    await rig.enqueue()
    first = (await state(rig))["requests"][0]["id"]
    assert (await rig.operate(f"/api/requests/{first}/retry")).status == 200
    await stuck.closed.wait()
    call = await rig.upstream.next()
    assert call.json()["user"] == "stuck"
    call.respond()
    await client.whole()
    await rig.upstream.next()
    record, earlier = map(rig.sidecar.tracker.find, (client.id, first))
    assert (record.link, record.root_id, record.outcome) == ("operator", first, "completed")
    assert (earlier.outcome, earlier.cause) == ("operator_cancelled", "operator_retry")


async def test_retry_is_refused_before_it_has_run_and_after_the_first_byte(rig):
    running, _ = await rig.open_stream()
    waiting = await rig.enqueue()
    for request_id, reason in ((running.id, "has begun"), (waiting.queued_id, "still queued")):
        response = await rig.operate(f"/api/requests/{request_id}/retry")
        assert (response.status, reason in await response.text()) == (409, True)


async def test_one_class_can_be_resumed_from_a_pause_of_all(rig):
    await rig.operate("/api/queue/pause")
    await rig.enqueue(user="interactive")
    await rig.enqueue(BATCH, user="batch")
    await rig.operate("/api/queue/resume", **{"class": "Batch"})
    call = await rig.upstream.next()
    assert call.json()["user"] == "batch"
    assert (await rig.scrape())("class_held", by="operator") == 2
    await rig.operate("/api/queue/resume")
    call.respond()
    assert (await rig.upstream.next()).json()["user"] == "interactive"


async def test_a_limit_takes_effect_at_once_and_stops_nothing_that_runs(rig):
    await rig.chat()
    await rig.enqueue()
    await rig.operate("/api/queue/limit", max_concurrency=None)
    await rig.upstream.next()
    await rig.operate("/api/queue/limit", max_concurrency="config", upstream="engine")
    await rig.enqueue()
    has((await state(rig))["upstreams"][0], running=2, limit=1)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("queue/limit", {}, 400),
        ("queue/limit", {"max_concurrency": 0}, 400),
        ("queue/limit", {"max_concurrency": 2, "upstream": "x"}, 404),
        ("queue/pause", {"class": "x"}, 404),
        ("queue/resume", {"klass": "batch"}, 400),
        ("requests/x/retry", {}, 404),
    ],
)
async def test_a_bad_call_changes_nothing_and_needs_the_token_first(
    rig, events, path, body, status
):
    seen, before = events(rig), await state(rig)
    assert (await rig.admin(f"/api/{path}", "POST", json=body)).status == 401
    assert (await rig.operate(f"/api/{path}", **body)).status == status
    assert (await state(rig), seen) == (before, [])


async def test_every_action_lands_in_the_journal(rig, tmp_path):
    await rig.chat()
    for action in ("retry", "cancel"):
        await rig.operate(f"/api/requests/{(await state(rig))['requests'][0]['id']}/{action}")
    await rig.operate("/api/queue/pause", **{"class": "batch"})
    await rig.operate("/api/queue/resume")
    await rig.operate("/api/queue/limit", max_concurrency=3)
    rig.reload()
    await rig.sidecar.stop()
    with JournalReader(tmp_path / "state/journals/journal.db") as reader:
        actions = [e.detail for e in reader.events(None, None) if e.kind == "operator_action"]
    assert " ".join(a["action"] for a in actions) == "retry cancel pause resume limit reload"
    assert actions[4] == {"action": "limit", "max_concurrency": 3, "upstream": None}
