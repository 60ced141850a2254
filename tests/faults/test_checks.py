"""Each check can fail. The violation is real wherever a working sidecar can be made to show it."""

import contextlib
from dataclasses import replace

import msgspec

from tests.faults import checks, healthy
from tests.faults.child import Scrape
from tests.faults.run import come_to_rest, remains_of, warm_up
from tests.faults.stage import NEEDS_LINUX, Setup, Stage
from tests.faults.visit import TOKEN
from tests.journal.feed import sql
from tests.wire import DONE, delta

pytestmark = NEEDS_LINUX


async def test_every_check_catches_what_is_planted(tmp_path):
    caught = set()

    def catches(check, seen, words):
        assert words in "\n".join(check(seen))
        caught.add(check)

    async with Stage(tmp_path, Setup(seed=0)).opened() as stage:
        baseline = await warm_up(stage)
        rest, remains = await come_to_rest(stage, baseline), remains_of(stage, 0, 1000)
        assert not checks.violations(checks.OF_REST, rest)
        assert not checks.violations(checks.OF_REMAINS, remains)
        for check, seen, words in forged(rest, remains):
            catches(check, seen, words)

        # A request that the generator forgets, and one whose row is taken from the journal.
        await healthy.one(stage)
        stage.notes.pop()
        miscount = f"{len(stage.notes)} requests were sent, but {len(stage.notes) + 1}"
        catches(checks.generator_count, await come_to_rest(stage, baseline), miscount)
        catches(checks.journal_matches_generator, remains_of(stage, 0, 1000), "nobody sent")
        sql(stage.journal, "DELETE FROM requests WHERE rowid = 1")
        catches(checks.journal_matches_metrics, await come_to_rest(stage, baseline, 0), "completed")
        catches(checks.journal_matches_generator, remains_of(stage, 0, 1000), "1 requests are")

        with stage.visit("one byte is changed") as visit:
            call = await visit.streaming()
            call.finish(delta(content="b"), DONE)
            await visit.receives(TOKEN + delta(content="a") + DONE)
        catches(checks.exact_bytes, remains_of(stage, 0, 1000), "one byte is changed")

        with contextlib.ExitStack() as never_ending:
            for _ in range(8):
                visit = never_ending.enter_context(stage.visit("holds its body in memory"))
                await visit.ask(padding=10 * 2**20)
                await visit.called()
            busy = await come_to_rest(stage, baseline, 0)
        catches(checks.gauges_at_zero, busy, "in_flight_requests is 8")
        catches(checks.metrics_balance, busy, "but outcomes_total is")
        catches(checks.sockets_at_baseline, busy, "descriptors")
        catches(checks.memory_at_baseline, busy, "MiB, from")
        catches(checks.memory_at_baseline, busy, "a peak of")

        await stage.play("a fault that does not strike", _expects_a_broken_stream)
        assert "DID NOT RAISE" in stage.mishaps[0]
        assert not stage.played["a fault that does not strike"]
    assert caught == {*checks.OF_REST, *checks.OF_REMAINS}


async def _expects_a_broken_stream(visit):
    (await visit.streaming()).finish(DONE)
    await visit.is_broken_off()


def forged(rest, remains):
    """What only a broken sidecar would show, written into the evidence of a sound one."""
    yield checks.metrics_balance, replace(rest, balances=[0, 1, 0]), "neither in flight nor ended"
    yield checks.nothing_invented, replace(rest, restarts=1), "restarted 1 times"
    faulty = Scrape('llm_sidecar_faults_total{component="proxy"} 1')
    yield checks.nothing_invented, replace(rest, scrape=faulty), "faults of its own"
    yield checks.gauges_at_zero, replace(rest, scrape=faulty), "queue_bytes is None"
    threads = replace(rest.usage, threads=rest.baseline.threads + 1)
    yield checks.sockets_at_baseline, replace(rest, usage=threads), "threads"

    (tag, record), *others = remains.records
    for check, change, words in (
        (checks.journal_matches_generator, {"outcome": "cancelled"}, "reads cancelled"),
        (checks.times_are_possible, {"ended_s": -1.0}, "ended_s of -1"),
        (checks.times_are_possible, {"first_token_s": 86400.0}, "first_token_s of 86400"),
    ):
        changed = (tag, msgspec.structs.replace(record, **change))
        yield check, replace(remains, records=[changed, *others]), words
    twice = replace(remains, records=[*remains.records, (tag, record)])
    yield checks.journal_matches_generator, twice, "twice"
    beyond_the_count = replace(remains, records=others[1:], dropped=1)
    yield checks.journal_matches_generator, beyond_the_count, "2 requests are missing"
    for log in ("Traceback", '{"time": {"time": 1', '{"level": "error", "message": "fault"}'):
        yield checks.log_is_clean, replace(remains, log=log), log
