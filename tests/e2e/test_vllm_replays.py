"""Recorded runs of real vLLM, played to a sidecar on default settings and a fake clock."""

import asyncio
import json
import logging
from functools import partial

import pytest

from benchmarks.vllm_server import SLOTS
from sidecar.probes.client import UpstreamClient
from tests.recordings import vllm_body, vllm_capture
from tests.rig import has
from tests.vllm.truth import assert_no_wait, assert_queued_in_turn, close_to
from tests.wire import BrokenResponseError, until

both_flags = pytest.mark.parametrize("reported", [False, True], ids=["default", "reporting"])
_FRAMING = ("content-length", "transfer-encoding")
_STEP_S = 0.25


class Replay:
    """Sends each request, and has the upstream send each chunk, at its recorded time."""

    def __init__(self, rig, run):
        self.rig, self.run = rig, run
        self.exchanges = run["exchanges"]
        self.began = rig.clock.now()
        self.probing = 0
        self._ends = {}
        steps = [(ms, partial(self._poll, *seen)) for ms, *seen in run["polls"][1:]]
        for number, exchange in enumerate(self.exchanges):
            sent, response = exchange["sent_ms"], exchange["response"]
            steps.append((sent, partial(self._send, number)))
            steps.append((sent + response["headers_ms"], partial(self._head, number)))
            for ms, text in response["chunks"]:
                steps.append((sent + ms, partial(self._chunk, number, text.encode())))
            steps.append((sent + response["ended_ms"], partial(self._end, number)))
        self._steps = sorted(steps, key=lambda step: step[0])

    async def start(self):
        for path in ("/version", "/v1/models"):
            answer = vllm_body(vllm_capture(f"probes/{path.rpartition('/')[2]}"))
            self.rig.upstream.probe_replies[path] = (answer.encode(), 200)
        await self._poll(*self.run["polls"][0][1:])
        await self.rig.start()
        await self.rig.ready()
        await self._probes_answered()

    async def play(self, until_ms=float("inf")):
        while self._steps and self._steps[0][0] <= until_ms:
            ms, step = self._steps.pop(0)
            await self._advance(ms)
            await step()
        if self._steps:
            await self._advance(until_ms)

    async def records(self):
        await self.play()
        records = await self.rig.records()
        by_id = {record["id"]: record for record in records}
        return [by_id[self._ends[number][0].id] for number in range(len(self.exchanges))]

    async def _advance(self, ms):
        clock = self.rig.clock
        while (left := self.began + ms / 1000 - clock.now()) > 1e-9:
            clock.advance(min(left, _STEP_S))
            await self._probes_answered()

    async def _probes_answered(self):
        """A probe needs a few turns of the loop to begin, and a few between its questions."""
        quiet = 0
        while quiet < 10:
            await asyncio.sleep(0)
            quiet = 0 if self.probing else quiet + 1

    async def _poll(self, status, page):
        replies = self.rig.upstream.probe_replies
        replies["/health"] = (b"", status or 503)
        replies["/metrics"] = ((page or "").encode(), status or 503, [])

    async def _send(self, number):
        request = self.exchanges[number]["request"]
        client = await self.rig.send("POST", request["path"], request["body"])
        self._ends[number] = client, await self.rig.upstream.next()

    async def _head(self, number):
        (client, call), response = self._ends[number], self.exchanges[number]["response"]
        call.start(response["status"], [h for h in response["headers"] if h[0] not in _FRAMING])
        if self.exchanges[number]["request"]["body"]["stream"]:
            await client.head()

    async def _chunk(self, number, data):
        client, call = self._ends[number]
        await self.rig.after(0, call, client, data)

    async def _end(self, number):
        (client, call), exchange = self._ends[number], self.exchanges[number]
        match exchange["response"].get("ending"):
            case "left":
                client.close()
                await until(call.closed.is_set)
            case "cut":
                call.end.close()
                with pytest.raises(BrokenResponseError):
                    await client.whole()
            case _:
                call.finish()
                await client.whole()
        assert client.status == exchange["response"]["status"]
        assert client.body.decode() == vllm_body(exchange)
        await self.rig.record(client)


@pytest.fixture
def replay(rig, monkeypatch):
    async def start(run):
        replay, get = Replay(rig, run), UpstreamClient.get

        async def counted_get(*arguments):
            replay.probing += 1
            try:
                return await get(*arguments)
            finally:
                replay.probing -= 1

        monkeypatch.setattr(UpstreamClient, "get", counted_get)
        await replay.start()
        return replay

    return start


def totals(exchange):
    """The part of a chat reply that holds its usage and its metrics."""
    parts = vllm_body(exchange).removesuffix("data: [DONE]\n\n").split("data: ")
    return json.loads(parts[-1])


def assert_counted_exactly(run, records):
    """Against each reply, and against what vLLM's own counters gained."""
    for exchange, record in zip(run["exchanges"], records, strict=True):
        usage = totals(exchange)["usage"]
        counts = {
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["completion_tokens"],
        }
        has(record, outcome="completed", token_source="reported", **counts)
    assert sum(record["output_tokens"] for record in records) == gained(
        run, "generation_tokens_total"
    )


def gained(run, metric):
    first, last = (
        next(float(line.split()[-1]) for line in page.splitlines() if f":{metric}{{" in line)
        for _ms, _status, page in (run["polls"][0], run["polls"][-1])
    )
    return last - first


@both_flags
@pytest.mark.parametrize("way", ["whole", "stream"])
async def test_each_wait_in_a_queue_belongs_to_its_own_request(replay, way, reported):
    run = vllm_capture(f"runs/queue_{way}", reported)
    records = await (await replay(run)).records()
    assert_counted_exactly(run, records)
    waits = [record["wait_s"] for record in records]
    if reported:
        assert waits == close_to(
            [totals(e)["metrics"]["queue_time_ms"] / 1000 for e in run["exchanges"]]
        )
    else:
        assert_queued_in_turn(records, SLOTS)
    assert sum(waits) == close_to(gained(run, "request_queue_time_seconds_sum"))
    assert [r["verdicts"]["wait"] for r in records] == ["missed" if w > 5 else "met" for w in waits]
    assert {record["engine_wait_source"] == "reported" for record in records} == {reported}


@both_flags
@pytest.mark.parametrize("name", ["prefix_cache", "two_choices"])
async def test_requests_that_were_alone_did_not_wait(replay, name, reported):
    run = vllm_capture(f"runs/{name}", reported)
    records = await (await replay(run)).records()
    assert_counted_exactly(run, records)
    for record in records:
        assert_no_wait(record)


@both_flags
async def test_a_client_that_leaves_is_cancelled(replay, reported):
    [record] = await (await replay(vllm_capture("runs/client_leaves", reported))).records()
    has(record, outcome="cancelled", cause="streaming", final_s=None)


@both_flags
@pytest.mark.parametrize("longer_s", [0, 121])
async def test_a_freeze_shows_while_it_lasts_and_is_a_wait(rig, replay, caplog, reported, longer_s):
    run = vllm_capture("runs/frozen_core", reported)
    playing = await replay(run)
    await playing.play(until_ms=run["marks"]["thawed"])
    playing.began += longer_s
    await playing.play(until_ms=run["marks"]["thawed"])
    frozen_s = longer_s + (run["marks"]["thawed"] - run["marks"]["frozen"]) / 1000
    scrape = await rig.scrape()
    assert scrape("overdue_requests", objective="wait") == 4
    assert scrape("oldest_wait_seconds") == close_to(frozen_s)
    assert (await rig.verdicts())["wait missed"] == 4
    assert any(line.levelno == logging.WARNING for line in caplog.records)
    for record in await playing.records():
        assert 0.9 * frozen_s < record["wait_s"] < record["final_s"]
        assert (record["verdicts"]["wait"], record["verdicts"]["on_time"]) == ("missed", "missed")


@both_flags
async def test_a_killed_core_fails_every_request_as_the_engines_error(replay, reported):
    run = vllm_capture("runs/killed_core", reported)
    records = await (await replay(run)).records()
    for exchange, record in zip(run["exchanges"], records, strict=True):
        cause = "error_event" if record["stream"] else "error_status"
        if exchange["response"].get("ending") == "cut":
            cause = "connection_lost"
        has(record, outcome="upstream_error", cause=cause, final_s=None)
    assert [record["first_token_s"] is not None for record in records] == [True] * 2 + [False] * 6


@both_flags
@pytest.mark.parametrize(("api", "prompt_tokens"), [("chat", 39), ("completions", 9)])
async def test_a_stream_that_asks_for_no_usage_is_counted_and_gets_the_same_events(
    rig, api, prompt_tokens, reported
):
    def events(body):
        parts = (json.loads(text) for text in body.split("data: ")[1:-1])
        return [part | {"id": None, "created": None} for part in parts]

    unasked = vllm_capture(f"{api}_stream", reported)
    asked = vllm_capture(f"{api}_stream_usage", reported)
    await rig.start()
    client = await rig.send("POST", unasked["request"]["path"], unasked["request"]["body"])
    call = await rig.upstream.next()
    assert call.json() == asked["request"]["body"]
    call.stream(*(text.encode() for _ms, text in asked["response"]["chunks"]))
    await client.whole()
    assert events(client.body.decode()) == events(vllm_body(unasked))
    has(await rig.record(), token_source="reported", input_tokens=prompt_tokens, output_tokens=6)
