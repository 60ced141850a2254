"""Sends a task type's samples, one at a time, and checks each output."""

import asyncio
from collections import Counter
from collections.abc import Callable

from msgspec import Struct

from sidecar import words
from sidecar.planning.evidence.checks import BROKEN, first_failure
from sidecar.planning.evidence.plan import QualitySpec
from sidecar.planning.evidence.results import QualityResult
from sidecar.planning.evidence.samples import SampleSet
from sidecar.planning.evidence.tally import tally
from sidecar.planning.replay import Session
from sidecar.record import Outcome


class SampleResult(Struct, kw_only=True, omit_defaults=True):
    """One sample's row in the package."""

    line: int
    request_id: str
    served_model: str | None
    passed: bool
    failure: str | None
    # Only when the user asked for the samples to be stored.
    output: str | None = None


async def mark_samples(
    session: Session,
    name: str,
    quality: QualitySpec,
    samples: SampleSet,
    marks: list[SampleResult],
    show: Callable[[str], None],
) -> None:
    """It adds to `marks` as it goes, so that they outlive an interruption."""
    settings = {"max_tokens": quality.max_tokens, "temperature": quality.temperature}
    for sample in samples.samples:
        if session.interrupted.is_set():
            return
        show(f"quality of {name}: {len(marks)} of {len(samples.samples)} samples")
        text, record = await session.ask({"messages": sample.messages, **settings}, name)
        failure: str | None = str(record.outcome)
        if record.outcome is Outcome.COMPLETED:
            failure = await asyncio.to_thread(first_failure, sample.checks, text)
        marks.append(
            SampleResult(
                line=sample.line,
                request_id=record.id,
                served_model=record.served_model or record.model,
                passed=failure is None,
                failure=failure,
                output=text,
            )
        )


def quality_result(
    quality: QualitySpec, samples: SampleSet | None, marks: list[SampleResult]
) -> QualityResult:
    failures = Counter(mark.failure for mark in marks if mark.failure)
    problems = []
    if samples is None:
        problems.append(f"its samples were not stored; put them in {quality.samples} to rerun them")
    elif len(marks) < len(samples.samples):
        problems.append(f"only {len(marks):,} of {len(samples.samples):,} samples were run")
    if broken := failures[BROKEN]:
        problems.append(f"a check gave no answer for {words.counted(broken, 'sample')}")
    return QualityResult(
        tally=tally((mark.passed for mark in marks), quality.floor, valid=not problems),
        sha256=samples.sha256 if samples else quality.sha256,
        checks_sha256=samples.checks_sha256 if samples else None,
        repeats=samples.repeats if samples else 0,
        failures=dict(failures.most_common()),
        served_models=sorted({mark.served_model for mark in marks if mark.served_model}),
        problems=problems,
    )
