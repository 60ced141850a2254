import pytest

from tests.rig import has
from tests.wire import ANSWER, DONE, delta

JOB = {"X-Sidecar-Task": "job"}
TOKEN = {"SIDECAR_ADMIN_TOKEN": "secret"}
AUTHORISED = {"Authorization": "Bearer secret"}


async def task(rig, name="job"):
    return await (await rig.admin(f"/api/tasks/{name}", headers=AUTHORISED)).json()


async def end(rig, name="job", **body):
    return await rig.admin(f"/api/tasks/{name}/end", "POST", json=body, headers=AUTHORISED)


async def test_time_is_split_and_overlapping_calls_count_once(rig):
    await rig.start(tasks={"idle": "30s"})
    streams = [await rig.open_stream(JOB) for _ in range(2)]
    for (client, call), seconds in zip(streams, (2, 1), strict=True):
        await rig.after(seconds, call, client, delta(content="a"))
    rig.clock.advance(3)
    for client, call in streams:
        call.finish(delta("stop", content="b"), DONE)
        await rig.record(client)
    rig.clock.advance(10)
    await rig.call(4, JOB)
    rig.clock.advance(29)
    has(await task(rig), ended_by=None, final_s=None)
    rig.clock.advance(1.1)
    ended = await task(rig)
    has(ended, calls=3, final_s=20, ended_s=20, ended_by="idle", verdict="met")
    has(ended, waiting_s=2, model_s=4, between_calls_s=10, unsplit_s=4)
    scrape = await rig.scrape()
    assert (scrape("task_calls_sum"), scrape("task_time_to_final_seconds_sum")) == (3, 20)
    assert (scrape("task_verdicts_total", verdict="met"), scrape("open_tasks")) == (1, 0)


async def test_a_retry_is_not_another_call(rig):
    await rig.start()
    first = await rig.call(1, JOB, 503)
    rig.clock.advance(2)
    await rig.call(1, JOB | {"X-Sidecar-Retry-Of": first["id"]})
    has(await task(rig), calls=1, requests=2, failed_calls=0, between_calls_s=0)


async def test_one_whose_last_call_failed_has_no_result(rig):
    await rig.start()
    await rig.call(1, JOB)
    await rig.call(1, JOB, 500)
    rig.clock.advance(301)
    has(await task(rig), final_s=None, failed_calls=1, verdict="missed")


@pytest.mark.parametrize(
    ("settings", "headers"),
    [({"task_completion": "20s"}, {}), ({}, {"X-Sidecar-Task-Deadline": "20s"})],
)
async def test_it_misses_its_target_or_deadline_while_it_runs(rig, settings, headers):
    await rig.start(classes={"interactive": settings})
    await rig.call(15, JOB | headers)
    await rig.chat(JOB)
    rig.clock.advance(4.9)
    assert (await rig.scrape())("task_verdicts_total") == 0
    rig.clock.advance(0.2)
    assert (await rig.scrape())("task_verdicts_total", verdict="missed") == 1


async def test_the_application_ends_a_polled_job_and_judges_its_quality_apart(rig):
    await rig.start(TOKEN, classes={"interactive": {"tasks_end_by_api": True}})
    await rig.call(1, JOB)
    rig.clock.advance(200)
    poll = await rig.send("GET", "/jobs/1", None, JOB)
    (await rig.upstream.next()).respond({})
    await poll.whole()
    rig.clock.advance(200)
    for _ in range(2):
        ended = await (await end(rig, accepted=False)).json()
        has(ended, final_s=401, ended_by="api", accepted=False, verdict="met")
    assert (await rig.scrape())("task_results_total", quality="rejected") == 1
    assert (await end(rig, accepted=True)).status == 409


async def test_an_acknowledgement_is_not_a_result(rig):
    await rig.start(classes={"interactive": {"tasks_end_by_api": True}})
    await rig.call(1, JOB)
    rig.clock.advance(301)
    has(await task(rig), final_s=None, verdict="missed")


async def test_ending_needs_a_token_a_known_task_and_a_sound_body(rig):
    await rig.start(TOKEN)
    await rig.chat(JOB)
    assert (await rig.admin("/api/tasks/job/end", "POST")).status == 401
    assert (await end(rig, "other")).status == 404
    refused = await end(rig, acepted=True)
    assert (refused.status, "acepted" in await refused.text()) == (400, True)
    has(await (await end(rig, failed=True)).json(), final_s=None, verdict="missed")


async def test_with_no_token_nothing_can_be_ended(rig):
    await rig.start()
    await rig.call(1, JOB)
    assert (await end(rig)).status == 403


async def test_two_callers_with_one_name_have_two_tasks(rig):
    await rig.start()
    for key in "ab":
        await rig.call(1, JOB | {"Authorization": f"Bearer {key}"})
    assert (await rig.admin("/api/tasks/job")).status == 409
    listed = (await (await rig.admin("/api/tasks")).json())["tasks"]
    assert [(await task(rig, each["id"]))["calls"] for each in listed] == [1, 1]


@pytest.mark.parametrize(
    ("settings", "headers", "name"),
    [
        ({"header": "X-Chat-Id"}, {"X-Chat-Id": "a/b {c}"}, "a%2Fb%20%7Bc%7D"),
        ({"from_trace_id": True}, {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}, "a" * 32),
    ],
)
async def test_another_header_or_the_trace_id_can_name_it(rig, settings, headers, name):
    await rig.start(tasks=settings)
    await rig.call(1, headers)
    has(await task(rig, name), calls=1)


async def test_open_tasks_are_bounded(rig):
    await rig.start(limits={"max_tasks": 2})
    for name in "abc":
        await rig.call(1, {"X-Sidecar-Task": name})
    has(await task(rig, "a"), ended_by="evicted")
    assert (await rig.scrape())("open_tasks") == 2


@pytest.mark.parametrize("first_ends", ["before", "after"])
async def test_an_attempt_given_up_beside_one_that_answers_is_no_failure(rig, first_ends):
    await rig.start()
    headers = JOB | {"Idempotency-Key": "k"}
    attempts = [(*await rig.chat(headers), status) for status in (504, 200)]
    for client, call, status in attempts if first_ends == "before" else attempts[::-1]:
        rig.clock.advance(1)
        call.respond(ANSWER if status == 200 else {}, status)
        await rig.record(await client.whole())
    rig.clock.advance(301)
    final_s = 2 if first_ends == "before" else 1
    has(await task(rig), calls=1, requests=2, failed_calls=0, final_s=final_s, verdict="met")


async def test_a_call_that_is_answered_twice_does_not_hide_one_that_failed(rig):
    await rig.start()
    await rig.call(1, JOB, 500)
    for client, call in [await rig.chat(JOB | {"Idempotency-Key": "k"}) for _ in range(2)]:
        rig.clock.advance(1)
        call.respond()
        await rig.record(await client.whole())
    rig.clock.advance(301)
    has(await task(rig), calls=2, failed_calls=1, final_s=2)


async def test_an_earlier_step_is_not_the_result_when_the_last_was_withdrawn(rig):
    await rig.start()
    await rig.call(1, JOB)
    await rig.call(1, JOB, 400)
    rig.clock.advance(301)
    has(await task(rig), final_s=None, ended_by="idle", verdict=None)


async def test_calls_in_flight_count_in_an_open_tasks_time(rig):
    await rig.start(TOKEN)
    client, call = await rig.open_stream(JOB)
    rig.clock.advance(7)
    has(await task(rig), waiting_s=7, between_calls_s=0)
    await rig.after(1, call, client, delta(content="a"))
    rig.clock.advance(2)
    await rig.call(1, JOB)
    times = {"waiting_s": 8, "model_s": 3, "unsplit_s": 0, "between_calls_s": 0}
    has(await task(rig), in_flight=1, **times)
    has(await (await end(rig)).json(), failed_calls=0, **times)


async def test_a_name_too_long_to_keep_whole_still_finds_it(rig):
    await rig.start(TOKEN)
    await rig.call(1, {"X-Sidecar-Task": "n" * 300})
    assert (await end(rig, "n" * 300)).status == 200
