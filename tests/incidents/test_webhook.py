"""What the webhook is sent, in each format, and what happens when it fails."""

import logging
import socket
import time

import pytest

from sidecar.config import parse_config
from sidecar.record import rfc3339
from sidecar.telemetry.notify.formats import format_of
from tests.alerts.servers import alertmanager
from tests.incidents.service import SECRET, USUAL
from tests.wire import until

SUMMARY = (
    "The engine at engine answered 20 of the last 20 requests with an error."
    " 20 requests failed (class interactive; teams chat, rag)."
)


async def fail(service, headers=(), **notify):
    """An incident opens in its last second."""
    await service.start(notify=notify)
    service.status = 500
    await service.run(10, *USUAL, headers=headers)


async def recover(service):
    service.status = 200
    await service.run(35, *USUAL)


async def counted(service, written=0, dropped=0):
    notifier = service.rig.sidecar._notifier
    await until(lambda: notifier._written + notifier._dropped >= written + dropped)
    scrape = await service.rig.scrape()
    totals = [scrape(f"exporter_{k}_total", exporter="webhook") for k in ("written", "dropped")]
    assert totals == [written, dropped]


async def test_an_incident_and_its_end_in_alertmanagers_format(service):
    await fail(service)
    await service.messages()
    await recover(service)
    (incident,), (fired, resolved) = await service.incidents(), await service.messages()
    assert (fired["version"], fired["status"], resolved["status"]) == ("4", "firing", "resolved")
    assert fired["groupKey"] == resolved["groupKey"]
    [alert], [over] = fired["alerts"], resolved["alerts"]
    assert alert["labels"] == fired["commonLabels"]
    assert alert["labels"] == {
        "alertname": "LLMIncident",
        "incident": incident["id"],
        "instance": "box",
        "job": "llm-sidecar",
        "severity": "critical",
    }
    assert alert["annotations"]["summary"] == f"engine_errors: {SUMMARY}"
    assert (alert["startsAt"], over["endsAt"]) == (incident["started_at"], incident["ended_at"])


@pytest.mark.parametrize(
    ("speed", "labels"),
    [
        (0, {"alertname": "LLMEngineStalled", "upstream": "engine"}),
        (0.2, {"alertname": "LLMWaitTargetBreached", "class": "interactive"}),
    ],
)
async def test_the_released_alert_names_are_kept(service, speed, labels):
    await service.start()
    await service.run(20, *USUAL)
    service.speed = speed
    await service.run(40, *USUAL)
    assert (await service.messages())[0]["commonLabels"].items() >= labels.items()


async def test_slack_gets_no_text_from_a_client_and_no_mention_from_the_config(service):
    headers = {f"X-Sidecar-{name}": "<!channel> CANARY" for name in ("Task", "Tenant", "Class")}
    await fail(service, headers, format="slack", instance="<!here> & co")
    await service.messages()
    await recover(service)
    (incident,), (fired, resolved) = await service.incidents(), await service.messages()
    assert fired["text"].split("\n") == [
        ":red_circle: *engine_errors* on &lt;!here&gt; &amp; co",
        SUMMARY,
        incident["action"],
        f"LLMIncident: `sidecar explain {incident['id']}`",
    ]
    assert resolved["text"].startswith(":white_check_mark: *Resolved: engine_errors* on &lt;!here")


@pytest.mark.parametrize(("repeat", "written"), [("30s", 2), (None, 1)])
async def test_it_reminds_only_as_often_as_asked(service, repeat, written):
    await fail(service, repeat=repeat)
    await counted(service, written=1)
    await service.run(25, *USUAL)
    await counted(service, written=1)
    await service.run(5, *USUAL)
    await counted(service, written=written)


@pytest.mark.parametrize("status", [500, 302])
async def test_a_refused_message_is_sent_again(service, receiver, status):
    receiver.status = status
    await fail(service)
    await counted(service, dropped=1)
    assert (await service.rig.scrape())("exporter_up", exporter="webhook") == 0
    receiver.status = 200
    await service.run(15, *USUAL)
    await counted(service, written=1, dropped=1)
    assert (await service.rig.scrape())("exporter_up", exporter="webhook") == 1
    assert len({message["groupKey"] for message in receiver.messages}) == 1


async def test_a_silent_receiver_delays_no_request_and_is_given_up_on(service, receiver):
    receiver.answering.clear()
    await fail(service)
    await until(lambda: receiver.messages)
    service.status = 200
    await service.run(11, *USUAL)
    assert (await service.get("/api/requests?outcome=completed"))["requests"]
    await counted(service, dropped=1)


@pytest.mark.parametrize("reason", ["no connection", "TLS failed", "status 404"])
async def test_a_dead_receiver_is_counted_and_logged_once_without_its_url(
    service, receiver, caplog, reason
):
    caplog.set_level(logging.DEBUG)
    receiver.status, rig = 404, service.rig
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = {
            "no connection": f"http://me:{SECRET}@127.0.0.1:{deaf.getsockname()[1]}/{SECRET}",
            "TLS failed": receiver.url.replace("http:", "https:"),
            "status 404": receiver.url,
        }[reason]
        await fail(service, webhook=url)
        await counted(service, dropped=1)
        await service.run(15, *USUAL)
        await counted(service, dropped=2)
    failures = [r.fields for r in caplog.records if r.getMessage() == "webhook is failing"]
    assert failures == [{"reason": reason}]
    page, logs = await service.get("/live/state"), [vars(record) for record in caplog.records]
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


async def test_real_alertmanager_takes_an_alert_and_its_recovery(service, real_alertmanager):
    # Alertmanager judges by its own clock. Here the incident ends before that one's present, and
    # is active meanwhile only because it is sent as valid for some minutes.
    began, clock = time.time() - 180, service.rig.clock
    clock.wall = lambda: began + clock.now() - 1000
    await fail(service, webhook=str(real_alertmanager.base_url.join("/api/v2/alerts")))
    await counted(service, written=1)
    [alert] = real_alertmanager.get("/api/v2/alerts").json()
    assert alert["annotations"]["summary"] == f"engine_errors: {SUMMARY}"
    await recover(service)
    await counted(service, written=2)
    assert real_alertmanager.get("/api/v2/alerts").json() == []


async def test_alertmanagers_api_hears_again_before_it_would_forget(service, receiver):
    await fail(service, format="alertmanager_api", repeat=None)
    await counted(service, written=1)
    sent_at = service.rig.clock.wall()
    await service.run(60, "chat")
    await counted(service, written=2)
    ends = [alert["endsAt"] for [alert] in receiver.messages]
    assert ends == [rfc3339(sent_at + later + 240) for later in (0, 60)]
