"""Who a request is from, and what each team comes to."""

import asyncio
import hashlib
import json
import re

import pytest

from sidecar.config import ConfigError, parse_config
from tests.rig import Rig, has
from tests.wire import DONE, delta


def key(secret):
    return {"Authorization": f"Bearer {secret}"}


def sha(secret):
    return hashlib.sha256(secret.encode()).hexdigest()


async def teams(rig):
    return (await (await rig.admin("/api/teams", headers=key("t0ken"))).json())["teams"]


async def test_each_accepted_credential_is_a_team_in_whichever_header_it_comes(rig):
    await rig.start()
    first = (await rig.call(2, key("sk-a")))["team"]
    assert re.fullmatch("key-[0-9a-f]{8}", first)
    assert (await rig.call(1, {"x-api-key": "sk-a", "X-Sidecar-Tenant": "t"}))["team"] == first
    second = (await rig.call(1, key("sk-b")))["team"]
    assert second not in (first, "other")
    has(await rig.call(), team="anonymous")
    has(await rig.call(0, key("sk-wrong"), status=401), team="other")
    found = await teams(rig)
    assert found.keys() == {first, second, "anonymous", "other", "nobody"}
    has(found[first], requests=2, input_tokens=6, output_tokens=2, slot_s=3, met=2)
    has(found[first], on_time_share=1, cost=None)
    has(found["other"], requests=1, on_time_share=None)
    scrape = await rig.scrape()
    assert scrape("team_requests_total", team=first) == 2
    assert scrape("team_slot_seconds_total", team=first) == 3
    assert scrape("team_verdicts_total", team=first, verdict="met") == 2
    assert scrape("team_tokens_total", team=first, type="input") == 6


async def test_no_key_and_no_unkeyed_hash_of_one_is_kept_or_shown(rig, tmp_path):
    named = {"chat": {"credential_sha256": sha("sk-named")}}
    await rig.start(teams=named, journal=str(tmp_path / "j.db"))
    for secret in ("sk-named", "sk-unnamed"):
        await rig.call(1, key(secret))
    paths = ("/metrics", "/api/teams", "/api/requests", "/api/queue", "/live/state")
    shown = [await (await rig.admin(path)).text() for path in paths]
    await rig.sidecar.stop()
    rig.sidecar = None
    shown.append((tmp_path / "j.db").read_bytes().decode("latin-1"))
    assert '"team":"chat"' in shown[-1]
    for secret in ("sk-named", "sk-unnamed"):
        assert not any(secret in text or sha(secret)[:8] in text for text in shown)


async def test_a_thousand_refused_keys_take_no_label(rig):
    await rig.start(limits={"max_teams": 2})
    early = (await rig.call(0, key("early")))["team"]
    client = await rig.connect()
    for number in range(1000):
        client.request("POST", "/v1/chat/completions", {"messages": []}, key(f"junk{number}"))
        (await rig.upstream.next()).respond({"error": "no"}, 401)
        await client.whole()
    late = (await rig.call(0, key("late")))["team"]
    found = await teams(rig)
    assert found.keys() == {early, late, "other", "nobody"}
    has(found["other"], requests=1000)


@pytest.mark.parametrize("uses", [1, 2])
async def test_on_an_engine_that_takes_any_key_junk_gives_way_to_a_real_team(rig, uses):
    await rig.start(limits={"max_teams": 3})

    async def names(secret, times):
        return [(await rig.call(1, key(secret)))["team"] for _ in range(times)]

    real = await names("real", 3)
    junk = [(await names(f"junk{number}", uses))[-1] for number in range(30)]
    assert set(junk[2:]) == {"other"}
    *before, later = await names("later", 4 * uses)
    assert set(before) == {"other"}
    found = await teams(rig)
    assert found.keys() - junk[:2] == {real[0], later, "other", "nobody"}
    assert sum(team["requests"] for team in found.values()) == 3 + 34 * uses


async def test_junk_keys_that_keep_coming_push_out_no_team_that_came_before_them(rig):
    await rig.start(limits={"max_teams": 4})
    real = {(await rig.call(1, key(secret)))["team"] for secret in ("chat", "rag")}
    for number, uses in enumerate([1, 1, 4, 4, 16, 16]):
        for _ in range(uses):
            last = (await rig.call(0.2, key(f"junk{number}")))["team"]
    assert (await teams(rig)).keys() > real | {last} != real | {"other"}


async def test_one_stream_is_one_use_of_its_key(rig):
    await rig.start(limits={"max_teams": 1})
    first = (await rig.call(1, key("first")))["team"]
    await teams(rig)
    for _ in range(3):
        client, call = await rig.open_stream(key("second"))
        for part in ({"role": "assistant"}, {"reasoning": "Hm"}, {"content": "Hi"}):
            await rig.after(1, call, client, delta(**part))
        call.finish(delta("stop"), DONE)
        has(await rig.record(await client.whole()), team="other")
    assert first in await teams(rig)


async def test_a_key_that_was_not_used_for_long_gives_up_its_label(rig, monkeypatch):
    monkeypatch.setattr("sidecar.ledger.teams._DISUSED_AFTER", 20)
    await rig.start(limits={"max_teams": 1})
    for _ in range(2):
        await rig.call(1, key("old"))
    old = (await rig.call(1, key("old")))["team"]
    assert {(await rig.call(1, key("new")))["team"] for _ in range(4)} == {"other"}
    rig.clock.advance(20)
    assert [(await rig.call(1, key("new")))["team"] for _ in range(4)][-1] not in (old, "other")


async def test_config_names_a_team_and_gives_it_a_class_that_it_cannot_leave(rig):
    settings = {"rag": {"credential_sha256": [sha("a"), sha("b").upper()], "class": "batch"}}
    await rig.start(teams=settings, class_rules=[{"class": "long_running", "stream": False}])
    has(await rig.call(0, key("a")), team="rag", class_="batch")
    has(await rig.call(0, key("b") | {"X-Sidecar-Class": "interactive"}), class_="batch")
    has(await rig.call(0, key("b"), status=401), team="rag")
    has(await rig.call(0, key("c")), class_="long_running")


@pytest.mark.parametrize(("proxy", "team"), [("127.0.0.1", "rag"), ("10.0.0.1", "gateway")])
async def test_a_header_names_a_team_only_from_a_trusted_proxy(rig, proxy, team):
    settings = {"gateway": {"credential_sha256": sha("g")}, "rag": {"headers": {"X-Team": "rag"}}}
    await rig.start(teams=settings, trusted_proxies=[proxy])
    has(await rig.call(0, key("g")), team="gateway")
    has(await rig.call(0, key("g") | {"x-team": "rag"}), team=team)
    has(await rig.call(0, key("g") | {"x-team": "else"}), team="gateway")


async def test_a_reload_names_a_key_that_is_in_use(rig):
    await rig.start()
    assert (await rig.call(0, key("a")))["team"].startswith("key-")
    rig.reload(teams={"chat": {"credential_sha256": sha("a")}})
    has(await rig.call(0, key("a")), team="chat")


@pytest.mark.parametrize(
    ("environ", "folders"),
    [({}, ("same", "same")), ({"SIDECAR_FLEET_KEY": "k" * 32}, ("one", "two"))],
    ids=["restart", "fleet"],
)
async def test_a_key_has_one_name_after_a_restart_and_on_every_replica(tmp_path, environ, folders):
    names = set()
    for folder in folders:
        rig = await Rig(tmp_path / folder).start(environ, journal=None)
        names.add((await rig.call(0, key("a")))["team"])
        await rig.close()
    assert len(names) == 1


async def test_a_miss_counts_for_its_team_while_the_request_still_waits(rig):
    await rig.start()
    name = (await rig.call(0, key("a")))["team"]
    await rig.open_stream(key("a"))
    rig.clock.advance(11)
    has((await teams(rig))[name], met=1, missed=1, on_time_share=0.5)


async def test_a_miss_of_a_new_key_counts_under_the_name_that_its_record_gets(rig):
    await rig.start(classes={"interactive": {"targets": {"completion": "5s"}}})
    name = (await rig.call(8, key("a")))["team"]
    found = await teams(rig)
    has(found[name], missed=1)
    assert "other" not in found


async def test_the_cost_of_a_busy_upstream_is_shared_by_those_in_it(rig):
    await rig.start(prices={"currency": "EUR", "as_of": "2026-01-01", "gpu_hour": 3600})
    (a, call_a), (b, call_b) = await rig.chat(key("a")), await rig.chat(key("b"))
    rig.clock.advance(2)
    for client, call in ((a, call_a), (b, call_b)):
        call.respond()
        await client.whole()
    await rig.call(3, key("a"))
    first, second, _ = [record["team"] for record in await rig.records()]
    document = json.loads(await (await rig.admin("/api/teams")).text())
    costs = sorted(document["teams"][name]["cost"] for name in (first, second))
    assert (document["currency"], costs) == ("EUR", pytest.approx([1, 4]))
    assert (await rig.scrape())("team_cost_total", currency="EUR") == pytest.approx(5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"a": {}}, "needs credential_sha256 or headers"),
        ({"a": {"credential_sha256": "sk-secret"}}, "expected 64 hex digits"),
        ({"Nobody": {"credential_sha256": sha("a")}}, "by itself"),
        ({"a b": {"credential_sha256": sha("a")}}, "name a team with"),
        ({"a": {"credential_sha256": sha("a"), "class": "bulk"}}, "no class 'bulk'"),
        ({"a": {"credential_sha256": sha("a"), "weight": 0}}, "at least"),
        ({"a": {"headers": {"X-Team": "a"}}}, "trusted_proxies"),
        ({name: {"credential_sha256": sha("a")} for name in "ab"}, "'a''s already"),
    ],
)
def test_a_bad_team_is_refused_with_its_cause(settings, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        parse_config({"teams": settings})
    assert "sk-secret" not in str(refusal.value)


@pytest.mark.parametrize("named", [False, True])
async def test_under_a_limit_of_two_a_quiet_key_waits_less_than_two_service_times(rig, named):
    """With a team named, making up a key for each request gains the flood nothing."""
    settings = {"chat": {"credential_sha256": sha("quiet")}} if named else {}
    await rig.start(admission={"max_concurrency": 2}, teams=settings)
    await rig.ready()
    running = [(await rig.chat(key("flood")))[1] for _ in range(2)]
    for number in range(20):
        await rig.enqueue(key(f"flood{number}" if named else "flood"))
    quiet = await rig.enqueue(key("quiet"))
    for _ in range(2):
        rig.clock.advance(1)
        for call in running:
            call.respond()
        running = [await rig.upstream.next() for _ in running]
    has(await rig.record(await asyncio.wait_for(quiet.whole(), 10)), queue_s=1)
