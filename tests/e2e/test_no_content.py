"""Markers planted in everything that a caller or an engine says must come out nowhere."""

import asyncio
import logging
from itertools import chain

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from sidecar.logs import JsonFormatter
from tests.telemetry.otel.collector import Collector
from tests.wire import CHAT, DONE, chat_body, delta, event

SECRET = "zq7secret"
PERSON = "zq7person"
HEADERS = {
    "Authorization": f"Bearer {SECRET}",
    "X-Api-Key": SECRET,
    "Cookie": f"session={SECRET}",
    "Idempotency-Key": SECRET,
    "X-Sidecar-Deadline": SECRET,
    "X-Sidecar-Class": SECRET,
    "X-Sidecar-Task": PERSON,
    "X-Sidecar-Tenant": PERSON,
}
TOOL_CALL = [{"index": 0, "function": {"name": SECRET, "arguments": f'{{"a": "{SECRET}"}}'}}]


def refuse(call):
    call.respond({"error": {"message": SECRET, "code": SECRET}}, 400)


REPLIES = (
    lambda call: call.stream(delta(reasoning=SECRET), delta("stop", content=SECRET), DONE),
    lambda call: call.stream(delta("tool_calls", tool_calls=TOOL_CALL), DONE),
    lambda call: call.stream(event({"error": {"message": SECRET, "type": SECRET}})),
    lambda call: call.stream(f"data: {{{SECRET}\n\n".encode()),
    refuse,
    lambda call: call.end.write(f"{SECRET}\r\n\r\n".encode()),
)


async def send_everything(rig):
    body = chat_body(stream=True, user=PERSON, messages=[{"role": "user", "content": SECRET * 99}])
    for path in (f"{CHAT}?key={SECRET}", f"/rag/{SECRET}", f"/files/{SECRET}"):
        for reply in REPLIES:
            client = await rig.send("POST", path, body, HEADERS)
            reply(call := await rig.upstream.next())
            if reply is refuse and b"include_usage" in call.body:  # It goes again without that.
                reply(await rig.upstream.next())
            await client.whole()
    client = await rig.send("POST", CHAT, SECRET.encode(), HEADERS)
    (await rig.upstream.next()).respond(SECRET.encode(), 500)
    await client.whole()


async def test_no_marker_reaches_a_metric_span_log_record_or_the_journal(
    rig, tmp_path, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG, "sidecar")
    await rig.upstream.start()
    with Collector() as collector:
        for name, value in collector.environ().items():
            monkeypatch.setenv(name, value)
        await rig.start(
            collector.environ(),
            upstreams=[{"url": rig.upstream.url.replace("//", f"//user:{SECRET}@")}],
            routes=[{"path": "/rag/*", "dialect": "opaque"}],
            log={"requests": True},
        )
        await send_everything(rig)
        records = await rig.records()
        scraped = await rig.admin("/metrics", headers={"Accept": "application/openmetrics-text"})
        metrics = await scraped.text()
        await rig.sidecar.stop()
    stored = chain(tmp_path.rglob("*.db*"), tmp_path.rglob("*.sqlite"))
    files = await asyncio.to_thread(lambda: [file.read_bytes() for file in stored])
    outputs = {
        "metrics": metrics.encode(),
        "otlp": collector.everything(),
        "log": "".join(map(JsonFormatter().format, caplog.records)).encode(),
        "journal": b"".join(files),
    }
    assert len(records) == 13
    assert SECRET not in str(records)
    for name, output in outputs.items():
        assert b"interactive" in output, f"nothing reached the {name}"
        assert b"zq7" not in output, name
    families = text_string_to_metric_families(metrics)
    exemplars = {s.exemplar.labels["trace_id"] for f in families for s in f.samples if s.exemplar}
    assert set() < exemplars <= {span.trace_id for span in collector.requests()}
