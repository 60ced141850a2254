"""Real servers' recorded responses, through real sockets, cut at seeded random places."""

import random
from itertools import pairwise

import pytest

from tests.recordings import RECORDINGS
from tests.rig import has

FRAMING = ("content-length", "transfer-encoding", "keep-alive", "connection")


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda recording: recording.name)
async def test_it_passes_byte_for_byte_with_the_right_record(rig, recording):
    # Each is the answer to its request as it was recorded, with nothing added.
    await rig.start(request_usage=False)
    body, seeded = recording.body, random.Random(recording.name)
    headers = [(name, value) for name, value in recording.headers if name.lower() not in FRAMING]
    client = await rig.connect()
    for cuts in (0, 3, 40):
        client.request("POST", recording.path, recording.request_body)
        call = await rig.upstream.next()
        call.start(recording.status, headers)
        edges = sorted({0, len(body), *(seeded.randrange(len(body)) for _ in range(cuts))})
        for start, end in pairwise(edges):
            # Each piece gets through before the next is sent, so it is a read of its own.
            await rig.after(0.01, call, client, body[start:end])
        call.finish()
        await client.whole()
        assert (call.body, client.body) == (recording.request_body, body)
        assert [(k.decode(), v.decode()) for k, v in client.headers][: len(headers)] == headers
        has(await rig.record(client), **recording.expected)
