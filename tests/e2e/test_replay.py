"""Real engines count synthetic prompts as the trace did."""

import pytest

from sidecar.config import parse_config
from sidecar.planning.replay.schedule import Job, Schedule
from sidecar.planning.replay.session import open_session
from sidecar.planning.replay.target import aimed_at
from tests.planning.replay.scripted import call


async def test_llama_server_sees_the_lengths_and_the_sharing(llama_url):
    shared = ((7, 96),)
    calls = (
        call(input_tokens=120, output_tokens=12, prefix=shared),
        call(input_tokens=130, output_tokens=1, prefix=shared, waits_for=(0,), stream=False),
    )
    schedule = Schedule(jobs=[Job(at=0, calls=calls, task="job")])
    async with open_session(aimed_at(parse_config({}), [llama_url]), journal=None) as session:
        runs = [await session.run(schedule) for _ in range(2)]
    assert (session.target.engine, session.target.model) == ("llamacpp", "smollm2")
    for run in runs:
        first, second = run.records
        assert [(r.input_tokens, r.output_tokens) for r in run.records] == [(120, 12), (130, 1)]
        assert first.outcome == second.outcome == "completed"
        # Only the chat template is left from before.
        assert first.cached_tokens < 32
        assert second.cached_tokens == pytest.approx(96, abs=8)
