"""Requests that nothing is wrong with. Each is owed exactly the bytes that it asked for."""

import asyncio
import contextlib
import gzip
import json

from tests.faults.visit import TOKEN
from tests.wire import ANSWER, DONE, JSON, SSE, delta, usage

USAGE = usage(3, 9)


def answer(visit):
    """Unlike any other, so that bytes which reach the wrong client show."""
    words = (f"{visit.note.tag}é{n}" for n in range(visit.random.randint(1, 40)))
    return b"".join([*(delta(content=word) for word in words), delta("stop"), USAGE, DONE])


async def send_in_pieces(visit, call, body):
    cuts = sorted(visit.random.choices(range(len(body)), k=visit.random.randint(0, 8)))
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        call.send(body[start:end])
        await asyncio.sleep(visit.random.uniform(0, 0.01))
    call.finish()


async def is_served(visit, call=None):
    visit.expect("completed")
    call, body = call or await visit.called(), answer(visit)
    call.start()
    await send_in_pieces(visit, call, body)
    await visit.receives(body if visit.asks_for_usage else body.replace(USAGE, b""))


async def stream(visit):
    await visit.ask(padding=visit.random.choice((0, 0, 1000, 200_000)))
    await is_served(visit)


async def stream_without_usage(visit):
    visit.asks_for_usage = False
    await stream(visit)


async def compressed_stream(visit):
    visit.expect("completed")
    await visit.ask()
    call, body = await visit.called(), gzip.compress(answer(visit))
    call.start(headers=[*SSE, ("Content-Encoding", "gzip")])
    await send_in_pieces(visit, call, body)
    await visit.receives(body)


async def whole_answer(visit):
    visit.expect("completed")
    await visit.ask(stream=False)
    body = json.dumps(ANSWER | {"id": visit.note.tag}).encode()
    (await visit.called()).respond(body, headers=JSON)
    await visit.receives(body)


async def finish(visit, call):
    """The rest of a stream that `Visit.streaming` began."""
    visit.expect("completed")
    body = answer(visit)
    await send_in_pieces(visit, call, body)
    await visit.receives(TOKEN + body)


@contextlib.asynccontextmanager
async def streams_across(stage, count=3):
    """They begin before the block and end after it, so they live through whatever it does."""
    with contextlib.ExitStack() as stack:
        visits = [stack.enter_context(stage.visit("healthy long stream", n)) for n in range(count)]
        calls = [await visit.streaming() for visit in visits]
        yield
        await asyncio.gather(*map(finish, visits, calls))


async def one(stage):
    await stage.play("healthy stream", stream)


SCRIPTS = {
    "healthy stream": stream,
    "healthy stream without usage": stream_without_usage,
    "healthy compressed stream": compressed_stream,
    "healthy whole answer": whole_answer,
}
