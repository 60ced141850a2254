import aiohttp
import openai
import pytest

from sidecar.demo.engine import EngineFaults
from sidecar.demo.engine_faults import FaultInjector
from tests.fake_clock import FakeClock


def victims(injector):
    return [n for n in range(1000) if injector.draw().failure == "error_status"]


def test_a_rate_strikes_that_share_and_the_seed_decides_which():
    injector = FaultInjector(EngineFaults(error_rate=0.2, seed=7))
    struck = victims(injector)
    assert 160 < len(struck) < 240
    assert victims(FaultInjector(EngineFaults(error_rate=0.2, seed=8))) != struck
    injector.change({"seed": 7, "cut_rate": 0.5})
    assert victims(injector) == struck


async def test_an_error_status_for_the_next_requests_only(serve):
    served = await serve(faults=EngineFaults(error_next=2, error_status=429))
    for _ in range(2):
        with pytest.raises(openai.RateLimitError):
            await served.chat()
    await served.chat()
    assert [(truth.status, truth.ending) for truth in served.engine.truth] == [
        (429, "error_status"),
        (429, "error_status"),
        (200, "completed"),
    ]


@pytest.mark.parametrize(
    ("fault", "raised"), [("error_event", openai.APIError), ("cut", openai.APIConnectionError)]
)
@pytest.mark.parametrize(("after", "max_tokens", "tokens"), [(3, 9, 3), (0, 9, 0), (3, 2, 1)])
async def test_a_stream_fails_inside_a_200(serve, fault, raised, after, max_tokens, tokens):
    served = await serve(faults=EngineFaults(**{f"{fault}_rate": 1}, fail_after_tokens=after))
    stream = await served.chat(stream=True, max_tokens=max_tokens)
    for _ in range(tokens and 1 + tokens):  # the role frame comes with the first token
        await anext(stream)
    with pytest.raises(openai.APIError) as caught:
        await anext(stream)
    assert caught.type is raised
    truth = served.engine.truth["r"]
    assert (truth.status, truth.ending, truth.output_tokens) == (200, fault, tokens)


async def test_without_a_stream_an_error_event_is_a_500_and_a_cut_breaks_the_body(serve):
    served = await serve(faults=EngineFaults(error_event_rate=1))
    with pytest.raises(openai.InternalServerError):
        await served.chat()
    served.engine.set_faults(error_event_rate=0, cut_rate=1)
    response = await served.http.post("/v1/completions", json={"prompt": "hi"})
    assert response.status == 200
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()


async def test_freeze_and_slowdown_reach_a_running_stream_and_health_stays_200(serve):
    clock = FakeClock()
    served = await serve(clock, step_s=1)
    stream = await served.chat(stream=True)
    truth = served.engine.truth["r"]
    clock.advance(1.5)
    assert truth.output_tokens == 2

    await served.http.post("/simulated/faults", json={"freeze_rate": 1})
    clock.advance(100)
    assert truth.output_tokens == 2
    assert (await served.http.get("/health")).status == 200

    await served.http.post("/simulated/faults", json={"freeze_rate": 0, "slowdown_rate": 1})
    clock.advance(8)
    assert truth.output_tokens == 4

    await served.http.delete("/simulated/faults")
    clock.advance(28)
    assert [chunk async for chunk in stream][-1].choices[0].finish_reason == "stop"


async def test_a_full_queue_is_a_503_until_slots_are_added(serve):
    served = await serve(faults=EngineFaults(freeze_rate=1), slots=1, max_queue=1)
    held = [await served.chat(name, stream=True) for name in "ab"]
    with pytest.raises(openai.InternalServerError, match="currently busy") as caught:
        await served.chat(stream=True)
    assert (caught.value.status_code, served.engine.truth["r"].ending) == (503, "queue_full")

    response = await served.http.post("/simulated/settings", json={"slots": 2})
    assert (await response.json())["slots"] == 2
    held.append(await served.chat(stream=True))
    assert (served.engine.running, served.engine.waiting) == (2, 1)
    for stream in held:
        await stream.close()
