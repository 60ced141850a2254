import asyncio

import anthropic
import openai
import pytest

from tests.rig import has
from tests.wire import ANSWER, JSON, chat_body

MESSAGE = {
    "type": "message",
    "content": [{"type": "text", "text": "Hi"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 3, "output_tokens": 1},
}


def attempt(retries, key="a"):
    return {"X-Stainless-Retry-Count": retries, "Authorization": f"Bearer {key}"}


async def ask_openai(url):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client:
        await client.chat.completions.create(**chat_body())


async def ask_anthropic(url):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="k") as client:
        await client.messages.create(**chat_body(), max_tokens=5)


@pytest.mark.parametrize(("ask", "answer"), [(ask_openai, ANSWER), (ask_anthropic, MESSAGE)])
async def test_a_real_sdks_retries_are_one_lineage_with_one_verdict_each(rig, ask, answer):
    await rig.start()
    asking = asyncio.create_task(ask(rig.sidecar.url))
    for status in (503, 503, 200):
        call = await rig.upstream.next()
        rig.clock.advance(1)
        call.respond(answer if status == 200 else {}, status, [*JSON, ("retry-after-ms", 1)])
    await asking
    first, second, third = await rig.records()
    has(first, root_id=first["id"], attempt=1, link=None, status=503)
    has(second, root_id=first["id"], parent_id=first["id"], attempt=2, link="inferred", before_s=1)
    has(third, root_id=first["id"], parent_id=second["id"], attempt=3, before_s=2, final_s=3)
    rig.clock.advance(3600)
    assert await rig.verdicts() == {"wait met": 1, "completion met": 1, "on_time met": 1}


async def test_amplification_covers_the_last_five_minutes(rig):
    await rig.start()
    for retries in range(3):
        await rig.call(1, attempt(retries), 503)
    scrape = await rig.scrape()
    assert scrape("retries_total", link="inferred") == 2
    assert scrape("retry_amplification_ratio", class_="interactive") == 3
    rig.clock.advance(310)
    assert (await rig.scrape())("retry_amplification_ratio", class_="interactive") == 1


async def test_a_header_links_a_retry_whose_body_differs(rig):
    await rig.start()
    first = await rig.call(2, status=500)
    rig.clock.advance(3)
    retry = await rig.call(1, {"X-Sidecar-Retry-Of": first["id"]}, temperature=0)
    has(retry, root_id=first["id"], link="header", before_s=5, final_s=6)


@pytest.mark.parametrize("header", ["Idempotency-Key", "amz-sdk-invocation-id"])
async def test_a_key_links_only_its_own_attempts(rig, header):
    await rig.start()
    first = await rig.call(1, {header: "one"}, 500)
    has(await rig.call(1, {header: "two"}, 500), link=None)
    has(await rig.call(1, {header: "one"}), root_id=first["id"], link="idempotency_key")


async def test_two_callers_are_never_linked(rig):
    await rig.start()
    first = await rig.call(1, attempt(0) | {"Idempotency-Key": "k"}, 503)
    for headers in (
        attempt(1, key="b"),
        attempt(1) | {"X-Sidecar-Tenant": "another"},
        attempt(0, key="c") | {"X-Sidecar-Retry-Of": first["id"]},
        attempt(1, key="d") | {"Idempotency-Key": "k"},
    ):
        has(
            await rig.call(1, headers), link="unmatched", parent_id=None, before_s=None, wait_s=None
        )


async def test_identical_requests_that_fail_together_each_get_one_retry(rig):
    await rig.start()
    roots = []
    for client, call in [await rig.chat(attempt(0)) for _ in range(3)]:
        call.respond({}, 503)
        roots.append((await rig.record(await client.whole()))["id"])
    assert [(await rig.call(1, attempt(1), 503))["root_id"] for _ in range(3)] == roots


async def test_a_retry_past_the_window_is_unmatched(rig):
    await rig.start(retry_window="10s")
    await rig.call(1, attempt(0), 503)
    rig.clock.advance(10.5)
    has(await rig.call(1, attempt(1)), link="unmatched", attempt=2)


async def test_repeating_a_completed_request_starts_a_new_lineage(rig):
    await rig.start()
    first = await rig.call(1, {"Idempotency-Key": "k"})
    for headers in ({"Idempotency-Key": "k"}, {"X-Sidecar-Retry-Of": first["id"]}):
        has(await rig.call(1, headers), link=None, attempt=1, before_s=0)


async def test_a_retry_may_arrive_before_its_original_is_seen_to_end(rig):
    await rig.start()
    gone, _ = await rig.chat(attempt(0))
    rig.clock.advance(2)
    retry = await rig.call(1, attempt(1))
    gone.close()
    has(retry, link="inferred", final_s=3)
    await rig.records()
    rig.clock.advance(3600)
    assert await rig.verdicts() == {"wait met": 1, "completion met": 1, "on_time met": 1}


async def test_the_table_is_bounded_and_what_falls_out_is_judged(rig):
    await rig.start(limits={"max_lineages": 2})
    for seed in range(5):
        await rig.call(status=500, seed=seed)
    assert (await rig.scrape())("incidents_total", kind="lineage_evicted") == 3
    assert (await rig.verdicts())["on_time missed"] == 3
