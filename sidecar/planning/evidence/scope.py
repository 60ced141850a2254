"""Records what a run tested: the target, the model, the workload and the versions."""

import hashlib
import os
import platform
import time

import psutil

from sidecar import __version__
from sidecar.planning.evidence.prepare import PreparedPlan
from sidecar.planning.evidence.results import Result, RunScope
from sidecar.planning.replay import Session, Target
from sidecar.record import rfc3339


def blank_result(prepared: PreparedPlan, target: Target, store_samples: bool) -> Result:
    plan = prepared.plan
    sender = {
        "sidecar_version": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpus": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }
    return Result(
        name=plan.name,
        started_at=rfc3339(time.time()),
        stopped="it had not reached its end",
        assumed=prepared.trace.assumed,
        scope=RunScope(
            statement=plan.scope,
            target=target.urls[0],
            model=target.model,
            peak_s=prepared.trace.duration,
            calls=sum(1 for _ in prepared.schedule.calls()),
            trace_sha256=hashlib.sha256(prepared.trace_file).hexdigest(),
            samples_stored=store_samples and any(prepared.samples.values()),
            notes=list(prepared.notes),
        ),
        versions=plan.versions,
        environment={"engine": target.engine, "engine_version": target.engine_version}
        | {"sender": sender},
    )


def note_environment(result: Result, session: Session) -> None:
    seen = session.environment()
    now = {key: seen.get(key) for key in ("models", "gpus")}
    first = result.environment.setdefault("observed", now)
    versions = (result.environment["engine_version"], session.target.engine_version)
    # An engine that is down, or still loading, lists nothing.
    changes = (versions, (first["models"], now["models"]))
    if any(before and after and before != after for before, after in changes):
        result.scope.notes.append("The engine's version or models changed during the run.")
