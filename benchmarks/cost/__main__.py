"""Measures what the sidecar costs beside other proxies, and prints one Markdown table.

Run it on a quiet Linux machine. It exits 1 if a target is missed or a check fails.
"""

import argparse
import dataclasses
import gc
import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import psutil
import uvloop

from benchmarks import harness
from benchmarks.cost import compare, footprint, growth, proxies, stalls, table
from benchmarks.cost.figures import Sample, Samples, interleaved, number
from benchmarks.cost.turn import Bench
from benchmarks.load.exchange import LoadError
from benchmarks.load.upstream import Upstream
from sidecar.proxy.port import make_room_for_files

# In the table's order.
ROWS = {
    "events": compare.event_rows,
    "requests": compare.request_rows,
    "first-token": compare.first_token_rows,
    "stalls": stalls.rows,
    "memory": footprint.open_stream_rows,
    "leak": footprint.many_request_rows,
    "streams": growth.stream_rows,
    "queue": growth.queue_rows,
    "body": growth.body_rows,
    "start": footprint.start_rows,
}
SIDECAR_ONLY = {
    "start": footprint.start,
    "stalls": stalls.measure,
    "memory": footprint.open_streams,
    "streams": growth.with_streams,
    "queue": growth.with_queue,
    "body": growth.with_body,
    "leak": footprint.many_requests,
}
_FAILURES = (LoadError, OSError, psutil.Error)


class Results:
    """Every sample so far. The file is rewritten with each, so a run that dies loses none."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._samples: dict[str, Samples] = {}
        self._failures: list[table.Row] = []
        self._began, self._cpu_times = time.monotonic(), psutil.cpu_times()
        peers = (name for name in options.proxies if name in proxies.PEERS)
        self._versions = {proxies.TITLES[name]: proxies.version(name) for name in peers}

    def add(self, part: str, case: str, sample: Sample) -> None:
        self._samples.setdefault(part, {}).setdefault(case, []).append(sample)
        shown = (f"{k}={number(v) if isinstance(v, float) else v}" for k, v in sample.items() if v)
        print(f"{part}, {case}:", *shown, file=sys.stderr, flush=True)
        self._save()

    def fail(self, what: str, error: BaseException) -> None:
        print(f"{what} failed: {error}", file=sys.stderr, flush=True)
        self._failures.append(table.Row(what, f"failed: {str(error).splitlines()[0]}", met=False))
        self._save()

    def rows(self) -> list[table.Row]:
        parts = (part for part in ROWS if part in self._samples)
        return [row for part in parts for row in ROWS[part](self._samples[part])] + self._failures

    def as_json(self) -> dict[str, Any]:
        seconds = time.monotonic() - self._began
        stolen = psutil.cpu_times().steal - self._cpu_times.steal
        return {
            "hardware": harness.hardware(),
            "versions": self._versions,
            "rounds": self._options.rounds,
            "scale": self._options.scale,
            "seconds": seconds,
            "steal": stolen / psutil.cpu_count() / seconds,
            "rows": [dataclasses.asdict(row) for row in self.rows()],
            "samples": self._samples,
        }

    def as_markdown(self) -> str:
        run = self.as_json()
        rounds = f"{run['rounds']} rounds" if run["rounds"] > 1 else "1 round"
        notes = [
            run["hardware"],
            ", ".join(f"{name} {version}" for name, version in run["versions"].items()),
            f"Median (least to most) of {rounds}, in {run['seconds'] / 60:.1f} min",
            f"The host took {run['steal']:.1%} of the CPU time",
            run["scale"] != 1 and f"**Loads were scaled by {run['scale']:g}: not a result**",
        ]
        return f"{table.markdown(self.rows())}\n\n{'. '.join(filter(None, notes))}."

    def _save(self) -> None:
        file = self._options.save
        partial = file.with_name(f"{file.name}.partial")
        partial.write_text(json.dumps(self.as_json(), indent=1))
        partial.replace(file)


async def _run(options: argparse.Namespace, proxy_core: int, results: Results) -> None:
    async with Upstream() as upstream:
        python = shlex.split(options.python)
        bench = Bench(upstream, proxy_core, python, options.rounds, options.scale)
        compared = [part for part in compare.LOADS if part in options.only]
        for name in interleaved(options.proxies, options.rounds) if compared else ():
            try:
                async for part, sample in compare.measure(bench, name, compared):
                    results.add(part, name, sample)
            except _FAILURES as error:
                results.fail(f"A turn of {name}", error)
        for part in (part for part in SIDECAR_ONLY if part in options.only):
            try:
                async for case, sample in SIDECAR_ONLY[part](bench):
                    results.add(part, case, sample)
            except _FAILURES as error:
                results.fail(f"The part {part}", error)


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return [name for name in known if name in text.split(",")]

    return names


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    add = parser.add_argument
    for flag, known in (("--only", ROWS), ("--proxies", proxies.TITLES)):
        add(flag, type=_some_of(known), default=list(known), metavar="A,B", help=", ".join(known))
    add("--rounds", type=int, default=3, metavar="N")
    add("--json", action="store_true", help="print the rows and every sample as one object")
    saved = harness.TOOLS / time.strftime("bench/%Y%m%d-%H%M%S.json")
    add("--save", type=Path, default=saved, metavar="FILE", help="by default, in .tools/bench/")
    add("--python", default=shlex.quote(sys.executable), help="what runs the sidecar: a profiler")
    add("--scale", type=float, default=1.0, help="shrinks every load, to try the benchmark itself")
    options = parser.parse_args()
    if options.rounds < 1 or not 0 < options.scale <= 1:
        parser.error("--rounds must be 1 or more, and --scale above 0 and at most 1")
    if sys.platform != "linux":
        parser.error("it needs Linux, to pin processes to cores and read their CPU clocks")
    if not compare.LOADS.keys() & set(options.only):
        options.proxies = []
    if "first-token" in options.only and proxies.DIRECT not in options.proxies:
        options.proxies.insert(0, proxies.DIRECT)
    for name in options.proxies:
        if name in proxies.PEERS and not proxies.program(name):
            parser.error(f"{name} is not installed: run `make peers`, or narrow --proxies")
    if options.scale == 1 and len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs two cores: one for the proxy and one for the load")
    try:
        options.save.parent.mkdir(parents=True, exist_ok=True)
        options.save.open("a").close()
    except OSError as error:
        parser.error(f"cannot write {options.save}: {error.strerror}")
    return options


def main() -> int:
    options = _options()
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:1])
    make_room_for_files()
    gc.disable()
    # Either signal then stops the proxy that is running, and prints what there is.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    print(f"saving to {options.save}", file=sys.stderr)
    results = Results(options)
    try:
        uvloop.run(_run(options, cores[-1], results))
    except KeyboardInterrupt:
        results.fail("The run", KeyboardInterrupt("it was interrupted"))
    print(json.dumps(results.as_json()) if options.json else results.as_markdown())
    return int(any(row.met is False for row in results.rows()))


if __name__ == "__main__":
    sys.exit(main())
