"""The fault suite at length: `python -m tests.faults [--seed N] [--minutes M]`.

It needs Linux and a C compiler, and confines every fault to the sidecar's own process. A seed fixes
the order, overlap and bytes of the faults, but not how the system schedules them. A fault counts
only once its effect has been seen. A failed soak exits 1, and keeps the journal and the log.
"""

import argparse
import random
import shutil
import sys
import tempfile
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import uvloop

from tests.faults.run import FAULTS, run
from tests.faults.stage import Setup
from tests.telemetry.otel.collector import PROTOCOLS

# The manual promises this. It is a duration, so only the soak holds the sidecar to it.
_MAX_LOSS_SECONDS = 1.0


def setups(seed):
    """Each ending with and without a limit on concurrency."""
    choices = random.Random(seed)
    return [
        Setup(choices.getrandbits(32), killed, limits, killed != limits, choices.choice(PROTOCOLS))
        for killed in (False, True)
        for limits in (False, True)
    ]


def summary(result):
    rest = result.rest
    exact = sum(note.exact is True for note in result.remains.notes)
    lines = [
        f"{len(result.remains.records)} requests in the journal, {exact} compared byte for byte,"
        f" {rest.dropped:.0f} rows dropped on a full disk",
        f"{sum(result.played[name] > 0 for name in FAULTS)} of {len(FAULTS)} kinds of fault,"
        f" {sum(result.played[name] for name in FAULTS)} times in all",
        f"descriptors {rest.baseline.descriptors} -> {rest.usage.descriptors},"
        f" memory {rest.baseline.memory_mib:.0f} -> {rest.usage.memory_mib:.0f} MiB"
        f" (peak {rest.usage.peak_mib:.0f})",
    ]
    if result.loss_seconds is not None:
        lines.append(f"kill -9 lost the last {result.loss_seconds:.2f} s")
    return lines


def failures(result):
    lines = result.violations_as_text()
    if (result.loss_seconds or 0) > _MAX_LOSS_SECONDS:
        lines.append(f"kill -9 lost more than {_MAX_LOSS_SECONDS:g} s of the journal")
    return lines


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: random")
    parser.add_argument("--minutes", type=float, default=5, help="for all four runs; default: 5")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the suite needs Linux")
    # The collector would print a traceback for each connection that a killed sidecar leaves.
    ThreadingHTTPServer.handle_error = lambda *_: None
    runs, failed = setups(options.seed), False
    print(f"seed {options.seed}", flush=True)
    for setup in runs:
        folder = Path(tempfile.mkdtemp(prefix="sidecar-soak-"))
        print(setup, flush=True)
        try:
            result = uvloop.run(run(folder, setup, options.minutes * 60 / len(runs)))
        except (pytest.skip.Exception, pytest.fail.Exception) as missing:
            parser.error(str(missing))
        wrong = failures(result)
        for line in (*summary(result), *(f"FAILED {text}" for text in wrong)):
            print(f"  {line}", flush=True)
        if wrong:
            failed = True
            print(f"  the journal and the log are in {folder}")
        else:
            shutil.rmtree(folder)
    print("FAILED" if failed else "passed")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
