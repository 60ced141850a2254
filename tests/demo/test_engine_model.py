import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from sidecar.demo.engine_model import EngineJob, TimingModel
from sidecar.demo.engine_settings import EngineSettings, changed
from sidecar.demo.engine_truth import Truth
from tests.fake_clock import FakeClock

ROUND = EngineSettings(prefill_base_s=0.5, prefill_rate=200, step_s=0.1, step_per_request_s=0)


class Bench:
    """With these settings a 100-token prompt takes 1 s to prefill, and a step takes 0.1 s."""

    def __init__(self, clock=None, **settings):
        self.clock = clock or FakeClock()
        self.model = TimingModel(changed(ROUND, settings), self.clock)
        self.tokens = {}
        self.done = []

    def submit(self, name, prompt=100, length=3, **pace):
        times = self.tokens[name] = []
        job = EngineJob(
            Truth(id=name, route="", received_at=self.clock.now(), input_tokens=prompt),
            length,
            on_token=lambda index: times.append(self.clock.now()),
            on_done=lambda: self.done.append(name),
            **pace,
        )
        return job if self.model.submit(job) else None


def test_prefill_follows_the_prompt_length_and_then_each_step_gives_a_token():
    bench = Bench()
    short, long = bench.submit("short"), bench.submit("long", prompt=500)
    bench.clock.advance(10)
    assert bench.tokens == {"short": approx([1, 1.1, 1.2]), "long": approx([3, 3.1, 3.2])}
    assert (short.truth.prefill_s, long.truth.prefill_s) == approx((1, 3))


def test_the_queue_is_first_in_first_out():
    bench = Bench(slots=1)
    jobs = [bench.submit(name) for name in "abc"]
    assert (bench.model.running, bench.model.waiting) == (1, 2)
    bench.clock.advance(10)
    assert bench.done == ["a", "b", "c"]
    assert [job.truth.queue_s for job in jobs] == approx([0, 1.2, 2.4])


@pytest.mark.parametrize("max_queue", [0, 2])
def test_a_full_queue_refuses(max_queue):
    bench = Bench(slots=1, max_queue=max_queue)
    accepted = [bench.submit(str(n)) is not None for n in range(max_queue + 2)]
    assert accepted == [True] * (max_queue + 1) + [False]


def test_steps_slow_as_the_batch_grows_and_share_one_timer():
    bench = Bench(step_per_request_s=0.05)
    for name in "abc":
        bench.submit(name, length=10)
    bench.clock.advance(1.5)
    assert bench.clock.pending == 1
    assert bench.tokens["a"] == approx([1, 1.1, 1.3, 1.5])


class LateClock(FakeClock):
    late_s = 0.03

    def call_later(self, delay, callback):
        return super().call_later(delay + self.late_s, callback)


def test_late_timers_do_not_add_up():
    bench = Bench(LateClock())
    bench.submit("a", length=101)
    bench.clock.advance(20)
    assert bench.tokens["a"][-1] - bench.tokens["a"][0] == approx(10.03)


def test_a_stall_is_made_up_for_with_one_step_and_not_a_burst():
    bench = Bench(LateClock())
    bench.clock.late_s = 0
    bench.submit("a", length=50)
    bench.clock.advance(1)
    bench.clock.late_s = 2
    bench.clock.advance(0.1)
    bench.clock.late_s = 0
    bench.clock.advance(2.1)
    assert bench.tokens["a"] == approx([1, 1.1, 3.2, 3.2])


@pytest.mark.parametrize(("after_s", "tokens"), [(0.5, 0), (1.15, 2)])
def test_cancelling_stops_the_work_and_frees_the_slot(after_s, tokens):
    bench = Bench(slots=1)
    first, second = bench.submit("first"), bench.submit("second")
    bench.clock.advance(after_s)
    bench.model.cancel(first)
    bench.clock.advance(10)
    assert (len(bench.tokens["first"]), bench.done) == (tokens, ["second"])
    assert second.truth.started_at == after_s


def test_a_job_that_leaves_the_queue_keeps_its_wait_and_never_starts():
    bench = Bench(slots=1)
    bench.submit("first")
    second = bench.submit("second")
    bench.clock.advance(0.75)
    bench.model.cancel(second)
    bench.clock.advance(10)
    assert (second.truth.queue_s, second.truth.started_at) == (0.75, None)


def test_a_frozen_job_holds_its_slot_and_sets_no_timer():
    bench = Bench()
    job = bench.submit("a", frozen=True)
    bench.clock.advance(60)
    assert (bench.tokens["a"], bench.model.running, bench.clock.pending) == ([], 1, 0)
    job.frozen = False
    bench.model.wake()
    bench.clock.advance(1)
    assert bench.tokens["a"] == approx([60.1, 60.2, 60.3])


def test_a_slowdown_stretches_prefill_and_decoding():
    bench = Bench()
    bench.submit("a", slowdown=10)
    bench.clock.advance(20)
    assert bench.tokens["a"] == approx([10, 11, 12])


def test_a_full_kv_cache_preempts_the_newest_job_ahead_of_the_queue():
    bench = Bench(slots=2, kv_cache_tokens=210)
    old, new, _ = (bench.submit(name, length=10) for name in ("old", "new", "queued"))
    bench.clock.advance(1.55)
    assert (old.truth.preemptions, new.truth.preemptions, bench.model.waiting) == (0, 1, 2)
    assert bench.model.kv_usage == approx(106 / 210)
    bench.clock.advance(20)
    assert bench.done == ["old", "new", "queued"]
    assert (len(bench.tokens["new"]), new.truth.queue_s) == (10, 0)


def test_a_cached_prefix_shortens_prefill_until_it_is_evicted():
    bench = Bench(prefix_cache_tokens=48)
    truths = []
    for blocks in ([1, 2, 3], [1, 2, 4], [7, 8, 9], [1, 2, 3]):
        truths.append(bench.submit("a", blocks=blocks).truth)
        bench.clock.advance(10)
    assert [truth.cached_tokens for truth in truths] == [0, 32, 0, 0]
    assert truths[1].prefill_s == approx(0.84)


@given(
    st.lists(
        st.tuples(st.sampled_from(["submit", "cancel", "resize", "wait"]), st.integers(0, 30)),
        max_size=60,
    )
)
def test_every_job_ends_once_and_leaves_nothing_behind(actions):
    bench = Bench(slots=3, kv_cache_tokens=120)
    jobs, cancelled = [], set()
    for action, n in actions:
        if action == "submit":
            jobs.append(bench.submit(len(jobs), prompt=1 + 5 * n, length=n))
        elif action == "cancel" and jobs and n % len(jobs) not in bench.done:
            cancelled.add(n % len(jobs))
            bench.model.cancel(jobs[n % len(jobs)])
        elif action == "resize":
            bench.model.settings = changed(bench.model.settings, {"slots": 1 + n % 4})
            bench.model.wake()
        else:
            bench.clock.advance(n / 10)
    bench.clock.advance(10_000)
    assert sorted([*bench.done, *cancelled]) == list(range(len(jobs)))
    assert all(len(bench.tokens[n]) == jobs[n].length for n in bench.done)
    model = bench.model
    assert (model.running, model.waiting, model.kv_usage, bench.clock.pending) == (0, 0, 0, 0)
