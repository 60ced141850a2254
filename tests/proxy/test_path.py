"""The path of a plain request stays short."""

import cProfile
import pstats
from pathlib import Path

import sidecar
from sidecar.proxy.delays import Delays, LoopLag
from tests.wire import ANSWER, CHAT, chat_body

REQUESTS = 20
SOURCE = Path(sidecar.__file__).parent


async def test_a_plain_request_passes_through_at_most_25_files(rig):
    await rig.start()
    await rig.ready()
    rig.sidecar._proxy.port.delays = Delays(LoopLag(rig.clock))
    client = await rig.connect()

    async def call(number):
        messages = [{"role": "user", "content": f"{number} words. " * 100}]
        client.request("POST", CHAT, chat_body(messages=messages), {"Authorization": "Bearer k"})
        (await rig.upstream.next()).respond(ANSWER)
        assert (await client.whole()).status == 200

    await call(0)
    with cProfile.Profile() as profile:
        for number in range(REQUESTS):
            await call(number)
    calls = pstats.Stats(profile).stats
    files = {Path(file) for (file, _, _), (count, *_) in calls.items() if count >= REQUESTS / 2}
    own = sorted(str(file.relative_to(SOURCE)) for file in files if file.is_relative_to(SOURCE))
    assert {"proxy/exchange.py", "ledger/verdicts.py", "journal/journal.py"} <= set(own)
    assert len(own) <= 25, own
