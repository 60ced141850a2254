"""A real sidecar, on a fake clock, posts to a receiver on loopback."""

import asyncio
import logging
import socket
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sidecar.config import parse_config
from sidecar.record import rfc3339
from sidecar.telemetry import metrics
from sidecar.telemetry.notify.formats import format_of
from tests.alerts.servers import alertmanager
from tests.fake_clock import WALL_AT_START
from tests.wire import DONE, delta, until

SECRET = "T0-hush-hush"
BREACH = {
    "alertname": "LLMWaitTargetBreached",
    "class": "interactive",
    "instance": "box",
    "job": "llm-sidecar",
    "severity": "critical",
}
SUMMARY = "3 interactive requests are waiting past the target of 5s, the oldest for 1m 15s"


class Receiver:
    def __init__(self):
        self.messages = []
        self.status = 200
        self.answering = asyncio.Event()
        self.answering.set()

    async def handle(self, request):
        assert (request.method, request.content_type) == ("POST", "application/json")
        self.messages.append(await request.json())
        await self.answering.wait()
        return web.Response(status=self.status, headers={"Location": "/elsewhere"})


@pytest.fixture
async def receiver():
    receiver = Receiver()
    server = RawTestServer(receiver.handle)
    await server.start_server(access_log=None)  # Its own log would have the secret path.
    receiver.url = str(server.make_url(f"/{SECRET}"))
    yield receiver
    receiver.answering.set()
    await server.close()


async def start(rig, url, waiters=3, headers=(), model="m", **notify):
    """Those who wait are overdue by the first check, so a breach fires at the fifth."""
    await rig.start(notify={"webhook": url, "instance": "box", **notify})
    await rig.ready()
    return [await rig.open_stream(headers, model=model) for _ in range(waiters)]


async def checks(rig, count, written=0, dropped=0):
    """Runs this many checks, and waits for the totals of messages to be these."""
    for _ in range(count):
        rig.clock.advance(15)
        await asyncio.sleep(0)
    async with asyncio.timeout(10):
        while True:
            scrape = await rig.scrape()
            totals = [
                scrape(f"exporter_{kind}_total", exporter="webhook")
                for kind in ("written", "dropped")
            ]
            if sum(totals) >= written + dropped:
                break
    assert totals == [written, dropped]


async def serve(rig, waiters):
    for client, call in waiters:
        call.finish(delta(content="Hi"), delta("stop"), DONE)
        assert (await rig.record(await client.whole()))["outcome"] == "completed"


async def test_a_breach_and_its_recovery_in_alertmanagers_format(rig, receiver):
    waiters = await start(rig, receiver.url)
    await checks(rig, 5, written=1)
    await serve(rig, waiters)
    await checks(rig, 1, written=2)
    await checks(rig, 4, written=2)
    fired, resolved = receiver.messages
    assert (fired["version"], fired["status"], resolved["status"]) == ("4", "firing", "resolved")
    assert fired["groupKey"] == resolved["groupKey"]
    [alert], [over] = fired["alerts"], resolved["alerts"]
    assert alert["labels"] == fired["commonLabels"] == BREACH
    assert alert["annotations"]["summary"] == SUMMARY
    assert alert["startsAt"] == rfc3339(WALL_AT_START + 75)
    assert over == alert | {"status": "resolved", "endsAt": rfc3339(WALL_AT_START + 90)}


async def test_a_check_behind_a_long_queue_goes_on_in_steps(rig, receiver, monkeypatch):
    monkeypatch.setattr(metrics, "_REQUESTS_PER_STEP", 1)
    await start(rig, receiver.url)
    await checks(rig, 5)
    rig.clock.advance(0.01)
    await checks(rig, 0, written=1)
    assert receiver.messages[0]["commonLabels"] == BREACH


async def test_a_stall_and_its_recovery_in_slacks_format(rig, receiver):
    waiters = await start(rig, receiver.url, waiters=2, format="slack")
    await checks(rig, 8)
    await checks(rig, 1, written=1)
    client, call = waiters[0]
    await rig.after(0, call, client, delta(content="Hi"))
    await checks(rig, 1, written=2)
    assert [message["text"].split("\n") for message in receiver.messages] == [
        [
            ":red_circle: *LLMEngineStalled* on box",
            "The engine at engine holds 2 requests and is producing nothing",
        ],
        [
            ":white_check_mark: *Resolved: LLMEngineStalled* on box",
            "engine is no longer stalled, after 15s",
        ],
    ]


async def test_slack_gets_no_text_from_a_client_and_no_mention_from_the_config(rig, receiver):
    text = "<!channel> CANARY"
    headers = {f"X-Sidecar-{name}": text for name in ("Task", "Tenant", "Class")}
    await start(rig, receiver.url, 3, headers, text, format="slack", instance="<!here> & co")
    await checks(rig, 5, written=1)
    assert receiver.messages == [
        {"text": f":red_circle: *LLMWaitTargetBreached* on &lt;!here&gt; &amp; co\n{SUMMARY}"}
    ]


@pytest.mark.parametrize(("repeat", "written"), [("30s", 2), (None, 1)])
async def test_it_reminds_only_as_often_as_asked(rig, receiver, repeat, written):
    await start(rig, receiver.url, repeat=repeat)
    await checks(rig, 5, written=1)
    await checks(rig, 1, written=1)
    await checks(rig, 1, written=written)


@pytest.mark.parametrize("status", [500, 302])
async def test_a_refused_message_is_sent_again(rig, receiver, status):
    receiver.status = status
    await start(rig, receiver.url)
    await checks(rig, 5, dropped=1)
    assert (await rig.scrape())("exporter_up", exporter="webhook") == 0
    receiver.status = 200
    await checks(rig, 1, written=1, dropped=1)
    assert (await rig.scrape())("exporter_up", exporter="webhook") == 1
    assert [m["alerts"][0]["startsAt"] for m in receiver.messages] == [
        rfc3339(WALL_AT_START + 75)
    ] * 2


async def test_a_silent_receiver_delays_no_request_and_is_given_up_on(rig, receiver):
    receiver.answering.clear()
    waiters = await start(rig, receiver.url)
    await checks(rig, 5)
    await until(lambda: receiver.messages)
    await serve(rig, waiters)
    rig.clock.advance(10)
    await checks(rig, 0, dropped=1)


@pytest.mark.parametrize("reason", ["no connection", "TLS failed", "status 404"])
async def test_a_dead_receiver_is_counted_and_logged_once_without_its_url(
    rig, receiver, caplog, reason
):
    caplog.set_level(logging.DEBUG)
    receiver.status = 404
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = {
            "no connection": f"http://me:{SECRET}@127.0.0.1:{deaf.getsockname()[1]}/{SECRET}",
            "TLS failed": receiver.url.replace("http:", "https:"),
            "status 404": receiver.url,
        }[reason]
        waiters = await start(rig, url)
        await checks(rig, 5, dropped=1)
        await checks(rig, 1, dropped=2)
    await serve(rig, waiters)
    failures = [r.fields for r in caplog.records if r.getMessage() == "webhook is failing"]
    assert failures == [{"reason": reason}]
    page = await (await rig.admin("/live/state")).text()
    logs = [vars(record) for record in caplog.records]
    assert SECRET not in f"{logs} {(await rig.scrape()).text} {page} {rig.sidecar.config}"


@pytest.mark.parametrize(
    ("notify", "expected"),
    [
        ({"webhook": "https://hooks.slack.com/services/x"}, "slack"),
        ({"webhook": "https://hooks.slack.com.example/services/x"}, "alertmanager"),
        ({"webhook": "http://am.example/prefix/api/v2/alerts"}, "alertmanager_api"),
        ({"webhook": "http://am.example/api/v2/alerts", "format": "slack"}, "slack"),
    ],
)
def test_the_url_chooses_the_format_unless_the_config_does(notify, expected):
    assert format_of(parse_config({"notify": notify}).notify) == expected


@pytest.fixture
def real_alertmanager(tmp_path):
    config = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
    with alertmanager(tmp_path, config) as client:
        yield client


async def test_real_alertmanager_takes_an_alert_and_its_recovery(rig, real_alertmanager):
    # Alertmanager judges by its own clock. Here the alert ends 90 s before that one's
    # present, and is active meanwhile only because it is sent as valid for some minutes.
    began = time.time() - 180
    rig.clock.wall = lambda: began + rig.clock.now() - 1000
    waiters = await start(rig, str(real_alertmanager.base_url.join("/api/v2/alerts")))
    await checks(rig, 5, written=1)
    [alert] = real_alertmanager.get("/api/v2/alerts").json()
    assert (alert["labels"], alert["annotations"]["summary"]) == (BREACH, SUMMARY)
    await serve(rig, waiters)
    await checks(rig, 1, written=2)
    assert real_alertmanager.get("/api/v2/alerts").json() == []


async def test_alertmanagers_api_hears_again_before_it_would_forget(rig, receiver):
    waiters = await start(rig, receiver.url, waiters=4, format="alertmanager_api", repeat=None)
    await checks(rig, 5, written=1)
    await serve(rig, waiters[:1])  # Output, so that this is no stall too.
    await checks(rig, 4, written=2)
    assert [alert["endsAt"] for [alert] in receiver.messages] == [
        rfc3339(WALL_AT_START + sent + 240) for sent in (75, 135)
    ]
