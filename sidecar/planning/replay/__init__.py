"""Sends recorded or assumed traffic to a server, and measures it with a sidecar of its own.

A **call** is one root request, with whatever retries it leads to. A **job** is a task's calls in
order, or one call by itself. A **schedule** is jobs with their times. The **target** is the server
under test. A **session** is the measuring sidecar in front of it, with one journal, and a **run**
is one schedule sent through a session.
"""

from sidecar.planning.replay.from_trace import schedule_of, with_classes_of
from sidecar.planning.replay.process import run_until_signalled
from sidecar.planning.replay.result import CallResult, RunResult, SendLag
from sidecar.planning.replay.run import Action, Run, show_progress
from sidecar.planning.replay.schedule import Job, ReplayError, Schedule, ScheduledCall
from sidecar.planning.replay.session import Session, open_session
from sidecar.planning.replay.target import Target, TargetError, aimed_at

__all__ = [
    "Action",
    "CallResult",
    "Job",
    "ReplayError",
    "Run",
    "RunResult",
    "Schedule",
    "ScheduledCall",
    "SendLag",
    "Session",
    "Target",
    "TargetError",
    "aimed_at",
    "open_session",
    "run_until_signalled",
    "schedule_of",
    "show_progress",
    "with_classes_of",
]
