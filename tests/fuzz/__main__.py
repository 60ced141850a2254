"""`make fuzz`: fuzzes each parser with atheris, then times the worst shapes of input."""

import argparse
import gc
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FINDINGS = Path(__file__).parent / "findings"
TARGETS = ("framing", "encoding", "reply", "request", "partly", "chunks")
# Linear work takes 16 times as long, and quadratic work 256. Caches and page faults add some.
SMALL, LARGE, MOST_RATIO = 250, 4000, 64


def fuzz(target, flags):
    """Does not return: libFuzzer ends the process."""
    import atheris

    with atheris.instrument_imports(
        include=["sidecar.stream", "sidecar.proxy.upstream"], enable_loader_override=False
    ):
        from tests.fuzz import seeds, targets

    def mutate(data, max_size, seed):
        changed = seeds.change_a_value(data, seed) if seed % 3 else None
        return changed[:max_size] if changed else atheris.Mutate(data, max_size)

    corpus = Path(flags[0])
    for number, seed in enumerate(seeds.seeds(target)):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], *flags, f"-max_len={seeds.MAX_BYTES}", "-len_control=0"],
        lambda data: targets.run(target, data),
        custom_mutator=mutate,
    )
    atheris.Fuzz()


def fuzz_apart(target, options):
    FINDINGS.mkdir(exist_ok=True)
    length = f"-runs={options.runs}" if options.runs else f"-max_total_time={options.seconds}"
    with tempfile.TemporaryDirectory() as corpus:
        flags = [corpus, length, f"-seed={options.seed}", f"-artifact_prefix={FINDINGS}/{target}-"]
        code = f"from tests.fuzz.__main__ import fuzz; fuzz({target!r}, {[*flags, '-timeout=20']})"
        result = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, errors="replace"
        )
    lines = result.stderr.splitlines()
    if result.returncode:
        print(f"{target}: FAILED", result.stdout, *(line[:200] for line in lines[-20:]), sep="\n")
    else:
        print(
            f"{target}: {next(line for line in reversed(lines) if 'DONE  ' in line)}",
            flush=True,
        )
    return result.returncode == 0


def least_time(work):
    times = []
    for _ in range(7):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def time_shapes():
    from tests.fuzz.shapes import SHAPES

    gc.disable()
    ratios = {
        name: least_time(shape(LARGE)) / least_time(shape(SMALL)) for name, shape in SHAPES.items()
    }
    print(f"CPU time for {LARGE // SMALL} times the input; the limit is {MOST_RATIO}")
    for name, ratio in ratios.items():
        print(f"{ratio:6.1f}  {name}{'  FAILED' * (ratio > MOST_RATIO)}")
    return max(ratios.values()) <= MOST_RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[*TARGETS, "shapes"])
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--runs", type=int, help="for each target, instead of a time")
    parser.add_argument("--seed", type=int, default=0, help="0 picks one")
    options = parser.parse_args()
    passed = [
        time_shapes() if name == "shapes" else fuzz_apart(name, options)
        for name in options.only or (*TARGETS, "shapes")
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
