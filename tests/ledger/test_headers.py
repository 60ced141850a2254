"""Classes, and what a caller can and cannot say about its request."""

import hashlib

import pytest

from tests.rig import has
from tests.scheduling.desk import OVERFLOW
from tests.wire import chat_body

TRUSTED = {"trusted_proxies": ["127.0.0.0/8"]}
RULES = [
    {"class": "batch", "route": "/v1/embeddings"},
    {"class": "batch", "model": "big-*", "stream": False},
    {"class": "long_running", "min_input_tokens": 1000},
    {"class": "batch", "credential_sha256": hashlib.sha256(b"nightly").hexdigest()},
    {"class": "long_running", "headers": {"User-Agent": "agent/*"}},
]


async def served(rig, headers=(), **fields):
    client, call = await rig.chat(headers, **fields)
    call.respond()
    return await rig.record(await client.whole()), client.header("x-sidecar-warning")


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, "interactive"),
        ({"path": "/v1/embeddings"}, "batch"),
        ({"model": "big-1"}, "batch"),
        ({"model": "big-1", "stream": True}, "interactive"),
        ({"messages": [{"content": "word " * 800}]}, "long_running"),
        ({"messages": [{"content": "word " * 790}]}, "interactive"),
        ({"headers": {"Authorization": "Bearer nightly"}}, "batch"),
        ({"headers": {"X-Api-Key": "nightly"}}, "batch"),
        ({"headers": {"Authorization": "Bearer other"}}, "interactive"),
        ({"headers": {"user-agent": "agent/2"}}, "long_running"),
    ],
)
async def test_the_first_rule_that_fits_chooses_the_class(rig, request_, expected):
    await rig.start(class_rules=RULES)
    assert (await served(rig, **request_))[0]["class"] == expected


@pytest.mark.parametrize(
    ("settings", "wanted", "expected", "warning"),
    [
        ({}, "batch", "batch", None),
        ({}, "interactive", "long_running", "only a trusted proxy"),
        ({"trusted_proxies": ["192.0.2.0/24"]}, "interactive", "long_running", "only a trusted"),
        (TRUSTED, "Interactive", "interactive", None),
        (TRUSTED, "gold", "long_running", "use interactive, long_running, batch"),
    ],
)
async def test_only_a_trusted_peer_can_raise_its_class(rig, settings, wanted, expected, warning):
    await rig.start(default_class="long_running", **settings)
    record, given = await served(rig, {"X-Sidecar-Class": wanted})
    assert record["class"] == expected
    assert warning in given if warning else given is None
    assert (await rig.scrape())("incidents_total", kind="ignored_header") == bool(warning)


@pytest.mark.parametrize(
    ("settings", "stamp", "before"),
    [
        (TRUSTED, "t=1699999997.500", 2.5),
        (TRUSTED, "1699999997500", 2.5),
        (TRUSTED, "t=1699999997500000", 2.5),
        (TRUSTED, "t=1700000001", 0),
        (TRUSTED, "t=1", 0),
        (TRUSTED, "nan", 0),
        (TRUSTED, "soon", 0),
        ({}, "t=1699999997.500", 0),
    ],
)
async def test_only_a_trusted_plausible_request_start_moves_submission(
    rig, settings, stamp, before
):
    await rig.start(**settings)
    has((await served(rig, {"X-Request-Start": stamp}))[0], before_s=before, final_s=before)


@pytest.mark.parametrize(
    ("deadline", "seconds"),
    [
        ("250ms", 0.25),
        ("30", 30),
        ("2023-11-14T22:14:20Z", 60),
        ("2023-11-14T23:13:19.5+01:00", -0.5),
        ("2023-11-14T22:14:20", None),
        ("inf", None),
        ("tomorrow", None),
    ],
)
async def test_a_deadline_is_a_duration_or_a_time(rig, deadline, seconds):
    await rig.start()
    record, warning = await served(rig, {"X-Sidecar-Deadline": deadline})
    has(record, deadline_s=seconds, outcome="completed")
    assert (warning is None) is (seconds is not None)


async def test_odd_ids_and_models_are_kept_as_bounded_text(rig):
    await rig.start()
    headers = [("X-Sidecar-Task", b"caf\xe9"), ("X-Sidecar-Tenant", "t" * 5000)]
    record, _ = await served(rig, headers, **chat_body(model='a"\\\n\ud83d'))
    has(record, task="caf?", tenant="t" * 200, model='a"\\\n?')
    assert 'a"\\\n?' in (await rig.scrape()).label_values("model")


BY_RULE = {"class_rules": [{"class": "bulk", "route": "*"}]}
BY_DEFAULT = {"default_class": "bulk"}
LOWER = {"priority": 10}


def leaving(*classes):
    return {"overflow": OVERFLOW | {"data_boundary": {"classes": [*classes], "tenants": "any"}}}


@pytest.mark.parametrize(
    ("settings", "bulk", "other", "allowed"),
    [
        (BY_RULE, {"max_slots": 1}, {}, False),
        (BY_RULE, {"max_slots": 1}, {"max_slots": 1}, False),
        (BY_RULE, {"max_slots": 1}, LOWER, False),
        (BY_RULE, {"max_slots": 1}, LOWER | {"max_slots": 2}, False),
        (BY_RULE, {"max_slots": 2}, LOWER | {"max_slots": 2}, True),
        (BY_RULE | TRUSTED, {"max_slots": 1}, {}, True),
        (BY_RULE, {}, {}, False),
        (BY_RULE, {}, LOWER, True),
        (BY_RULE, {}, LOWER | {"reserved_slots": 1}, False),
        (BY_RULE, {"spare_only": True}, LOWER, False),
        (BY_RULE, {"spare_only": True}, LOWER | {"spare_only": True}, True),
        (BY_RULE | leaving("other"), {}, LOWER, False),
        (BY_RULE | leaving("other", "bulk"), {}, LOWER, True),
        (BY_RULE | {"admission": {"policy": "deadline"}}, {}, LOWER | {"max_wait": "1s"}, False),
        (BY_DEFAULT, {"max_slots": 1}, {}, False),
        (BY_DEFAULT, {"max_slots": 1}, LOWER, False),
        (BY_DEFAULT, {"spare_only": True}, LOWER, False),
        (BY_DEFAULT, {}, {}, True),
        (BY_DEFAULT, {}, LOWER | {"reserved_slots": 1}, True),
    ],
)
async def test_a_header_escapes_no_rule_or_cap(rig, settings, bulk, other, allowed):
    await rig.start(classes={"bulk": bulk, "other": other}, **settings)
    record, warning = await served(rig, {"X-Sidecar-Class": "other"})
    assert record["class"] == ("other" if allowed else "bulk")
    assert warning is None if allowed else "only a trusted proxy can leave bulk" in warning
    assert (await served(rig, {"X-Sidecar-Class": "bulk"}))[1] is None


async def test_a_flood_that_names_an_equal_class_keeps_to_its_slots(rig):
    await rig.start(
        admission={"max_concurrency": 2},
        classes={"bulk": {"priority": 30, "max_slots": 1}},
        class_rules=[{"class": "bulk", "model": "big"}],
    )
    job = {"X-Sidecar-Task": "job"}
    earlier = await rig.call(1, job, 503)
    escape = {"X-Sidecar-Class": "interactive"}
    await rig.chat(escape, model="big")
    # Nor does the class of its task, or of the request that it claims to retry, get it a slot.
    for headers in (escape, job, {"X-Sidecar-Retry-Of": earlier["id"]}):
        await rig.enqueue(headers, model="big")
    has(await rig.call(1, seed=1), class_="interactive", queue_s=0)


async def test_a_lower_class_is_no_way_round_a_pause(rig):
    await rig.start(class_rules=[{"class": "long_running", "model": "big"}])
    rig.sidecar.control.pause("long_running")
    client = await rig.enqueue({"X-Sidecar-Class": "batch"}, model="big")
    has(await rig.call(3, {"X-Sidecar-Class": "batch"}), queue_s=0)
    rig.sidecar.control.resume("long_running")
    (await rig.upstream.next()).respond()
    has(await rig.record(await client.whole()), class_="batch", queue_s=3)
