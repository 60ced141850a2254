"""What a run sends: lengths, sharing, freshness, and what the target is asked to do."""

import os.path

import pytest

from sidecar.planning.replay.schedule import ReplayError, Schedule
from sidecar.planning.replay.target import TargetError
from tests.planning.replay.scripted import at_once, call


async def test_lengths_are_calibrated_against_the_engines_own_counts(scripted, session):
    run = await (await session(scripted.url)).run(
        at_once(*(call(input_tokens=n) for n in (64, 4000)))
    )
    assert [each.record.input_tokens for each in run.calls] == [64, 4000]
    assert all(body["ignore_eos"] and body["max_tokens"] == 3 for _, body in scripted.received)
    assert run.warnings == []


async def test_prompts_share_only_what_the_trace_did_and_nothing_between_runs(scripted, session):
    opened = await session(scripted.url)
    shared, other = ((1, 230), (2, 430)), ((1, 230), (3, 430))
    lengths_and_prefixes = {600: shared, 602: shared, 604: other, 330: shared, 608: ()}
    schedule = at_once(*(call(input_tokens=n, prefix=p) for n, p in lengths_and_prefixes.items()))
    await opened.run(schedule)
    by_length = {30 + 2 * len(prompt.split()): prompt for prompt in scripted.prompts}
    await opened.run(schedule)

    def tokens_in_common(*prompts):
        return 30 + 2 * (len(os.path.commonprefix(prompts)) // 4)  # noqa: RUF071

    for length, expected in {602: 430, 604: 230, 330: 330, 608: 30}.items():
        # The next few words may be the same by chance.
        assert 0 <= tokens_in_common(by_length[600], by_length[length]) - expected <= 10
    first, second = scripted.prompts[:5], scripted.prompts[5:]
    assert not {prompt[:32] for prompt in first} & {prompt[:32] for prompt in second}


async def test_output_that_falls_short_is_reported(scripted, session):
    scripted.refuses_ignore_eos = True
    opened = await session(scripted.url)
    assert not opened.calibration.forces_length
    scripted.most_output = 91
    assert (await opened.run(at_once(call(output_tokens=100)))).warnings == []
    scripted.most_output = 89
    run = await opened.run(at_once(call(output_tokens=100, input_tokens=200)))
    assert (run.fidelity.output_ratio, run.fidelity.input_ratio) == (0.89, 1)
    assert "11% fewer output tokens" in run.warnings[0]


async def test_lengths_are_assumed_unless_the_same_model_counted_them(scripted, session):
    opened, jobs = await session(scripted.url), at_once(call()).jobs
    for models, assumed in {("m",): False, ("other",): True, (None,): True}.items():
        conditions = opened.conditions(Schedule(jobs=jobs, counted_by=models), [])
        assert conditions.lengths_assumed is assumed
        assert any("tokenizer" in note for note in conditions.notes) is assumed


async def test_forced_reasoning_is_no_failure_but_a_real_prompts_is(engine, session):
    opened = await session((await engine(reasoning="inline", reasoning_tokens=8)).url)
    [forced] = (await opened.run(at_once(call(output_tokens=4)))).calls
    assert (forced.outcome, forced.record.cause) == ("completed", "reasoning_only")
    assert forced.on_time
    question = {"messages": [{"role": "user", "content": "Hello"}]}
    _, cut_short = await opened.ask(question | {"max_tokens": 4})
    assert cut_short.outcome == "unusable"
    text, record = await opened.ask(question)
    assert record.outcome == "completed"
    assert text.strip()
    assert "think" not in text


async def test_the_model_is_the_traces_or_the_only_one(scripted, session):
    scripted.models = ["a", "b"]
    with pytest.raises(ReplayError, match="offers a, b; choose one with --model"):
        await session(scripted.url)
    opened = await session(scripted.url, schedule=Schedule(jobs=[], counted_by=("gone", "b")))
    assert opened.target.model == "b"


async def test_the_key_comes_from_the_environment(scripted, session):
    scripted.key = "secret"
    with pytest.raises(TargetError, match=r"401.*--api-key-env"):
        await session(scripted.url)
    with pytest.raises(ReplayError, match="not set"):
        await session(scripted.url, key_variable="KEY")
    opened = await session(scripted.url + "/v1", key_variable="KEY", environ={"KEY": "secret\n"})
    assert (await opened.run(at_once(call()))).calls[0].outcome == "completed"


async def test_a_prompt_that_outgrows_the_sockets_buffer_arrives_whole(engine, session):
    opened = await session((await engine(context_tokens=10**7)).url)
    run = await opened.run(at_once(call(input_tokens=2_000_000, class_name="batch")))
    assert run.records[0].input_tokens == 2_000_000
