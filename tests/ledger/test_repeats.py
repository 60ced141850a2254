"""Retries that carry no header. `tests/fleet/test_repeats.py` has those that a fleet shares."""

import socket

import pytest

from sidecar.ledger.search import RequestSearch, newest_records
from tests.ledger.test_lineage import attempt
from tests.rig import has
from tests.wire import CHAT, DONE, JSON, chat_body, delta, until

VERCEL = {"Authorization": "Bearer a", "User-Agent": "ai-sdk/provider-utils runtime/node.js"}
LITELLM = attempt(0) | {"User-Agent": "OpenAI/Python"}


async def leave(rig, client):
    client.close()
    return (await rig.records())[-1]


@pytest.mark.parametrize("headers", [VERCEL, LITELLM, {}])
async def test_the_same_request_after_a_503_is_its_retry(rig, headers):
    await rig.start()
    client, call = await rig.chat(headers, stream=True)
    call.respond({}, 503, [*JSON, ("retry-after-ms", 400)])
    first = await rig.record(await client.whole())
    rig.clock.advance(0.4)
    client, call = await rig.open_stream(headers)
    await rig.after(0.1, call, client, delta("stop", content="Hi"))
    call.finish(DONE)
    retry = await rig.record(await client.whole())
    has(retry, link="repeated", attempt=2, root_id=first["id"], parent_id=first["id"])
    has(retry, first_token_s=0.5)
    rig.clock.advance(3600)
    verdicts = await rig.verdicts()
    assert (verdicts["on_time met"], verdicts.get("on_time missed")) == (1, None)
    assert (await rig.scrape())("retries_total", link="repeated") == 1


@pytest.mark.parametrize(("status", "link"), [(429, "repeated"), (500, "repeated"), (404, None)])
async def test_the_callers_own_error_is_not_retried(rig, status, link):
    await rig.start()
    await rig.call(1, status=status)
    has(await rig.call(1), link=link)


async def test_a_reply_with_no_answer_is_retried(rig):
    await rig.start()
    client, call = await rig.open_stream()
    call.finish(delta("stop", content=""), DONE)
    has(await rig.record(await client.whole()), outcome="unusable")
    has(await rig.call(1, stream=True, status=503), link="repeated")


async def test_asking_again_after_stopping_an_answer_is_a_new_request(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta(content="Hi"))
    has(await leave(rig, client), outcome="cancelled")
    has(await rig.call(1, stream=True, status=503), link=None)


@pytest.mark.parametrize(("waited", "link"), [(1, None), (3, "repeated")])
async def test_an_abandoned_request_is_retried_unless_it_was_excused(rig, waited, link):
    await rig.start(classes={"interactive": {"excuse_abandonment_within": "2s"}})
    client, _ = await rig.chat()
    rig.clock.advance(waited)
    has(await leave(rig, client), outcome="abandoned")
    has(await rig.call(1), link=link)


async def test_a_retry_read_in_the_same_turn_as_the_leaving_is_joined(rig):
    await rig.start()
    gone, _ = await rig.chat()
    spare = await rig.connect()
    await rig.call(seed=1)
    rig.clock.advance(3)
    with gone.writer.get_extra_info("socket").dup() as connection:
        connection.shutdown(socket.SHUT_WR)
    spare.request("POST", CHAT, chat_body())
    (await rig.upstream.next()).respond()
    has(await rig.record(await spare.whole()), link="repeated", final_s=3)


async def test_another_caller_route_or_body_is_no_retry(rig):
    await rig.start()
    await rig.call(1, attempt(0), 503)
    for other in (
        {"headers": attempt(0, key="b")},
        {"headers": attempt(0) | {"X-Sidecar-Tenant": "t"}},
        {"headers": attempt(0) | {"Idempotency-Key": "its own"}},
        {"headers": attempt(0), "path": "/v1/completions"},
        {"headers": attempt(0), "seed": 1},
    ):
        has(await rig.call(1, status=503, **other), link=None)


async def test_requests_whose_bodies_were_never_read_are_not_the_same(rig):
    await rig.start()
    for count in (1, 2):
        client = await rig.connect()
        client.writer.write(b"POST %b HTTP/1.1\r\nHost: localhost\r\n" % CHAT.encode())
        client.writer.write(b"Content-Length: 99\r\n\r\n{")
        await rig.scrape()
        client.close()
        await until(
            lambda count=count: (
                len(newest_records(rig.sidecar.tracker, RequestSearch(), 9)) == count
            )
        )
    assert [(r["cause"], r["link"]) for r in await rig.records()] == [("uploading", None)] * 2


async def test_a_guessed_link_does_not_get_a_request_refused_as_late(rig):
    await rig.start(trusted_proxies=["127.0.0.1"], admission={"refuse_late": True})
    await rig.call(1, {"X-Sidecar-Deadline": "2s"}, 503)
    rig.clock.advance(10)
    has(await rig.call(1, {"X-Sidecar-Deadline": "2s"}), link="repeated", outcome="completed")
