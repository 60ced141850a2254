"""Two sidecars in one process, with each step held and released by the test."""

import asyncio
import os
import socket

import pytest

from sidecar.app import StartError
from sidecar.journal.reader import JournalReader
from sidecar.replacement import messages
from tests.proxy.test_passthrough import pki  # noqa: F401
from tests.rig import WITH_TOKEN, has
from tests.wire import CHAT, DONE, chat_body, delta, until

ONE = {"admission": {"max_concurrency": 1}}
END = delta("stop", content="Hi"), DONE


def journal(tmp_path):
    (file,) = (tmp_path / "state/journals").glob("*.db")
    with JournalReader(file) as reader:
        return {record.id: record.outcome for record in reader.records()}


async def ask_again(rig, client):
    again = client.request("POST", CHAT, chat_body())
    (await rig.upstream.next()).respond()
    return await again.whole()


async def test_connections_go_on_in_the_new_one_and_the_old_one_ends(rig, replace, tmp_path):
    await rig.start()
    idle, call = await rig.chat()
    call.respond()
    first = (await idle.whole()).id
    unused = await rig.connect()
    streaming, stream = await rig.open_stream()
    running = streaming.id

    old = await replace()
    later = [(await ask_again(rig, client)).id for client in (idle, unused)]
    assert (await rig.admin("/readyz")).status == 200
    await until(lambda: journal(tmp_path).keys() == {first, running, *later})
    assert journal(tmp_path)[running] is None
    assert not old.stopped.done()

    stream.finish(*END)
    assert (await streaming.whole()).body == b"".join(END)
    await until(old.stopped.done)
    later.append((await ask_again(rig, streaming)).id)
    assert [record.id for record, _ in rig.sidecar.tracker.recent] == later
    await rig.sidecar.stop()
    assert journal(tmp_path) == dict.fromkeys([first, running, *later], "completed")


async def test_a_request_that_is_half_sent_is_served_within_the_limit(rig, replace):
    await rig.start(**ONE)
    slow = await rig.connect()
    slow.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\n")
    await until(lambda: rig.proxy_connections() and rig.proxy_connections()[0].last_read_at)
    await replace()
    _, running = await rig.chat()
    slow.write(b'Content-Length: 13\r\n\r\n{"model":"m"}')
    await until(lambda: rig.sidecar.scheduler.queued)
    running.respond()
    (await rig.upstream.next()).respond()
    assert b"200" in await slow.reader.readline()


@pytest.mark.parametrize("replacements", [1, 3])
async def test_they_keep_one_limit_and_one_order(rig, replace, replacements, tmp_path):
    await rig.start(**ONE)
    first, call = await rig.chat(user="running")
    clients = [first, await rig.enqueue({"X-Sidecar-Class": "batch"}, user="batch")]
    for number in range(replacements):
        clients.append(await rig.enqueue(user=str(number)))
        await replace()
        rig.clock.advance(0.1)
    clients.append(await rig.enqueue(user="new"))
    order = []
    for waiting in range(len(clients) - 1, 0, -1):
        assert (rig.sidecar.scheduler.queued, rig.upstream.calls.qsize()) == (waiting, 0)
        call.respond()
        call = await rig.upstream.next()
        order.append(call.json()["user"])
    call.respond()
    assert order == [*map(str, range(replacements)), "new", "batch"]
    ids = [(await client.whole()).id for client in clients]
    await rig.sidecar.stop()
    assert journal(tmp_path) == dict.fromkeys(ids, "completed")


async def test_a_new_limit_counts_what_ran_with_none(rig, replace):
    await rig.start()
    _, call = await rig.chat()
    await replace(**ONE)
    waiting = await rig.enqueue()
    call.respond()
    (await rig.upstream.next()).respond()
    assert (await waiting.whole()).status == 200


async def test_a_caller_that_leaves_the_old_ones_queue_leaves_the_new_ones(rig, replace):
    await rig.start(**ONE)
    _, call = await rig.chat()
    waiting = await rig.enqueue()
    await replace()
    assert rig.sidecar.scheduler.queued == 1
    waiting.reset()
    await until(lambda: not rig.sidecar.scheduler.queued)
    call.respond()


async def test_the_new_ones_refusal_reaches_a_caller_of_the_old_one(rig, replace):
    await rig.start(**ONE)
    _, call = await rig.chat()
    waiting = await rig.enqueue()
    await replace(admission={"max_concurrency": 1, "max_wait": "10s"})
    rig.clock.advance(11)
    assert (await waiting.whole()).status == 429
    call.respond()


async def test_the_old_queue_does_not_wait_for_an_upstream_that_was_dropped(rig, replace):
    await rig.start(**ONE)
    running, call = await rig.chat()
    waiting, other = await rig.enqueue(), await rig.another_server()
    await replace(upstreams=[{"url": other.url}])
    (await other.next()).respond()
    assert (await waiting.whole()).status == 200
    call.respond()
    assert (await running.whole()).status == 200


async def test_the_old_one_finishes_alone_if_the_new_one_goes(rig, replace, tmp_path):
    await rig.start(**ONE)
    running, call = await rig.chat()
    waiting = await rig.enqueue()
    old = await replace()
    rig.sidecar.hurry()
    await rig.sidecar.stop()
    call.respond()
    (await rig.upstream.next()).respond()
    ids = [(await each.whole()).id for each in (running, waiting)]
    rig.clock.advance(10)
    await until(old.stopped.done)
    assert journal(tmp_path) == dict.fromkeys(ids, "completed")


async def test_one_that_is_draining_can_be_replaced(rig, replace):
    await rig.start()
    streaming, stream = await rig.open_stream()
    stopping = asyncio.create_task(rig.sidecar.stop())
    await until(lambda: rig.sidecar._stopping)
    await replace()
    has(await rig.call(), outcome="completed")
    stream.finish(*END)
    assert (await streaming.whole()).body == b"".join(END)
    await stopping


async def test_the_teams_totals_include_what_the_old_one_finishes(rig, replace):
    await rig.start(WITH_TOKEN)
    await rig.call()
    client, call = await rig.chat()
    old = await replace()
    await rig.call()
    call.respond()
    await client.whole()
    await until(old.stopped.done)
    await until(lambda: not rig.sidecar._proxy.has_predecessor)
    assert rig.sidecar._teams.so_far().teams["anonymous"].requests == 3


async def test_a_tls_connection_is_told_to_close_or_closed_once_unused(rig, replace, pki, tmp_path):  # noqa: F811
    await rig.start(tls=dict.fromkeys(["cert_file", "key_file"], tmp_path / "server.pem"))
    used, unused = await rig.connect(pki[1]), await rig.connect(pki[1])
    old = await replace()
    answer = await ask_again(rig, used)
    assert (answer.status, answer.header("connection")) == (200, "close")
    assert not old.stopped.done()
    rig.clock.advance(10)
    assert await unused.reader.read() == b""
    await until(old.stopped.done)


async def refused(rig, replace, reason, **changes):
    old = rig.sidecar
    client, call = await rig.chat()
    with pytest.raises(StartError, match=reason):
        await replace(**changes)
    call.respond()
    await client.whole()
    assert (await ask_again(rig, client)).status == 200
    has(await rig.call(), outcome="completed")
    assert old.handover.successor is None


async def test_one_that_cannot_listen_leaves_the_old_one_as_it_was(rig, replace):
    await rig.start()
    taken = (await rig.another_server()).url.removeprefix("http://")
    await refused(rig, replace, "cannot listen", admin_listen=taken)
    await replace(admin_listen="127.0.0.1:0")
    assert (await rig.admin("/readyz")).status == 200


async def test_one_whose_new_upstream_does_not_answer_leaves_it_too(rig, replace):
    await (await rig.start()).ready()
    (gone := await rig.another_server()).stop()
    await refused(rig, replace, "is not ready", upstreams=[{"url": gone.url}])


async def test_one_that_cannot_write_its_journal_leaves_it_too(rig, replace, tmp_path):
    await rig.start()
    (tmp_path / "file").touch()
    await refused(rig, replace, "cannot write the journal", journal=str(tmp_path / "file/j.db"))


async def test_a_release_that_speaks_otherwise_is_told_to_restart(rig, replace, monkeypatch):
    await rig.start()
    offer = messages.Offer
    monkeypatch.setattr(
        "sidecar.replacement.handover.Offer", lambda **fields: offer(**fields | {"version": 0})
    )
    await refused(rig, replace, "needs a restart")


async def test_another_users_sidecar_is_not_taken_over(rig, replace, monkeypatch):
    await rig.start()
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    await refused(rig, replace, "another user")


async def test_another_user_is_sent_nothing(rig, monkeypatch):
    await rig.start()
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    address = f"\0llm-slo-sidecar {rig.sidecar.url.removeprefix('http://')}"
    with socket.socket(socket.AF_UNIX) as other:
        other.connect(address)
        other.settimeout(10)
        assert await asyncio.to_thread(other.recv, 99) == b""
