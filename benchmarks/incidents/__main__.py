"""Plays seeded troubles and healthy oddities, and prints the judge's confusion table.

The last third of the seeds is held out: no threshold was chosen by looking at those.
"""

import argparse
import statistics
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks import harness
from benchmarks.incidents.scenarios import HEALTHY, TROUBLES, Result, play, play_healthy

RIGHT, WRONG, OPENS_WITHIN = 0.9, 0.03, 30.0
# For each trouble.
TUNED_ON, HELD_OUT = 30, 15
_NO_ANSWER = ("unknown", "no incident")


def _play(case: tuple[str, int]) -> Result:
    result = play(*case)
    result.outcomes = None
    return result


def _pages(case: tuple[str, int]) -> int:
    return len(play_healthy(*case).incidents)


def confusion_table(results: list[Result]) -> None:
    print(
        "| Trouble | Scenarios | Right | Wrong | `unknown` | No incident |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for cause in TROUBLES:
        found = Counter(each.found for each in results if each.cause == cause)
        wrong = [f"{n} `{name}`" for name, n in found.items() if name not in (cause, *_NO_ANSWER)]
        cells = (
            found.total(),
            found[cause],
            ", ".join(wrong) or 0,
            *map(found.__getitem__, _NO_ANSWER),
        )
        print(f"| `{cause}` |", " | ".join(map(str, cells)), "|")


def summary(title: str, results: list[Result]) -> bool:
    count = len(results)
    right = sum(each.found == each.cause for each in results)
    wrong = sum(each.found not in (each.cause, *_NO_ANSWER) for each in results)
    at_once = sum(each.first_cause == each.cause for each in results)
    first_wrong = sum(each.first_cause not in (each.cause, "unknown", None) for each in results)
    delays = sorted(each.opened_after for each in results if each.opened_after is not None)
    in_time = sum(delay <= OPENS_WITHIN for delay in delays)
    is_met = right >= RIGHT * count and wrong < WRONG * count
    print(f"\n{title}: {count} scenarios")
    print(f"  right {right / count:.1%}, wrong {wrong / count:.1%}: {harness.verdict(is_met)}")
    print(f"  when it opened: right {at_once / count:.1%}, wrong {first_wrong / count:.1%}")
    print(
        f"  opened within {OPENS_WITHIN:g} s: {in_time}, after {statistics.median(delays):.0f} s at"
        f" the median and {delays[-1]:.0f} s at most: {harness.verdict(in_time == count)}"
    )
    print(f"  more than one incident: {sum(len(each.incidents) > 1 for each in results)}")
    print(f"  closed while people suffered: {sum(each.closed_early for each in results)}")
    print(f"  never closed: {sum(any(not i.ended_at for i in each.incidents) for each in results)}")
    return is_met and in_time == count


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.incidents", description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="leave the held-out seeds unplayed")
    options = parser.parse_args()
    seeds = range(TUNED_ON if options.tuning else TUNED_ON + HELD_OUT)
    healthy = [(kind, seed) for kind in HEALTHY for seed in seeds]
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(_play, [(cause, seed) for cause in TROUBLES for seed in seeds]))
        paged = [
            case for case, pages in zip(healthy, pool.map(_pages, healthy), strict=True) if pages
        ]
    confusion_table(results)
    met = [summary("Tuned on", [each for each in results if each.seed < TUNED_ON])]
    if held_out := [each for each in results if each.seed >= TUNED_ON]:
        met.append(summary("Held out", held_out))
    print(f"\nPages in {len(healthy)} healthy scenarios: {len(paged)}", *paged, sep="\n  ")
    for each in results if options.tuning else ():
        is_slow = (each.opened_after or 0) > OPENS_WITHIN
        if each.found != each.cause or len(each.incidents) > 1 or is_slow or each.closed_early:
            causes = [(*i.earlier_causes, i.cause) for i in each.incidents]
            print(
                each.cause,
                each.seed,
                [" > ".join(c) for c in causes],
                f"{each.opened_after or 0:.0f} s",
            )
    return int(not all(met) or bool(paged))


if __name__ == "__main__":
    sys.exit(main())
