"""A runner that runs stages on the simulated engine's timing model, with a fake clock."""

from sidecar.demo.engine import EngineSettings, Truth
from sidecar.demo.engine_model import EngineJob as EngineJob
from sidecar.demo.engine_model import TimingModel
from sidecar.planning.replay.result import CallResult, RunResult, SendLag
from sidecar.record import Objective, Outcome, Record, Verdict
from tests.fake_clock import FakeClock


def engine(slots, step_per_request_s=0.0):
    """A call of 2 tokens holds a slot for a second, or longer if others slow it."""
    return EngineSettings(
        slots=slots,
        prefill_base_s=0.99,
        prefill_rate=1e9,
        step_s=0.01,
        step_per_request_s=step_per_request_s,
    )


class SimulatedRunner:
    def __init__(self, settings, wait_target, tpot_target=float("inf"), load_s=0.0):
        self.runs = []
        # Called with each result, which it may spoil.
        self.tamper = lambda result: None
        self._clock = FakeClock()
        self._model = TimingModel(settings, self._clock)
        self._targets = wait_target, tpot_target
        self._load_s = load_s

    async def calibrate(self):
        pass

    async def run(self, schedule, label):
        self._started_at, self._calls = self._clock.now(), []
        jobs = iter(schedule.jobs)

        def send_next():
            if job := next(jobs, None):
                self._send(job, send_next)

        for _ in range(schedule.concurrency or 0):
            send_next()
        for job in () if schedule.concurrency else jobs:
            self._clock.call_later(job.at, lambda job=job: self._send(job, lambda: None))
        return self._finish()

    def _elapsed(self):
        return self._clock.now() - self._started_at

    def _finish(self):
        while self._clock.pending:
            self._clock.advance(1000)
        duration = max(call.ended_s for call in self._calls)
        result = RunResult(duration_s=duration, calls=self._calls, send_lag=SendLag.of([0], 0.1))
        self.runs.append(result)
        self.tamper(result)
        return result

    def _send(self, job, then):
        [call] = job.calls
        result = CallResult(call=call, job=len(self._calls), due_s=self._elapsed())
        truth = Truth(id="", route="chat", received_at=0, input_tokens=call.input_tokens)
        self._calls.append(result)

        def done():
            result.ended_s = self._elapsed()
            result.records = [self._record(call, truth, result.ended_s - result.due_s)]
            then()

        work = EngineJob(truth, call.output_tokens, lambda _: None, done)
        load_s, self._load_s = self._load_s, 0.0
        self._clock.call_later(load_s, lambda: self._model.submit(work))

    def _record(self, call, truth, seconds):
        wait_target, tpot_target = self._targets
        first_token = truth.started_at + truth.prefill_s - (self._clock.now() - seconds)
        tpot = (seconds - first_token) / (call.output_tokens - 1)
        in_pace = tpot <= tpot_target
        met = {Objective.TPOT: in_pace, Objective.ON_TIME: in_pace and truth.queue_s <= wait_target}
        return Record(
            id="",
            root_id="",
            received_at="",
            class_name=call.class_name,
            route="",
            dialect="",
            stream=True,
            wait_s=truth.queue_s,
            first_token_s=first_token,
            tpot_s=tpot,
            final_s=seconds,
            input_tokens=call.input_tokens,
            output_tokens=call.output_tokens,
            outcome=Outcome.COMPLETED,
            verdicts={name: Verdict.MET if ok else Verdict.MISSED for name, ok in met.items()},
        )
